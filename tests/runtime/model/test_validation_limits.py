"""Validation stays quick on large inputs, and never guesses when it runs out of steps."""

import json
import random
import time
from contextlib import contextmanager

import jsonschema
import jsonschema_rs
import pytest
from jobshape.model._patterns import Pattern, PatternBudget
from jobshape.model._schema import Schema
from pydantic import ValidationError
from support.projects import closed

BIG = 10**30
PASSWORD = r"(?=.*\d)(?=.*[A-Z])"
REPEATED_WORD = r"(\w+)\s+\1\b"
# Matches HARD at its very end, but only after an exponential search.
EXPONENTIAL = r"^(?:(a|aa)+\1b|a+c)"
HARD = "a" * 80 + "c"


@contextmanager
def hang_guard():
    """Fail after far more processor time than the block needs, and far less than it once took."""
    start = time.process_time()
    yield
    assert time.process_time() - start < 10


def errors(model, data):
    """Return the errors for the data, which must be the same from a dict and from JSON."""
    found = []
    for read, given in (model.model_validate, data), (model.model_validate_json, json.dumps(data)):
        try:
            read(given)
        except ValidationError as error:
            found.append({(each["loc"], each["type"]) for each in error.errors()})
        else:
            found.append(set())
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize(
    "item",
    [lambda n: BIG + n, lambda n: {"a": [BIG + n]}, lambda n: n * (2**61 - 1)],
    ids=["large", "nested", "same_python_hash"],
)
def test_unique_items_is_quick_on_large_integers(project, item):
    unique = {"type": "array", "uniqueItems": True}
    model = project.model(closed({"any": unique, "few": {**unique, "maxItems": 100}}))
    items = [item(n) for n in range(10_000)]
    with hang_guard():
        assert errors(model, {"any": items}) == set()
        assert errors(model, {"any": [*items, items[-1]]}) == {(("any",), "uniqueItems")}
        assert errors(model, {"few": items}) == {(("few",), "maxItems")}


def test_unique_items_and_enum_use_the_equality_of_json_schema():
    values = [0, -0.0, 1, 1.0, 1.5, True, False, None, "1", "0x1", "array", 2**53 + 1, 2.0**53]
    values += [1e23, 10**23, int(1e23), [], {}, [1], [1.0], [True], ["number", "0x1"], [[]]]
    values += [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": True, "b": 2}, [["a", 1], ["b", 2]]]
    padding = [BIG + n for n in range(20)]
    unique = Schema({"uniqueItems": True}).validator("#")
    for left in values:
        enums = [Schema({"enum": [left, *more]}).validator("#") for more in (padding, padding[:3])]
        for right in values:
            equal = jsonschema.Draft202012Validator({"const": left}).is_valid(right)
            assert unique.is_valid([left, right, *padding]) != equal, (left, right)
            assert [each.is_valid(right) for each in enums] == [equal, equal], (left, right)


def test_unique_items_evaluates_no_items(project):
    model = project.model(closed({"a": {"uniqueItems": True, "unevaluatedItems": False}}))
    for count in (1, 50):
        assert errors(model, {"a": list(range(count))}) == {(("a",), "unevaluatedItems")}


def test_a_long_enum_of_numbers_is_quick(project):
    allowed = [BIG + n for n in range(1500)]
    model = project.model(closed({"a": {"type": "array", "items": {"enum": allowed}}}))
    with hang_guard():
        assert errors(model, {"a": [allowed[-1]] * 10_000 + [1]}) == {(("a", 10_000), "enum")}


def test_a_string_that_is_too_long_is_not_matched(project):
    model = project.model(closed({"a": {"maxLength": 64, "pattern": PASSWORD}}))
    assert errors(model, {"a": "a" * 64}) == {(("a",), "pattern")}
    assert errors(model, {"a": "a" * 60_000}) == {(("a",), "maxLength")}


def test_a_length_in_another_subschema_is_reported_when_the_steps_run_out(project):
    schema = closed({"a": {"$ref": "#/$defs/text", "maxLength": 64}})
    model = project.model(schema | {"$defs": {"text": {"pattern": EXPONENTIAL}}})
    assert errors(model, {"a": HARD}) == {(("a",), "maxLength")}


def test_the_regex_format_has_the_step_limit_too(project):
    model = project.model(closed({"a": {"format": "regex"}}))
    groups = [f"(?<a{n}>x)" for n in range(70_000)]
    assert errors(model, {"a": "".join(groups[:1000])}) == set()
    assert errors(model, {"a": "("}) == {(("a",), "format")}
    assert errors(model, {"a": "".join(groups)}) == {((), "too_complex")}


def test_a_long_string_gets_the_right_answer_from_lookaheads(project):
    model = project.model(closed({"a": {"pattern": PASSWORD}, "b": {"pattern": f"^{PASSWORD}"}}))
    with hang_guard():
        for name in "ab":
            assert errors(model, {name: "a" * 600_000}) == {((name,), "pattern")}
            assert errors(model, {name: "a" * 600_000 + "A1"}) == set()


def test_a_backreference_gets_the_right_answer_under_not(project):
    model = project.model(closed({"a": {"not": {"pattern": REPEATED_WORD}}}))
    assert errors(model, {"a": "a" * 2000}) == set()
    assert errors(model, {"a": "a" * 2000 + " b"}) == set()
    assert errors(model, {"a": "a" * 2000 + " b b"}) == {(("a",), "not")}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": EXPONENTIAL}, HARD),
        ({"not": {"pattern": EXPONENTIAL}}, HARD),
        ({"oneOf": [{"pattern": EXPONENTIAL}, {"type": "string"}]}, HARD),
        ({"if": {"pattern": EXPONENTIAL}, "then": False}, HARD),
        ({"propertyNames": {"not": {"pattern": EXPONENTIAL}}}, {HARD: 1}),
        ({"patternProperties": {EXPONENTIAL: False}}, {HARD: 1}),
        ({"pattern": r"^(?:(?=.*x).)*$"}, "a" * 100_000 + "x"),
    ],
    ids=["pattern", "not", "oneOf", "if", "propertyNames", "patternProperties", "only_scanning"],
)
def test_running_out_of_steps_is_an_error_that_names_the_limit(project, schema, value):
    model = project.model(closed({"a": schema}))
    with hang_guard(), pytest.raises(ValidationError, match="limit of 30,000,000 steps") as raised:
        model.model_validate({"a": value})
    assert [each["type"] for each in raised.value.errors()] == ["too_complex"]


