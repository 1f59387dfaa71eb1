"""The verdict on a change of schema, and the words for it."""

import json
import os
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest
from jobshape._queue.rules.revisions import covers
from jobshape.model._schema import validator_for
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.compare.jobs import compare
from jobshape_gen.compare.schemas import removed_properties
from jobshape_gen.diagnostics import DiagnosticError
from support.oracle import oracle_for
from support.projects import DRAFT_4, DRAFT_7, closed
from support.revisions import described, random_revisions
from support.small_schemas import small_revisions

SEEDS = range(*map(int, os.environ.get("JOBSHAPE_TEST_SEEDS", "0:300").split(":")))


def text(**keywords):
    return {"type": "string", **keywords}


def integer(**keywords):
    return {"type": "integer", **keywords}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def holding(value, draft=None):
    return closed({"v": value}, "v") | ({"$schema": draft} if draft else {})


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def variant(kind, **properties):
    return closed({"kind": {"const": kind}, **properties}, "kind")


def tree(name, label):
    node = closed({"label": label, "below": array(ref(name))})
    return holding(ref(name)) | {"$defs": {name: node}}


def verdict_on(old, new):
    """Return the verdict on two schemas as a user writes them, after checking any witness."""
    old, new = described(old).input.document, described(new).input.document
    verdict = SchemaPair(old, new).verdict()
    if verdict.kind == "breaking":
        witness = json.loads(json.dumps(verdict.witness, allow_nan=False))
        assert validator_for(old).is_valid(witness)
        assert not validator_for(new).is_valid(witness)
    return verdict


def changes(old, new):
    found = compare(described(old), described(new)).changes
    return [(each.path, each.message, " ".join(each.affects), each.needs_version) for each in found]


# In each, the second accepts all that the first does, and more.
WIDENINGS = {
    "a bound": (integer(maximum=9), integer(exclusiveMaximum=11)),
    "a bound past a double's precision": (integer(maximum=1e23), integer(maximum=10**23)),
    "a bound that a double rounds": (integer(minimum=10**23), integer(exclusiveMinimum=1e23)),
    "a pattern beside one that it excludes": (
        closed({}, patternProperties={"^a": integer(), "^b": text()}),
        closed({}, patternProperties={"^a": integer(), "^b": text(), "^c": {"type": "null"}}),
    ),
    "a pattern beside one that it overlaps": (
        closed({}, patternProperties={"^ab?": {"type": "number"}, "^ac": integer()}),
        closed({}, patternProperties={"^ab?": {"type": "number"}}),
    ),
    "a pattern that lists its strings": (
        text(pattern="^(low|high)$"),
        {"enum": ["low", "high", 0]},
    ),
    "a range of listed numbers": (integer(minimum=1, maximum=2), {"enum": [1, 2, 3]}),
    "a step": ({"type": "number", "multipleOf": 0.5}, {"type": "number", "multipleOf": 0.25}),
    "a pattern": (text(pattern=r"^[a-z]{2}-\d{3}$"), text(pattern=r"^[a-z]{2,3}-\d{3}$")),
    "a lookahead dropped": (
        text(pattern="^[a-z]+$", allOf=[{"pattern": "^(?!tmp)"}]),
        text(pattern="^[a-z]+$"),
    ),
    "a long address": (text(format="uri", maxLength=2048), text(format="uri")),
    "a format with a pattern": (text(format="date", pattern="^2"), text(format="date")),
    "many distinct items": (
        array(text(format="uuid"), uniqueItems=True, maxItems=40),
        array(text(format="uuid"), uniqueItems=True),
    ),
    "too few values to fill it": (
        array({"enum": ["a", "b"]}, uniqueItems=True),
        array({"enum": ["a", "b"]}, maxItems=2),
    ),
    "a count of matches": (
        array(integer(), contains={"minimum": 5}, minContains=3),
        array(integer(), contains={"minimum": 4}, minContains=2),
    ),
    "a tuple": (
        array(False, prefixItems=[text()]),
        {"prefixItems": [text(), integer()], "unevaluatedItems": False},
    ),
    "a count of properties": (closed({"a": {}, "b": {}}), {"maxProperties": 2}),
    "property names": (
        closed({}, patternProperties={"^x-": text()}),
        {"type": "object", "propertyNames": {"pattern": "^x"}},
    ),
    "a property that only a branch evaluates": (
        {"if": {"required": ["a"]}, "then": {"properties": {"a": {}, "b": {}}}}
        | {"unevaluatedProperties": False},
        {"properties": {"a": {}, "b": {}}, "additionalProperties": False},
    ),
    "a listed object": ({"const": {"a": [1]}}, closed({"a": array({"type": "number"})}, "a")),
    "a branch that overlaps": (
        {"oneOf": [integer(), {"type": "number"}]},
        {"anyOf": [integer(), {"type": "number"}]},
    ),
    "branches whose tags overlap": (
        {"oneOf": [variant("a"), variant("b"), variant("b", n=integer())]},
        {"oneOf": [variant("a"), variant("b", n=integer())]},
    ),
    "every branch of a large union": tuple(
        {"oneOf": [variant(f"k{i}", note=text(maxLength=most)) for i in range(80)]}
        for most in (5, 6)
    ),
    "many conditions": tuple(
        closed(
            {"kind": integer(), "n": integer()},
            allOf=[
                {"if": variant(i, n={}), "then": {"properties": {"n": {"maximum": most + i}}}}
                for i in range(40)
            ],
        )
        for most in (5, 6)
    ),
}


