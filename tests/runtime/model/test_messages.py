"""A validation error says what to change."""

import re

import pytest
from jobshape.model._errors import _FORMATS
from jobshape.model._schema import validator_for
from jsonschema_rs import known_formats
from pydantic import ValidationError
from support.projects import closed

TEXT = {"type": "string"}
EITHER = [{"required": ["a"]}, {"required": ["b"]}]


def message(project, schema, value):
    with pytest.raises(ValidationError) as raised:
        project.model(closed({"x": schema})).model_validate({"x": value})
    [error] = raised.value.errors()
    return error["msg"]


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (TEXT | {"format": "date"}, "1 May", 'should be a date, such as "2026-03-01"'),
        ({"anyOf": EITHER}, {}, 'correct one of these: "a" is missing; or "b" is missing'),
        (
            {"anyOf": [TEXT | {"maxLength": 1}, TEXT | {"format": "email"}]},
            "abc",
            "it is longer than 1 character; or it should be an email address",
        ),
        (
            {"anyOf": [closed({"a": TEXT}), closed({"a": {"type": "null"}})]},
            {"a": 1},
            '"a" should be a string; or "a" should be null',
        ),
        ({"oneOf": EITHER}, {"a": 1, "b": 2}, 'give only one of "a" and "b"'),
        ({"oneOf": [{"minimum": 1}, {"maximum": 3}]}, 2, 'fits {"minimum": 1} and {"maximum": 3}'),
        ({"not": {"required": ["a", "b"]}}, {"a": 1, "b": 2}, 'not have "a" and "b" together'),
        ({"not": {"enum": ["root"]}}, "root", 'should not be "root"'),
        ({"not": {"pattern": "^_"}}, "_a", 'should not fit {"pattern": "^_"}'),
        ({"dependentSchemas": {"a": False}}, {"a": 1}, 'should not have "a"'),
        ({"if": {"minimum": 1}, "else": False}, 0, 'should fit {"minimum": 1}'),
        ({"prefixItems": [TEXT], "items": False}, ["a", 1], "is not allowed here; remove it"),
        ({"contains": {"const": 1}}, [], 'at least 1 item that fits {"const": 1}, but has 0'),
    ],
)
def test_a_message_names_what_to_change(project, schema, value, expected):
    assert expected in message(project, schema, value)


def test_the_example_of_each_format_has_that_format():
    assert _FORMATS.keys() == set(known_formats(20))
    for name, phrase in _FORMATS.items():
        assert validator_for({"format": name}).is_valid(re.search('"(.*)"', phrase)[1]), name


def test_the_branches_of_a_secret_are_explained_without_its_keys_or_values(project):
    keyed = {"type": "object", "additionalProperties": TEXT}
    listed = {"type": "object", "additionalProperties": {"const": "sesame"}}
    said = message(project, {"writeOnly": True, "anyOf": [keyed, listed]}, {"hunter2": 1})
    assert "should be a string" in said
    assert "hunter2" not in said
    assert "sesame" not in said
    assert "sesame" not in message(
        project, {"writeOnly": True, "not": {"const": "sesame"}}, "sesame"
    )


def test_diff_says_why_a_witness_is_refused(project):
    def schema(**rules):
        return closed({"x": {"type": "object", **rules}})

    project.release(schema())
    project.write("schema/job.json", schema(additionalProperties=False))
    assert "Extra inputs are not permitted" in project.run("diff").output
