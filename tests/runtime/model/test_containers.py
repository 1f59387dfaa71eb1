"""Fixed-length arrays are tuples, and objects whose keys follow a pattern are typed maps."""

import json
from datetime import date

import pytest
from jobshape.model._builder import restore
from jobshape.model._redaction import redact
from pydantic import ValidationError
from support.compilers import mypy, tsc
from support.projects import closed

NUMBER, DAY = {"type": "integer"}, {"type": "string", "format": "date"}
PART = closed({"n": NUMBER | {"default": 1}, "key": {"type": "string", "writeOnly": True}})


def fixed(length, **keywords):
    return {"type": "array", "minItems": length, "maxItems": length, **keywords}


TUPLES = closed(
    {
        "pair": fixed(2, prefixItems=[DAY, PART]),
        "ended": {"type": "array", "prefixItems": [NUMBER], "items": False, "minItems": 1},
        "grid": fixed(2, items=fixed(2, items=NUMBER)),
        "vector": fixed(100, items=NUMBER),
        "open": {"type": "array", "prefixItems": [NUMBER], "items": NUMBER},
    }
)


def test_a_fixed_length_array_is_a_tuple_that_dumps_as_a_list(project):
    model = project.model(TUPLES)
    data = {"ended": [1], "grid": [[1, 2], [3, 4]], "vector": [0] * 100, "open": [1]}
    for job in (model.model_validate(data), model.model_validate_json(json.dumps(data))):
        assert (job.ended, job.grid, job.vector) == ((1,), ((1, 2), (3, 4)), (0,) * 100)
        assert job.open == [1]
        assert job.model_dump() == data
    with pytest.raises(ValidationError):
        model(ended=(1, 2))


def test_a_model_in_a_tuple_gets_its_defaults_and_keeps_its_secrets(project):
    job = project.model(TUPLES)(pair=(date(2031, 1, 2), {"key": "open-sesame"}))
    assert job.pair[0] == date(2031, 1, 2)
    assert job.with_defaults().model_dump(mode="json")["pair"][1]["n"] == 1
    assert "open-sesame" not in repr(job)
    assert restore(type(job), redact(job).model_dump(mode="json")) == redact(job)


def test_type_checkers_see_the_tuples(project):
    project.generate(job=TUPLES | {"required": ["pair", "grid", "vector"]})
    program = """
from datetime import date
from typing import assert_type
from generated.job.models import JobInput

def check(job: JobInput) -> None:
    assert_type(job.pair[0], date)
    assert_type(job.grid, tuple[tuple[int, int], tuple[int, int]])
    assert_type(job.vector, tuple[int, ...])
"""
    project.write("use.py", program)
    assert mypy(project.root, "use.py") == ""
    lines = [
        'import type { JobInput } from "./generated/job/types";',
        "declare const job: JobInput;",
    ]
    project.write("use.ts", "\n".join([*lines, "export const length: 2 = job.grid[1].length;"]))
    assert tsc(project.root, "use.ts") == ""


@pytest.mark.parametrize(
    "rules",
    [
        *({"patternProperties": {each: DAY}} for each in ("^.*$", "^(.*)$", "^.+$", ".+", "")),
        {"patternProperties": {"^[a-z]+$": DAY}, "additionalProperties": False},
        {"patternProperties": {"^[a-z]+$": DAY}, "propertyNames": {"pattern": "^[a-z]+$"}},
    ],
)
def test_a_map_written_with_a_pattern_has_typed_values(project, rules):
    model = project.model(closed({"days": {"type": "object", **rules}}, "days"))
    assert model(days={"a": "2031-01-02"}).days == {"a": date(2031, 1, 2)}
    assert "days: dict[str, date]" in project.read("generated/job/models.py")


@pytest.mark.parametrize("at_root", [False, True])
def test_a_key_that_a_catch_all_pattern_misses_may_still_hold_anything(project, at_root):
    days = {"type": "object", "patternProperties": {"^.+$": DAY}}
    filler = {"n": NUMBER | {"default": 1}}
    model = project.model(days if at_root else closed({"days": days} | filler))
    inner = {"a\nb": [1], "a": "2031-01-02", "": None}
    data = inner if at_root else {"days": inner, "n": 1}
    job = model.model_validate_json(json.dumps(inner if at_root else {"days": inner}))
    assert job.with_defaults().model_dump(mode="json") == data
    assert (job.model_extra if at_root else job.days)["a"] == date(2031, 1, 2)


def test_the_depth_limit_holds_under_a_key_that_a_catch_all_pattern_misses(project):
    model = project.model(closed({"days": {"type": "object", "patternProperties": {"^.+$": DAY}}}))
    text = '{"days": {"": ' + "[" * 70 + "]" * 70 + "}}"
    for read, given in (model.model_validate, json.loads(text)), (model.model_validate_json, text):
        with pytest.raises(ValidationError, match="nested past the limit"):
            read(given)