@pytest.mark.parametrize(("narrow", "wide"), WIDENINGS.values(), ids=WIDENINGS)
def test_a_widening_is_proved_and_its_reverse_is_refuted(narrow, wide):
    assert verdict_on(holding(narrow), holding(wide)).kind == "compatible"
    assert verdict_on(holding(wide), holding(narrow)).kind == "breaking"


def test_a_witness_holds_only_what_it_needs():
    def schema(most):
        order = closed({"id": text(format="uuid"), "note": text(), "tags": array(most)}, "id")
        return closed({"orders": array(order), "dry": {"type": "boolean"}})

    verdict = verdict_on(schema(text(maxLength=3)), schema(text(maxLength=2)))
    order = {"id": "123e4567-e89b-42d3-a456-426614174000", "tags": ["aaa"]}
    assert verdict.witness == {"orders": [order]}
    assert verdict.reason == "orders[0].tags[0]: Input is longer than 2 characters"


def test_recursive_definitions_are_compared_whatever_their_names():
    narrow, wide = tree("Node", text(maxLength=3)), tree("Step", text())
    assert verdict_on(narrow, wide).kind == "compatible"
    assert verdict_on(wide, narrow).witness == {"v": {"label": "aaaa"}}


def test_a_goal_that_waited_on_a_recursive_one_is_tried_again():
    def schema(label):
        return closed({"a": ref("A"), "b": ref("B")}, "a", "b") | {
            "$defs": {
                "A": {"anyOf": [closed({"b": ref("B")}, "b"), closed({"label": label}, "label")]},
                "B": closed({"a": ref("A")}, "a"),
            }
        }

    assert verdict_on(schema(text()), schema(text(minLength=2))).kind == "breaking"


def test_a_break_deep_down_is_found():
    old, new = {"type": "number"}, integer()
    for _ in range(20):
        old, new = holding(old), holding(new)
    assert verdict_on(old, new).kind == "breaking"


def test_what_only_an_older_draft_checks_counts():
    assert verdict_on(holding(integer()), holding(integer(), DRAFT_4)).reason.startswith("v: ")
    assert verdict_on(holding(integer(), DRAFT_4), holding(integer())).kind == "compatible"
    refusing = {"not": integer()}
    assert verdict_on(holding(refusing, DRAFT_4), holding(refusing)).kind == "breaking"
    wider = holding({"type": ["integer", "null"], "minimum": 0}, DRAFT_4)
    assert verdict_on(holding(integer(minimum=1), DRAFT_4), wider).kind == "compatible"

    short, long = (holding(text(contentEncoding="base64", maxLength=n), DRAFT_7) for n in (8, 12))
    assert verdict_on(short, long).kind == "compatible"
    assert verdict_on(long, short).kind == "breaking"
    assert verdict_on(holding(text(maxLength=8), DRAFT_7), short).kind == "breaking"


def test_the_schemas_own_examples_stand_in_for_what_cannot_be_built():
    code = text(pattern=r"^(\w{3})-\1$", examples=["abc-abc"])
    assert verdict_on(closed({"code": code}, "code"), closed({})).witness == {"code": "abc-abc"}

    del code["examples"]
    old = closed({"code": code, "note": text()}, "code", examples=[{"code": "abc-abc", "note": ""}])
    assert verdict_on(old, closed({"note": text()})).witness == {"code": "abc-abc"}


def test_an_undecided_change_names_its_path_and_hides_no_break():
    old, new = (array(text(pattern=rf"^(\w)\1{end}$")) for end in ("", "x?"))
    verdict = verdict_on(holding(old), holding(new))
    assert verdict.kind == "unknown"
    assert verdict.reason.startswith("v[]: no string that meets pattern")
    assert changes(holding(old), holding(new))[0][::2] == ("v[]", "inputs")
    assert verdict_on(closed({"v": old, "w": {}}), closed({"v": new})).witness == {"w": "a"}


