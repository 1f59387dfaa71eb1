"""`jobshape sample` and `testing.example`."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from itertools import islice

import pytest
from jobshape import testing
from jobshape_gen.diagnostics import DiagnosticError
from jobshape_gen.samples import NoSample, samples
from pydantic import ValidationError
from support import compilers
from support.oracle import oracle_for
from support.projects import closed
from support.revisions import described, random_revisions

STRING = {"type": "string"}
DECIMAL = STRING | {"x-type": "decimal"}
PAYMENT = closed(
    {
        "method": {"enum": ["card", "invoice", "cash"]},
        "cardNumber": STRING | {"pattern": "^4[0-9]{15}$"},
        "billing": closed({"email": STRING, "city": STRING}),
        "amount": DECIMAL | {"x-places": 2, "x-sign": "positive"},
        "coupon": STRING,
        "campaign_id": STRING,
        "note": {"type": ["string", "null"]},
        "due": STRING | {"format": "date-time"},
        "retries": {"type": "integer", "default": 3},
    },
    "method",
    "amount",
    dependentRequired={"coupon": ["campaign_id"]},
    allOf=[
        {
            "if": {"properties": {"method": {"const": "card"}}},
            "then": {"required": ["cardNumber"]},
            "else": {"not": {"required": ["cardNumber"]}},
        },
        {
            "if": {"properties": {"method": {"const": "invoice"}}},
            "then": {"required": ["billing"], "properties": {"billing": {"required": ["email"]}}},
        },
    ],
)


def first(schema, count=10):
    return list(islice(samples(described(schema).input), count))


def values(name, schema):
    return [each[name] for each in first(closed({name: schema}, name))]


def job_of(project, schema):
    project.generate(job=schema)
    return project.module("jobs").job


@pytest.fixture
def payment(project):
    return job_of(project, PAYMENT)


def test_samples_are_valid_distinct_and_reach_every_branch():
    found = first(PAYMENT, 30)
    assert all(map(oracle_for(PAYMENT), found))
    assert len(set(map(json.dumps, found))) == 30
    assert {each["method"] for each in found} == {"card", "invoice", "cash"}
    assert {name for each in found for name in each} == PAYMENT["properties"].keys()
    assert None in [each.get("note", "") for each in found]


@pytest.mark.parametrize(
    ("name", "schema", "pattern"),
    [
        ("x", STRING | {"format": "email"}, r"[a-z]+\.[a-z]+@example\.com"),
        ("x", STRING | {"format": "uri"}, r"https://example\.com/[a-z]+"),
        ("x", STRING | {"format": "date-time"}, r"2030-..-..T..:..:00Z"),
        ("x", STRING | {"format": "uuid"}, r".{14}4.{21}"),
        ("x", STRING | {"format": "ipv4"}, r"192\.0\.2\.\d+"),
        ("x", STRING | {"x-type": "timedelta"}, r"PT?\d+[SMHD]"),
        ("x", STRING | {"x-type": "time"}, r"\d\d:\d\d:00"),
        ("price", DECIMAL, r"\d{1,3}\.\d\d"),
        ("price", DECIMAL | {"x-digits": 4, "x-places": 3, "x-sign": "negative"}, r"-\d\.\d{3}"),
        ("price", DECIMAL | {"x-places": 0}, r"\d{1,3}"),
        ("price", {"type": "number", "multipleOf": 0.01}, r"\d{1,3}(\.\d\d?)?"),
        ("replyEmail", STRING, r".+@example\.com"),
        ("first_name", STRING, r"[A-Z][a-z]+"),
        ("order_id", STRING, r"order-\d{4}"),
        ("country", STRING | {"pattern": "^[A-Z]{3}$"}, r"DEU|FRA|JPN|USA"),
        ("x", STRING | {"pattern": r"^ORD-\d{6}$"}, r"ORD-(?!00000)\d{6}"),
        ("x", STRING | {"minLength": 30, "maxLength": 30}, r"([a-z]{1,7}-)+[a-z]*"),
        ("quantity", {"type": "integer"}, r"[1-5]"),
        ("x", {"type": "integer", "minimum": 5000, "multipleOf": 10}, r"5\d\d0"),
    ],
)
def test_values_are_readable_and_varied(name, schema, pattern):
    found = list(map(str, values(name, schema)))
    assert [each for each in found if not re.fullmatch(pattern, each)] == []
    assert len(set(found)) >= 3


def test_a_range_ends_after_it_starts():
    day = STRING | {"format": "date"}
    found = first(closed({"starts_on": day, "ends_on": day}, "starts_on", "ends_on"))
    assert all(each["starts_on"] < each["ends_on"] for each in found)


def test_arrays_and_maps_are_filled_within_their_rules():
    emails = {"type": "array", "items": STRING, "minItems": 4, "uniqueItems": True}
    for each in values("emails", emails | {"contains": {"const": "root"}}):
        assert sum(item.endswith("@example.com") for item in each) == 3
    by_code = {"patternProperties": {"^[0-9]$": {"type": "integer"}}, "additionalProperties": False}
    assert all(values("counts", {"type": "object"} | by_code))


def test_the_first_sample_is_full_and_uses_the_schemas_examples():
    properties = {"a": STRING | {"examples": ["own"]}, "b": STRING, "old": {"deprecated": True}}
    assert first(closed(properties, examples=[{"b": "root"}]), 1) == [{"a": "own", "b": "root"}]


def test_a_new_property_leaves_the_other_values_alone():
    [before] = first(closed({"b": STRING, "c": {"type": "integer"}}), 1)
    [after] = first(closed({"a": STRING, "b": STRING, "c": {"type": "integer"}}), 1)
    assert before.items() < after.items()


def test_no_secret_is_taken_from_an_example_or_a_default():
    key = STRING | {"pattern": "^sk_[a-z]+$"}
    properties = {
        "key": key | {"writeOnly": True, "examples": ["sk_own"], "default": "sk_default"},
        "public": key,
        "password": STRING,
    }
    schema = closed(properties, *properties)
    schema["examples"] = [{"key": "sk_root", "public": "sk_shown", "password": "hunter2"}]
    text = json.dumps(first(schema, 30))
    assert "sk_shown" in text
    assert not re.search("sk_own|sk_default|sk_root|hunter2", text)


def test_samples_keep_to_the_size_limit(project):
    project.write("pyproject.toml", "[tool.jobshape]\nmax_input_bytes = 1024\n")
    long = STRING | {"minLength": 2000}
    project.write("schema/fits.json", closed({"a": long, "b": STRING}, "b"))
    project.write("schema/never.json", closed({"a": long}, "a"))
    lines = project.run("sample", "fits", "-n", "5").stdout.splitlines()
    assert [list(json.loads(each)) for each in lines] == [["b"]] * 5
    assert "past the limit of 1,024 bytes" in project.run("sample", "never").stderr


@pytest.mark.slow
def test_samples_of_random_schemas_are_valid_and_found_if_any_input_is():
    sampled = 0
    for seed in range(60):
        schema, _, inputs = random_revisions(seed)
        schema["required"] = ["value"]
        is_valid = oracle_for(schema)
        try:
            found = first(schema, 4)
        except (NoSample, DiagnosticError):
            assert not any(map(is_valid, inputs)), seed
        else:
            assert all(map(is_valid, found)), seed
            sampled += 1
    assert sampled > 30


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (
            closed({"code": STRING | {"minLength": 5, "maxLength": 3, "format": "uri"}}, "code"),
            'code: no value was found that meets type "string", minLength 5 and maxLength 3',
        ),
        (
            closed(
                {
                    "rows": {
                        "type": "array",
                        "minItems": 1,
                        "items": closed({"n": {"const": 3, "multipleOf": 2}}, "n"),
                    }
                },
                "rows",
            ),
            "rows[].n: no value was found that meets const 3 and multipleOf 2",
        ),
        (
            closed({"a": STRING, "b": STRING}, "a", "b", **{"not": {"required": ["b"]}}),
            'no value was found that meets required ["b"] and not {"required": ["b"]}',
        ),
        (closed({"next": {"$ref": "#"}}, "next"), "next.next: it must contain itself without end"),
    ],
)
def test_the_rule_in_the_way_is_named(schema, message):
    with pytest.raises(NoSample) as raised:
        first(schema)
    assert str(raised.value) == message


def test_the_command_prints_inputs_that_validate_and_follow_the_seed(project):
    project.write("schema/pay.json", PAYMENT)
    text = project.run("sample", "pay", "-n", "5").stdout
    assert project.run("validate", "pay", "-", stdin=text).stderr == "5 inputs: valid.\n"
    assert project.run("sample", "pay").stdout == text.splitlines(keepends=True)[0]
    assert project.run("sample", "pay", "-n", "5", "--seed", "1").stdout != text
    assert 'there is no job "pey"' in project.run("sample", "pey").stderr


@pytest.mark.slow
def test_the_command_prints_the_same_in_every_process(project, monkeypatch):
    project.write("schema/pay.json", PAYMENT)
    outputs = {project.run("sample", "pay", "-n", "20").stdout}
    command = [sys.executable, "-c", "from jobshape._cli.main import app; app()"]
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        arguments = [*command, "sample", "pay", "-n", "20"]
        outputs.add(subprocess.check_output(arguments, cwd=project.root, text=True))
    assert len(outputs) == 1


def test_the_command_locates_the_rule_and_its_remedy_works(project):
    text = "type: object\nrequired: [twice]\nproperties:\n  twice:\n    type: string\n"
    text += "    pattern: '^(=[a-z]{3})\\1$'\n"
    project.write("schema/job.yaml", text)
    result = project.run("sample", "job")
    assert result.exit_code == 1
    assert re.match(r"schema/job.yaml:4:\d+: twice: .* pattern .* give an example", result.stderr)
    project.write("schema/job.yaml", f"{text}    examples: ['=abc=abc']\n")
    assert project.run("sample", "job", "-n", "3").stdout == '{"twice": "=abc=abc"}\n' * 3


def test_an_example_has_only_what_is_required_and_needs_no_schema_file(project, payment):
    (project.root / "schema" / "job.json").unlink()
    made = testing.example(payment, method="cash")
    assert type(made) is payment.model
    assert made.model_fields_set == {"method", "amount"}
    assert isinstance(made.amount, Decimal)
    assert testing.example(payment) == testing.example(payment)


def test_an_override_brings_the_properties_that_depend_on_it(payment):
    assert re.fullmatch(r"4(?!0{9})\d{15}", testing.example(payment, method="card").card_number)
    assert testing.example(payment, method="invoice").billing.email.endswith("@example.com")
    assert testing.example(payment, coupon="A").campaign_id.startswith("campaign-")
    assert testing.example(payment, card_number="4" * 16).method == "card"
    assert testing.example(payment, cardNumber="4" * 16).method == "card"
    assert testing.example(payment, card_number=None, billing=None).method == "cash"


def test_overrides_are_python_values_as_the_model_takes_them(project):
    properties = {
        "at": STRING | {"format": "date-time"},
        "wait": STRING | {"x-type": "timedelta"},
        "opens": STRING | {"x-type": "time"},
        "price": DECIMAL,
        "note": {"type": ["string", "null"]},
        "job": closed({"a": STRING}, "a"),
    }
    job = job_of(project, closed(properties, *properties))
    overrides = {
        "at": datetime(2031, 1, 1, tzinfo=UTC),
        "wait": timedelta(minutes=2),
        "opens": time(9),
        "price": Decimal("1.50"),
        "note": None,
        "job": testing.example(job).job,
    }
    assert testing.example(job, **overrides) == job.model(**overrides)
    with pytest.raises(ValidationError, match="JSON cannot hold"):
        testing.example(job, note=object())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"amount": "-1"}, "amount: Input should be greater than 0"),
        ({"billing": {"city": 1}}, "billing.city: Input should be a string"),
        ({"cupon": "A"}, 'there is no property "cupon"; did you mean "coupon"?'),
        (
            {"coupon": "A", "campaign_id": None, "retries": 1},
            (
                "no input with the given coupon and no campaign_id was found that meets "
                'dependentRequired {"coupon": ["campaign_id"]}'
            ),
        ),
        (
            {"method": "cash", "card_number": "4" * 16},
            (
                "no input with the given method and the given cardNumber was found that meets "
                'if {"properties": {"method": {"const": "card"}}} '
                'then {"required": ["cardNumber"]} else {"not": {"required": ["cardNumber"]}}'
            ),
        ),
    ],
)
def test_an_override_that_breaks_a_rule_names_it(payment, overrides, message):
    with pytest.raises(ValueError, match=f"^{re.escape(message)}$"):
        testing.example(payment, **overrides)


def test_a_property_cannot_be_overridden_under_both_its_names(payment):
    with pytest.raises(TypeError, match="'cardNumber' twice"):
        testing.example(payment, card_number="4" * 16, cardNumber="4" * 16)


def test_an_example_of_a_job_with_shared_definitions_has_their_classes(project):
    project.write("schema/shared/money.json", closed({"amount": DECIMAL}, "amount"))
    job = job_of(project, closed({"price": {"$ref": "shared/money.json"}}, "price"))
    assert type(testing.example(job).price) is project.module("shared").Money


@pytest.mark.external
@pytest.mark.parametrize("checker", [compilers.mypy, compilers.pyright])
def test_an_example_is_typed_as_the_jobs_model(project, payment, checker):
    project.write(
        "use.py",
        "from typing import assert_type\n"
        "from generated.job.models import JobInput\n"
        "from generated.jobs import job\n"
        "from jobshape.testing import example\n"
        "assert_type(example(job, method='card'), JobInput)\n"
        "print(example(job).missing)  # type: ignore[attr-defined]\n",
    )
    assert checker(project.root, "use.py") == ""
