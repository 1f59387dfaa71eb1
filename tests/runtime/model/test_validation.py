"""A model accepts what its schema accepts, by every entry point, and says what is wrong."""

import json
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from openapi_spec_validator import validate
from pydantic import BaseModel, ValidationError, field_validator
from support.projects import DRAFT_4, DRAFT_7, DRAFT_2019, closed

from generated.harvest.models import HarvestInput
from generated.ingest.models import Chunking, IngestInput
from generated.translate.models import TranslateInput

TRANSLATE = {"collection": "c", "document_id": "1", "source_locale": "en", "target_locales": ["de"]}
INGEST = {
    "knowledge_base": "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1",
    "source": {"kind": "file", "path": "a.md"},
}


def faults(read, *arguments, **keywords):
    with pytest.raises(ValidationError) as raised:
        read(*arguments, **keywords)
    return {(each["loc"], each["type"]) for each in raised.value.errors()}


def nested(levels):
    return json.loads('{"a":' * (levels - 1) + "{}" + "}" * (levels - 1))


def test_each_fault_is_one_error_with_its_path():
    data = {**TRANSLATE, "target_locales": ["de", 5], "publish": 1, "x": 1, "y": 2}
    del data["collection"]
    expected = {
        (("collection",), "missing"),
        (("target_locales", 1), "type"),
        (("publish",), "type"),
        (("x",), "extra_forbidden"),
        (("y",), "extra_forbidden"),
    }
    assert faults(TranslateInput.model_validate, data) == expected
    assert faults(TranslateInput.model_validate_json, json.dumps(data)) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"kind": "file", "path": 1}, {(("source", "path"), "type")}),
        ({"kind": "inline"}, {(("source", "text"), "missing")}),
        ({"kind": "url", "path": "a"}, {(("source", "kind"), "enum")}),
        ({"path": "a"}, {(("source", "kind"), "missing")}),
        ("a.md", {(("source",), "type")}),
    ],
)
def test_a_union_reports_the_faults_of_the_branch_that_was_meant(source, expected):
    assert faults(IngestInput.model_validate, {**INGEST, "source": source}) == expected


def test_a_wrong_value_is_not_also_called_unevaluated(project):
    declared = {"properties": {"a": {"type": "string"}}}
    model = project.model({"type": "object", "allOf": [declared], "unevaluatedProperties": False})
    assert faults(model.model_validate, {"a": 1}) == {(("a",), "type")}
    assert faults(model.model_validate, {"a": "x", "b": 1}) == {(("b",), "extra_forbidden")}


def test_a_fault_deep_in_a_recursive_union_is_found(project):
    def operator(name):
        return closed(
            {"args": {"type": "array", "items": {"$ref": "#/$defs/e"}}, "op": {"const": name}}, "op"
        )

    expression = {"oneOf": [*map(operator, ["and", "or", "not"]), {"type": "string"}]}
    model = project.model(closed({"e": {"$ref": "#/$defs/e"}}) | {"$defs": {"e": expression}})
    text = '{"e":' + '{"op":"not","args":[' * 30 + "1" + "]}" * 30 + "}"
    assert faults(model.model_validate_json, text) == {(("e", *("args", 0) * 30), "type")}


def test_at_most_a_thousand_faults_are_reported(project):
    texts = {"type": "array", "items": {"enum": [str(n) for n in range(600)]}}
    model = project.model(closed({"a": texts, "b": {"anyOf": [texts, {**texts, "maxItems": 5}]}}))
    for name in "ab":
        assert faults(model.model_validate, {name: [1] * 400_000}) == {
            ((name, n), "enum") for n in range(1000)
        }


def test_faults_of_different_keywords_come_together(project):
    rules = {
        "not": {"required": ["x"]},
        "propertyNames": {"maxLength": 4},
        "unevaluatedProperties": False,
    }
    properties = {"x": {}, "some": {"contains": {"const": 1}}, "one": {"oneOf": [{}, {}]}}
    model = project.model({"type": "object", "properties": properties, **rules})
    assert faults(model.model_validate, {"x": 1, "some": [2], "one": 1, "other": 1}) == {
        ((), "not"),
        (("some",), "contains"),
        (("one",), "oneOf"),
        (("other",), "propertyNames"),
        (("other",), "extra_forbidden"),
    }


