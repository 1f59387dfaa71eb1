"""`with_defaults()` writes in every default that keeps the input valid."""

from datetime import date

import pytest
from pydantic import ValidationError
from support.projects import closed

ONE = {"type": "integer", "default": 1}


def filled(model, data):
    once = model.model_validate(data).with_defaults()
    assert once.with_defaults() == once
    return once.model_dump(mode="json")


def test_defaults_are_written_at_every_depth_and_within_defaults(project):
    part = closed({"n": ONE})
    properties = {
        "part": {**part, "default": {}},
        "parts": {"type": "array", "items": part},
        "named": {"type": "object", "additionalProperties": part},
        "owner": {"type": ["string", "null"], "default": None},
        "given": {"type": ["integer", "null"], "default": 1},
    }
    data = {"parts": [{}, {"n": 2}], "named": {"a": {}}, "given": None}
    assert filled(project.model(closed(properties)), data) == {
        "part": {"n": 1},
        "parts": [{"n": 1}, {"n": 2}],
        "named": {"a": {"n": 1}},
        "owner": None,
        "given": None,
    }


def test_a_default_reads_with_its_type_and_is_never_shared(project):
    day = {"type": "string", "format": "date", "default": "2031-01-02"}
    model = project.model(closed({"day": day, "tags": {"type": "array", "default": []}}))
    model().tags.append("x")
    model().with_defaults().tags.append("x")
    assert (model().day, model().tags) == (date(2031, 1, 2), [])


def test_only_the_default_that_would_break_the_input_is_left_out(project):
    model = project.model(
        closed({"a": ONE, "b": ONE, "c": {}}, **{"not": {"required": ["a", "c"]}})
    )
    assert filled(model, {"c": 0}) == {"b": 1, "c": 0}
    assert filled(model, {}) == {"a": 1, "b": 1}


def test_a_default_is_written_once_another_makes_room_for_it(project):
    needs = {"a": ["b"], "c": ["d"]}
    model = project.model(closed({"a": ONE, "b": ONE, "c": ONE, "d": {}}, dependentRequired=needs))
    assert filled(model, {}) == {"a": 1, "b": 1}


def test_a_default_that_breaks_a_rule_of_the_parent_is_left_out_there_alone(project):
    items = {"type": "array", "items": closed({"n": ONE, "m": {}}), "uniqueItems": True}
    model = project.model(closed({"items": items}))
    assert filled(model, {"items": [{}, {"n": 1}, {"m": 0}]}) == {
        "items": [{}, {"n": 1}, {"n": 1, "m": 0}]
    }


def test_a_default_that_contains_itself_is_not_written(project):
    model = project.model(closed({"n": ONE, "next": {"$ref": "#", "default": {}}}))
    assert filled(model, {}) == {"n": 1}
    assert model().next.next.n == 1


def test_defaults_never_push_an_input_past_the_size_limit(project):
    project.write("pyproject.toml", "[tool.jobshape]\nmax_input_bytes = 20")
    assert filled(project.model(closed({"a": ONE, "b": {"default": "x" * 20}})), {}) == {"a": 1}


@pytest.mark.parametrize(
    "schema",
    [
        closed({"a": {"type": "string", "default": 1}}),
        closed({"a": {"type": "string", "format": "date", "default": "0000-01-01"}}),
        closed({"a": ONE}, allOf=[{"properties": {"a": {"minimum": 2}}}]),
    ],
)
def test_an_invalid_default_warns_and_is_ignored(project, schema):
    assert "warning: this default is not valid" in project.generate(job=schema).output
    model = project.storage("job").model
    assert (model().a, filled(model, {})) == (None, {})
    assert "DEFAULT" not in project.read("generated/job/sqlite.sql")


def test_a_list_changed_since_validation_is_caught(project):
    job = project.model(closed({"tags": {"type": "array", "maxItems": 1}}))(tags=[1])
    job.tags.append(2)
    for use in (job.with_defaults, lambda: project.storage("job").to_row(job)):
        with pytest.raises(ValidationError, match="tags"):
            use()