def test_the_step_limit_is_for_the_whole_input(project):
    model = project.model(closed({"a": {"items": {"not": {"pattern": REPEATED_WORD}}}}))
    texts = ["a" * 1000 + f" b{n}" for n in range(900)]
    with hang_guard():
        assert errors(model, {"a": texts}) == {((), "too_complex")}
        assert errors(model, {"a": texts[:2]}) == set()


def test_many_ordinary_strings_use_none_of_the_step_limit():
    budget, pattern = PatternBudget(), Pattern(PASSWORD)
    full = budget.remaining
    assert all(pattern.search(f"passWord{n}", budget) for n in range(1000))
    assert budget.remaining == full


def test_a_default_that_runs_out_of_steps_is_left_out(project):
    rule = {
        "if": {"required": ["c"]},
        "then": {"properties": {"a": {"not": {"pattern": EXPONENTIAL}}}},
    }
    model = project.model(closed({"a": {}, "b": {"default": 1}, "c": {"default": 2}}, **rule))
    assert model.model_validate({"a": HARD}).with_defaults().model_dump() == {"a": HARD, "b": 1}


def test_counting_steps_does_not_change_what_a_pattern_matches():
    chance = random.Random(1)
    atoms = [
        "a",
        "b",
        ".",
        r"\w",
        r"\s",
        "[ab]",
        r"[^\]a]",
        "é",
        r"\b",
        r"\B",
        "^",
        "$",
        r"\1",
        "|",
    ]
    groups = ["(", "(", "(?:", "(?=", "(?!", "(?<=", "(?<!", "(?i:"]
    quantifiers = ["", "", "", "*", "+", "?", "*?", "{2}", "{1,}", "++"]

    def random_pattern(depth):
        return "".join(
            (
                f"{chance.choice(groups)}{random_pattern(depth - 1)})"
                if depth and chance.random() < 0.4
                else chance.choice(atoms)
            )
            + chance.choice(quantifiers)
            for _ in range(chance.randint(1, 3))
        )

    compared = 0
    while compared < 300:
        source = random_pattern(2)
        try:
            plain = jsonschema_rs.validator_for({"pattern": source})
        except ValueError:
            continue
        pattern = Pattern(source)
        compared += not pattern.is_linear
        for _ in range(20):
            text = "".join(chance.choices("aabA é\n", k=chance.randint(0, 6)))
            assert pattern.matches(text) == plain.is_valid(text), (source, text)