def test_a_model_changed_since_validation_is_judged_again():
    job = TranslateInput.model_validate(TRANSLATE)
    assert TranslateInput.model_validate(job) is job
    assert faults(TranslateInput.model_validate, job.model_copy(update={"publish": 1})) == {
        (("publish",), "type")
    }
    assert faults(job.model_copy, update={"publsh": True}) == {(("publsh",), "extra_forbidden")}


def test_an_if_then_rule_holds():
    assert faults(HarvestInput, source="a", mode="incremental") == {(("since",), "missing")}


def test_a_nested_model_gives_its_own_verdict():
    assert faults(Chunking, size=1) == {(("size",), "minimum")}


def test_the_verdict_holds_as_a_field_of_another_model():
    class Batch(BaseModel):
        jobs: list[TranslateInput]

    assert faults(Batch, jobs=[TRANSLATE, {**TRANSLATE, "publish": "yes"}]) == {
        (("jobs", 1, "publish"), "type")
    }


def test_pydantics_options_cannot_change_the_verdict(project):
    model = project.model(closed({"userId": {"type": "integer"}}))
    assert model.model_validate({"userId": 4.0}, strict=True).user_id == 4
    options = {"by_name": True, "extra": "ignore"}
    assert faults(model.model_validate, {"user_id": 4}, **options) == {
        (("user_id",), "extra_forbidden")
    }


def test_fastapi_gives_the_verdict_and_documents_the_constraints():
    api = FastAPI()

    @api.post("/")
    def echo(body: IngestInput) -> IngestInput:
        return body

    client = TestClient(api)
    assert client.post("/", json=INGEST).json() == INGEST
    refused = client.post("/", json={**INGEST, "chunking": {"size": "800"}})
    assert [each["loc"] for each in refused.json()["detail"]] == [["body", "chunking", "size"]]
    for text in ('{"metadata": {"a": NaN}}', '{"metadata": {"a": "\\ud800"}}', '{"\\ud800": 1}'):
        assert (
            client.post("/", content=text, headers={"content-type": "application/json"}).status_code
            == 422
        )
    validate(api.openapi())
    assert (
        api.openapi()["components"]["schemas"]["Chunking"]["properties"]["size"]["maximum"] == 8000
    )


@pytest.mark.parametrize(
    "text", ["NaN", "Infinity", "-Infinity", "1e999", '"\\ud800"', '{"\\udc00": 1}']
)
def test_what_is_not_json_is_refused_even_where_anything_goes(project, text):
    model = project.model({"type": "object"})
    document = f'{{"a": [{text}]}}'
    assert [path for path, _ in faults(model.model_validate, json.loads(document))] == [("a", 0)]
    assert faults(model.model_validate_json, document)


@pytest.mark.parametrize("value", [b"x", {1}, object(), {1: 2}, 10**4300], ids=type)
def test_python_values_with_no_json_form_are_refused(project, value):
    model = project.model({"type": "object"})
    assert [path for path, _ in faults(model.model_validate, {"a": value})] == [("a",)]


@pytest.mark.parametrize("schema", [{"type": "object"}, closed({"a": {"$ref": "#"}})])
def test_an_input_may_be_64_levels_deep_and_no_more(project, schema):
    model = project.model(schema)
    assert json.loads(model.model_validate(nested(64)).with_defaults().model_dump_json()) == nested(
        64
    )
    assert model.model_validate_json(json.dumps(nested(64))) == model.model_validate(nested(64))
    for levels in (65, 500):
        assert faults(model.model_validate, nested(levels)) == {((), "too_deep")}
        assert faults(model.model_validate_json, json.dumps(nested(levels))) == {((), "too_deep")}


