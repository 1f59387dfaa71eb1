"""A writeOnly value is kept and dumped, but shown in no repr or error."""

import json
import traceback

import pytest
from pydantic import BaseModel, ValidationError
from support.projects import DRAFT_7, closed, store_and_read

SECRET = "hunter2"
HIDDEN = {"type": "string", "writeOnly": True}
LOGIN = closed({"user": {"type": "string"}, "key": HIDDEN})
PLAIN = closed({"inner": closed({"key": {"type": "string"}})})

PLACES = {
    "property": (closed({"a": HIDDEN}), {"a": SECRET}),
    "nested": (closed({"a": LOGIN}), {"a": {"key": SECRET}}),
    "item": (closed({"a": {"type": "array", "items": HIDDEN}}), {"a": [SECRET]}),
    "map key": (
        closed(
            {
                "a": {
                    "type": "object",
                    "writeOnly": True,
                    "additionalProperties": {"type": "integer"},
                }
            }
        ),
        {"a": {SECRET: 1}},
    ),
    "extra": ({"type": "object", "additionalProperties": HIDDEN}, {"a": SECRET}),
    "key of an extra": (
        {
            "type": "object",
            "additionalProperties": {
                "writeOnly": True,
                "additionalProperties": {"type": "integer"},
            },
        },
        {"a": {SECRET: 1}},
    ),
    "const": (closed({"a": {"const": SECRET, "writeOnly": True}}), {"a": SECRET}),
    "pattern": ({"type": "object", "patternProperties": {"^a": HIDDEN}}, {"a": SECRET}),
    "untyped": (closed({"a": {"items": {"writeOnly": True}}}), {"a": [SECRET]}),
    "branch": (closed({"a": {"oneOf": [LOGIN, {"type": "null"}]}}), {"a": {"key": SECRET}}),
    "then": (closed({"a": {}}, **{"if": {}, "then": {"properties": {"a": HIDDEN}}}), {"a": SECRET}),
    "beside a $ref": (
        {"$schema": DRAFT_7, "definitions": {"plain": PLAIN}}
        | closed({"a": {"$ref": "#/definitions/plain", "writeOnly": True}}),
        {"a": {"inner": {"key": SECRET}}},
    ),
}


def everything_said(read, data):
    with pytest.raises(ValidationError) as raised:
        read(data)
    error = raised.value
    return f"{error!r} {error.errors()} {error.json()} {traceback.format_exception(error)}"


def models_in(value):
    if isinstance(value, BaseModel):
        yield value
        for each in vars(value).values():
            yield from models_in(each)


@pytest.mark.parametrize(("schema", "data"), PLACES.values(), ids=PLACES)
def test_a_secret_is_dumped_but_never_shown(project, schema, data):
    model = project.model({**schema, "maxProperties": 1})
    job = model.model_validate(data)
    assert json.loads(job.model_dump_json()) == data
    assert "<redacted>" in repr(job)
    assert SECRET not in " ".join(f"{each} {each!r}" for each in models_in(job))

    broken = json.dumps(data)
    wrong_type = broken.replace(f'"{SECRET}": 1', f'"{SECRET}": "x"').replace(
        f': "{SECRET}"', f': ["{SECRET}"]'
    )
    for text in (broken[:-1], f"[{broken}]", json.dumps(broken), wrong_type[:-1] + ', "b": 1}'):
        assert SECRET not in everything_said(model.model_validate_json, text)


def test_errors_still_quote_what_is_no_secret(project):
    model = project.model(closed({"name": {"maxLength": 1}, "login": LOGIN}, "name"))
    assert "too long" in everything_said(model.model_validate, {"name": "too long"})
    assert "user='kim'" in repr(model(name="a", login={"user": "kim", "key": SECRET}))


def test_a_misspelled_secret_is_not_quoted(project):
    assert SECRET not in everything_said(project.model(LOGIN).model_validate, {"kye": SECRET})


def test_a_model_with_no_secret_quotes_no_unknown_key_or_whole_object(project):
    model = project.model(closed({"name": {}}, "name"))
    assert SECRET not in everything_said(model.model_validate, {"key": SECRET})


def test_assigning_a_secret_does_not_quote_it(project):
    job = project.model(LOGIN)()
    assert SECRET not in everything_said(lambda value: setattr(job, "key", value), SECRET)


def test_a_secret_is_stored(project, engine):
    job = project.model(LOGIN)(key=SECRET)
    assert store_and_read(engine, project.create_table("job", engine), job).key == SECRET
