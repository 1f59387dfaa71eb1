"""`[tool.jobshape.vocabulary]`, which `jobshape check` enforces."""

import json
import re

import pytest
from support.projects import DRAFT_4, DRAFT_7, closed

INTEGER = {"type": "integer"}
PINNED = {"$ref": "shared/customer_id.json"}
GOOD, BAD = {"properties": {"customer_id": PINNED}}, {"properties": {"customer_id": INTEGER}}
NARROWER = {"properties": {"customer_id": {"type": "integer", "maximum": 9}}}


def pin(project, **pins):
    lines = "".join(f"{name} = {json.dumps(address)}\n" for name, address in pins.items())
    project.write("pyproject.toml", f"[tool.jobshape.vocabulary]\n{lines}")


@pytest.fixture
def shop(project):
    project.write("schema/shared/customer_id.json", {"type": "integer", "minimum": 1})
    pin(project, customer_id="shared/customer_id.json")
    return project


def errors(project):
    """Return the errors of `check` on a project that is otherwise up to date."""
    project.generate()
    result = project.run("check")
    found = [line for line in result.stderr.splitlines() if ": warning: " not in line]
    assert result.exit_code == bool(found)
    return found


def follow(project, error):
    """Put the schema that an error gives at the place that it gives."""
    file, line, column, remedy = re.fullmatch(r"(.*?):(\d+):(\d+): .*? ({.*})", error).groups()
    text = project.read(file)
    offset = sum(map(len, text.splitlines(keepends=True)[: int(line) - 1])) + int(column) - 1
    start = text.index(": ", offset) + 2
    _, end = json.JSONDecoder().raw_decode(text, start)
    project.write(file, text[:start] + remedy + text[end:])


@pytest.mark.parametrize(
    "schema",
    [
        BAD,
        {"properties": {"CustomerID": {"type": "integer", "minimum": 1}}},
        {"properties": {"customer-id": True}},
        {"properties": {"customer_id": {"type": "array", "items": PINNED}}},
        {"properties": {"customer_id": {"anyOf": [PINNED, {"type": "string"}]}}},
        {"properties": {"a": {"items": {"additionalProperties": BAD}}}},
        {"properties": {"a": {"prefixItems": [{"patternProperties": {"^a": BAD}}]}}},
        {"properties": {"a": {"contains": BAD}, "b": {"$ref": "#"}}},
        {"properties": {"customer_id": PINNED, "a": BAD}},
        {"oneOf": [GOOD | {"required": ["a"]}, BAD | {"required": ["b"]}]},
        {"if": {"required": ["a"]}, "then": GOOD, "else": BAD},
        {"x-job": {"result": {"items": BAD}}},
        {"$schema": DRAFT_4, **BAD},
        {"$schema": DRAFT_7, "$id": "https://example.com/jobs/a", **BAD},
    ],
)
def test_a_use_without_the_definition_fails_until_the_remedy_is_followed(shop, schema):
    shop.write("schema/job.json", {"type": "object", **schema})
    [error] = errors(shop)
    assert '{"$ref": "shared/customer_id.json"}' in error
    follow(shop, error)
    assert errors(shop) == []


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"customerId": PINNED | {"maximum": 9, "description": "Who pays."}}},
        {"properties": {"customer_id": {"allOf": [PINNED], "writeOnly": True}}},
        {"properties": {"customer_id": {"oneOf": [{"type": "null"}, PINNED]}}},
        {"properties": {"customer_id": {"$ref": "#/$defs/payer"}}, "$defs": {"payer": PINNED}},
        {"properties": {"customer_id": False, "customer_ids": INTEGER}},
        {"allOf": [GOOD], **NARROWER},
        {"allOf": [{"properties": {"a": GOOD}}], "properties": {"a": NARROWER}},
        {"properties": {"a": {"allOf": [{"items": GOOD}], "items": NARROWER}}},
        {**GOOD, "if": {"properties": {"customer_id": {"const": 1}}}, "then": NARROWER},
        {"anyOf": [GOOD], "required": ["customer_id"]},
        {"not": BAD},
    ],
)
def test_a_use_may_add_rules_to_the_definition(shop, schema):
    shop.write("schema/job.json", {"type": "object", **schema})
    assert errors(shop) == []


def test_the_remedy_keeps_null(shop):
    shop.write("schema/job.json", closed({"customer_id": {"type": ["integer", "null"]}}))
    follow(shop, *errors(shop))
    assert errors(shop) == []
    model = shop.module("job.models").JobInput
    assert model.model_validate({"customer_id": None}).customer_id is None
    with pytest.raises(ValueError, match="customer_id"):
        model.model_validate({"customer_id": 0})