@pytest.mark.parametrize(
    "huge",
    [
        text(minLength=10**12),
        array({}, minItems=10**12),
        array(array({}, minItems=9999), minItems=9999),
    ],
)
def test_a_witness_too_large_to_store_is_not_built(huge):
    assert "larger than" in verdict_on(holding(huge), holding(integer())).reason


def test_a_schema_that_applies_itself_in_place_is_not_proved():
    looping = {"anyOf": [{"$ref": "#"}, {"required": ["a"]}]}
    old, new = closed({"a": {}}, **looping), closed({"a": {}, "b": {}}, **looping)
    with_loops = (described(each).input.bundled for each in (old, new))
    assert "refers to itself" in SchemaPair(*with_loops).verdict().reason


def test_the_verdict_is_the_same_in_every_process():
    old = holding(array(text(pattern="^(?=.*[0-9])[a-f0-9_]{3,}$"), uniqueItems=True))
    new = holding({"maxItems": 5})
    script = "from jobshape_gen.compare.compatibility import *\n"
    script += f"print(SchemaPair({old}, {new}).verdict())"
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(printed) == 1
    assert b"breaking" in printed.pop()


def test_prose_order_and_references_are_quiet():
    span = closed({"start": integer(), "unit": {"enum": ["s", "ms"]}}, "start", "unit")
    moved = closed({"unit": {"enum": ["ms", "s"]}, "start": integer(title="From")}, "unit", "start")
    old = closed({"span": span, "tier": {"enum": ["a", "b"]}})
    new = closed({"tier": {"enum": ["b", "a"], "description": "Of service"}, "span": ref("Span")})
    assert changes(old, new | {"$defs": {"Span": moved}, "x-job": {"version": 2}}) == []
    assert changes(holding(span), holding(span | {"title": "Interval"})) == []


def job(**options):
    return closed({"a": array(text()), "b": array(text()), "c": text()}, "a", "b") | {
        "x-job": options
    }


CHANGES = {
    "listed values": (
        holding({"enum": ["low", "mid"]}),
        holding({"enum": ["low", "top"]}),
        [
            ("v", 'no longer allows "mid"', "inputs table", True),
            ("v", 'now also allows "top"', "table", False),
        ],
    ),
    "a widening beside a break": (
        holding(array(closed({"a": text(maxLength=1), "b": text()}))),
        holding(array(closed({"a": text(maxLength=2), "b": text()}, "b"))),
        [
            ("v[].a", "maxLength went from 1 to 2", "", False),
            ("v[].b", "is now required", "inputs", True),
        ],
    ),
    "a rename": (
        holding(closed({"user": text()})),
        holding(closed({"user_id": text()})),
        [
            (
                "v.user",
                'was removed; if it became user_id, give that x-renamed-from: "user"',
                "inputs names",
                True,
            ),
            ("v.user_id", "was added", "", False),
        ],
    ),
    "a new column": (
        closed({}),
        closed({"n": integer(default=3)}),
        [("n", "was added, with the default 3", "table", False)],
    ),
    "a property declared in an open object": (
        holding({"type": "object"}),
        holding({"type": "object", "properties": {"n": integer()}}),
        [
            (
                "v.n",
                (
                    "was added, which is breaking only because the object is open to any value "
                    "under that name; to make later additions safe, close it in the new version "
                    "with additionalProperties: false"
                ),
                "inputs",
                True,
            )
        ],
    ),
    "a column's type": (
        holding(integer()),
        holding({"type": "number"}),
        [
            ("v", "now also allows fractions", "", False),
            ("v", "the column v would go from integer to number", "table", True),
        ],
    ),
    "a default": (
        closed({"v": {"default": 1}}),
        closed({"v": {"default": True}}),
        [("v", "its default went from 1 to true", "table behaviour", False)],
    ),
    "a secret": (
        holding(closed({"key": text()})),
        holding(closed({"key": text()}, writeOnly=True)),
        [("v", "is now writeOnly", "behaviour", False)],
    ),
    "branches, paired by their tags": (
        holding({"oneOf": [variant("a", n=integer()), variant("b", n=text()), variant("c")]}),
        holding({"oneOf": [variant("b", n=text()), variant("a", n=integer(minimum=0))]}),
        [
            ("v", 'no longer allows objects whose kind is "c"', "inputs", True),
            ("v", "its class CV is gone", "names", False),
            ("v.n", "now has minimum 0", "inputs", True),
        ],
    ),
    "a class's name": (
        tree("Node", text()),
        tree("Step", text()),
        [("v", "its class Node is now Step", "names", False)],
    ),
    "a rule with no simpler words": (
        holding({"anyOf": [integer(minimum=0), integer(maximum=0)]}),
        holding({"oneOf": [integer(minimum=0), integer(maximum=0)]}),
        [("v", "no longer allows some values, such as 0", "inputs", True)],
    ),
    "options": (
        job(targets="a"),
        job(targets="b", coalesce="live", index=[["c"]]),
        [
            ("x-job.coalesce", 'went from unset to "live"', "behaviour", False),
            ("x-job.index", "adds the index on c", "table", False),
            ("x-job.targets", 'went from "a" to "b"', "behaviour", True),
        ],
    ),
}