@pytest.mark.parametrize(("settings", "limit"), [("", 1024 * 1024), ("max_input_bytes = 100", 100)])
def test_the_size_limit_is_on_compact_json(project, settings, limit):
    project.write("pyproject.toml", f"[tool.jobshape]\n{settings}")
    model = project.model({"type": "object"})
    fits = {"a": "x" * (limit - len('{"a":""}'))}
    assert model.model_validate_json(json.dumps(fits, indent=8)) == model.model_validate(fits)
    for data in ({"a": fits["a"] + "x"}, {"a": fits["a"] * 3}):
        assert faults(model.model_validate, data) == {((), "too_large")}
        with pytest.raises(ValidationError, match=f"limit of {limit:,} bytes"):
            model.model_validate_json(json.dumps(data))


def test_year_zero_is_refused_by_name_of_the_limit(project):
    model = project.model(
        closed({"days": {"type": "array", "items": {"type": ["string", "null"], "format": "date"}}})
    )
    with pytest.raises(
        ValidationError, match=r"days\.1\n  Dates are limited to the years 1 to 9999"
    ):
        model.model_validate({"days": [None, "0000-01-01"]})


@pytest.mark.parametrize(
    ("draft", "value", "valid", "invalid"),
    [
        (DRAFT_4, {"type": "integer"}, 1, 1.0),
        (DRAFT_4, {"minimum": 1, "exclusiveMinimum": True}, 1.5, 1),
        (DRAFT_4, {"type": "string", "const": "a"}, "b", 1),
        (DRAFT_4, {"format": "uuid"}, INGEST["knowledge_base"], "x"),
        (DRAFT_7, {"items": [{"type": "null"}], "additionalItems": False}, [None], [None, 1]),
        (DRAFT_7, {"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, {"b": 1}, {"c": 1}),
        (DRAFT_7, {"$ref": "#/definitions/text", "maxLength": 1}, "ab", 1),
        (DRAFT_7, {"$ref": DRAFT_7}, {"type": "null"}, {"type": "nil"}),
        (DRAFT_2019, {"contains": {}, "unevaluatedItems": {"type": "null"}}, [None], [1]),
        (DRAFT_2019, {"$ref": "#/definitions/strict"}, {"next": {"next": {}}}, {"next": {"x": 1}}),
    ],
)
def test_older_drafts_keep_their_meaning(project, draft, value, valid, invalid):
    definitions = {"text": {"type": "string"}}
    if draft == DRAFT_2019:
        anchored = {"$recursiveAnchor": True}
        definitions["chain"] = {
            "$id": "urn:chain",
            **anchored,
            "properties": {"next": {"$recursiveRef": "#"}},
        }
        definitions["strict"] = {
            "$id": "urn:strict",
            **anchored,
            "$ref": "urn:chain",
            "unevaluatedProperties": False,
        }
    model = project.model(
        {"$schema": draft, **closed({"value": value}), "definitions": definitions}
    )
    assert model.model_validate({"value": valid}).model_dump(mode="json") == {"value": valid}
    assert faults(model.model_validate, {"value": invalid})
    validate(json.loads(project.read("generated/openapi.json")))


def test_a_subclass_may_add_methods_but_no_rules_that_would_be_ignored():
    class Described(TranslateInput):
        @cached_property
        def label(self):
            return self.collection

    job = Described.model_validate(TRANSLATE)
    assert (job.label, job.model_dump(), job.with_defaults().label) == ("c", TRANSLATE, "c")
    with pytest.raises(TypeError, match="put the rule in the schema"):

        class Private(TranslateInput):
            _count: int = 1

    with pytest.raises(TypeError, match="put the rule in the schema"):

        class Checked(TranslateInput):
            check = field_validator("collection")(lambda value: value)

    with pytest.raises(TypeError, match="put the rule in the schema"):

        class Wider(TranslateInput):
            tenant: str


def test_importing_a_model_loads_neither_sqlalchemy_nor_the_generator():
    code = "import sys, generated.ingest.models; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[3], text=True
    ).split()
    assert "jobshape.model" in loaded
    assert not {"sqlalchemy", "jobshape_gen", "jinja2"} & set(loaded)