def test_a_name_that_is_only_required_must_be_declared(shop):
    shop.write("schema/job.json", {"required": ["customer_id"]})
    [error] = errors(shop)
    assert error.startswith("schema/job.json:2:3: ")
    remedy = json.loads(error.partition("declare it in properties as ")[2])
    shop.write("schema/job.json", closed({"customer_id": remedy}, "customer_id"))
    assert errors(shop) == []


def test_each_file_gets_one_error_with_an_address_that_works_from_there(project):
    inside = {"$id": "https://example.com/inside", **BAD}
    terms = {"$defs": {"Customer Id": INTEGER, "order": BAD, "inside": inside}}
    project.write("schema/shared/my terms.json", terms)
    parts = {
        each: {"$ref": f"shared/my%20terms.json#/$defs/{each}"} for each in ("order", "inside")
    }
    project.write("schema/a.json", closed(parts))
    project.write("schema/b.json", closed(parts))
    project.write("schema/eu/north/c.json", BAD)
    pin(project, customer_id="shared/my terms.json#/$defs/Customer Id")
    jobs = '[tool.jobshape]\njobs = ["*", "eu/**"]\n'
    project.write("pyproject.toml", jobs + project.read("pyproject.toml"))
    found = errors(project)
    assert [json.loads(each.partition(" with ")[2])["$ref"] for each in found] == [
        "../../shared/my%20terms.json#/$defs/Customer%20Id",
        "#/$defs/Customer%20Id",
        "my%20terms.json#/$defs/Customer%20Id",
    ]
    for error in reversed(found):
        follow(project, error)
    assert errors(project) == []


def test_a_definition_may_have_a_field_of_its_own_name(project):
    project.write("schema/shared/result.json", closed({"result": INTEGER}))
    schema = closed({"result": {"$ref": "shared/result.json"}})
    project.write("schema/job.json", schema | {"x-job": {"result": INTEGER}})
    pin(project, result="shared/result.json")
    assert errors(project) == []


def test_a_pinned_general_name_has_one_meaning_everywhere(shop):
    shop.write("schema/job.json", closed({"id": PINNED, "a": closed({"id": {"type": "string"}})}))
    pin(shop, id="shared/customer_id.json")
    assert len(errors(shop)) == 1
    assert shop.run("vocabulary").stdout.startswith("id: 2 types (pinned to shared/customer_id")


@pytest.mark.parametrize("command", ["check", "vocabulary"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('a = "shared/customer.json"', 'names no file; did you mean "customer_id.json"?'),
        ('a = "schema/shared/all.json"', "names no file; paths are relative to schema/"),
        ('a = "shared"', "names no file; paths are relative to schema/"),
        ('a = "shared/all.json#/$defs/Sky"', 'there is no "Sky"'),
        ('a = "shared/all.json"', 'name one, such as "shared/all.json#/$defs/Sku"'),
        ('a = "shared/all.json#/$defs/Sku/type"', "is not a schema"),
        ('a = "#"', "is not a schema"),
        ('a = "https://example.com/a"', "nothing is ever fetched"),
        ("a = 1", '"a" should be the path of a definition'),
        ('a.b = "shared/all.json"', '"a" should be the path of a definition'),
        ('"customerId" = "shared/all.json"', "are spellings of one term; remove one"),
    ],
)
def test_a_bad_pin_is_a_located_error(shop, command, line, message):
    shop.write("schema/shared/all.json", {"$defs": {"Sku": INTEGER}})
    shop.generate(job=GOOD)
    shop.write("pyproject.toml", f"{shop.read('pyproject.toml')}# a = 0\n{line}\n[tool.jobshape]\n")
    result = shop.run(command)
    assert result.exit_code == 1
    [error] = (each for each in result.stderr.splitlines() if ": warning: " not in each)
    assert error.startswith("pyproject.toml:4:1: ")
    assert message in error


@pytest.mark.parametrize("text", ['{"type": "integer",', '{"type": "integr"}'])
def test_an_error_in_a_pinned_file_that_no_job_uses_is_reported(shop, text):
    shop.write("schema/shared/customer_id.json", text)
    shop.write("schema/job.json", closed({}))
    [error] = errors(shop)
    assert error.startswith("schema/shared/customer_id.json:1:")


def test_a_mistyped_term_gets_a_warning(shop):
    pin(shop, custmer_id="shared/customer_id.json", not_used_yet="shared/customer_id.json")
    shop.release(BAD)
    warning = (
        'pyproject.toml:2:1: warning: no job has a field "custmer_id"; did you mean "customer_id"?'
    )
    assert shop.run("check").stderr.splitlines() == [warning]