@pytest.mark.parametrize(("old", "new", "expected"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_told_by_path(old, new, expected):
    assert changes(old, new) == expected


def test_an_attribute_that_would_mean_another_property_needs_a_version():
    old = holding(array(closed({"userId": text()})))
    new = holding(array(closed({"user_id": text(), "userId": text()})))
    comparison = compare(described(old), described(new))
    assert comparison.verdict.kind == "compatible"
    assert comparison.needs_version
    assert [(each.path, each.message) for each in comparison.changes if each.needs_version] == [
        ("v[].userId", "its attribute user_id would come to mean user_id")
    ]


def test_undeclared_properties_are_found_at_any_depth():
    def schema(**more):
        sink = {"oneOf": [variant("file", **more), variant("table", zone=text())]}
        by_name = {"type": "object", "additionalProperties": closed({"n": {}, **more})}
        return described(closed({"sinks": array(sink), "by_name": by_name, **more})).input

    old, new = schema(zone=text()), schema()
    assert removed_properties(old, new) == ["zone", "sinks[].zone", "by_name.*.zone"]
    assert removed_properties(new, old) == []


def input_oracle(schema):
    """Return the oracle for a job's inputs, which are objects even if the schema has no type."""
    is_valid = oracle_for(schema)
    by_text = cache(lambda text: is_valid(json.loads(text)))
    return lambda value: isinstance(value, dict) and by_text(json.dumps(value))


def test_no_generated_input_refutes_a_compatible_verdict(monkeypatch):
    # The oracle needs a witness as it was found, before a secret's `const` is redacted from it.
    monkeypatch.setattr("jobshape_gen.compare.jobs.without_example_secrets", lambda v, *_: v)
    counts = Counter()
    for seed in SEEDS:
        *schemas, inputs = random_revisions(seed)
        try:
            jobs = [described(each) for each in schemas]
        except DiagnosticError:
            continue
        inputs = list({json.dumps(each): each for each in inputs}.values())
        sides = list(zip(jobs, map(input_oracle, schemas), strict=True))
        for (old, was), (new, now) in (sides, sides[::-1]):
            comparison = compare(old, new)
            verdict = comparison.verdict
            refuting = [each for each in inputs if was(each) and not now(each)]
            if verdict.kind == "compatible":
                assert not refuting, f"seed {seed}"
            elif verdict.kind == "breaking":
                assert was(verdict.witness) and not now(verdict.witness), f"seed {seed}"
            is_explained = any("inputs" in each.affects for each in comparison.changes)
            assert is_explained == (verdict.kind != "compatible"), f"seed {seed}"
            if covers(new.input.document, old.input.document):
                assert verdict.kind == "compatible", f"seed {seed}"
                counts["proved by covers"] += 1
            counts[verdict.kind] += 1
            counts["refuted by an input"] += bool(refuting)
            counts["proved and wider"] += verdict.kind == "compatible" and any(
                now(each) and not was(each) for each in inputs
            )
    assert counts["proved and wider"] > 0.1 * len(SEEDS)
    assert counts["proved by covers"] > 0.3 * len(SEEDS)
    assert counts["refuted by an input"] > 0.15 * len(SEEDS)
    assert counts["unknown"] <= 0.01 * len(SEEDS)


def test_no_small_array_or_object_refutes_a_compatible_verdict():
    counts = Counter()
    for seed in range(3 * SEEDS.start, 3 * SEEDS.stop):
        *schemas, inputs = small_revisions(seed)
        for old, new in (schemas, schemas[::-1]):
            kind = SchemaPair(old, new).verdict().kind
            was, now = validator_for(old).is_valid, validator_for(new).is_valid
            if kind == "compatible":
                assert all(map(now, filter(was, inputs))), f"seed {seed}"
                counts["proved and wider"] += not all(map(was, filter(now, inputs)))
            if covers(new, old):
                assert kind == "compatible", f"seed {seed}"
                counts["proved by covers"] += 1
            counts[kind] += 1
    assert min(counts["proved and wider"], counts["breaking"]) > len(SEEDS)
    assert counts["proved by covers"] > len(SEEDS)
    assert counts["unknown"] <= 0.05 * len(SEEDS)
