"""Schemas that were written for other tools are read as their authors meant, or explained."""

import json
import re

import jsonschema_rs
import pytest
from pydantic import ValidationError
from support import compilers
from support.projects import DRAFT_4, DRAFT_7, closed

TEXT = {"type": "string"}
INNER = closed({"host": TEXT}, "host")


def accepts(model, value):
    try:
        model.model_validate(value)
    except ValidationError:
        return False
    return True


def messages(project, schema, name="job.json", exit_code=0):
    project.write(f"schema/{name}", schema)
    result = project.run("generate")
    assert result.exit_code == exit_code, result.output
    return result.output


@pytest.mark.parametrize(
    "wrapper",
    [
        {"documentationUrl": "x", "connectionSpecification": {"$schema": DRAFT_7, **INNER}},
        {"openapi": "3.0.3", "paths": {}, "components": {"schemas": {"A/b c": INNER}}},
        {"asyncapi": "2.6.0", "channels": {"a/b": {"publish": {"message": {"payload": INNER}}}}},
        {"streams": [{"stream": "users", "schema": INNER}]},
        {"type": "SCHEMA", "stream": "users", "schema": INNER},
        {
            "definitions": {
                "Part": closed({}),
                "Job": closed({"host": TEXT, "part": {"$ref": "#/definitions/Part"}}, "host"),
            }
        },
        {"spec": closed({"host": {"$ref": "#/$defs/h"}}, "host", **{"$defs": {"h": TEXT}})},
    ],
)
def test_a_file_that_only_wraps_a_schema_is_refused_with_a_ref_that_works(project, wrapper):
    said = messages(project, wrapper, "spec.json", exit_code=1)
    (project.root / "schema/spec.json").unlink()
    project.write("schema/shared/spec.json", wrapper)
    model = project.model(json.loads(re.search(r"write the job as (\{.*\})", said)[1]))
    assert [accepts(model, each) for each in ({"host": "a"}, {"host": 1}, {})] == [1, 0, 0]


@pytest.mark.parametrize("schema", [{}, {"type": "object", "x-form": INNER}, {"examples": [INNER]}])
def test_a_schema_for_any_object_is_not_taken_for_a_wrapper(project, schema):
    assert accepts(project.model(schema), {"a": 1})


@pytest.mark.parametrize(
    "mark",
    [
        {"format": "password"},
        {"airbyte_secret": True},
        {"x-Sensitive": True},
        {"isSecret": True, "$ref": "#/definitions/text"},
        {"format": "password", "$ref": "#/definitions/text"},
    ],
)
def test_another_tools_mark_for_a_secret_means_write_only(project, mark):
    properties = {"key": {**TEXT, **mark}, "host": {**TEXT, "airbyte_secret": False}}
    model = project.model(closed(properties, definitions={"text": TEXT}, **{"$schema": DRAFT_7}))
    shown = repr(model(key="hunter2", host="example"))
    assert ("hunter2" in shown, "example" in shown) == (False, True)
    assert model.model_json_schema()["properties"]["key"]["writeOnly"] is True


def test_a_ref_to_the_top_of_a_wrapper_is_refused(project):
    project.write("schema/shared/spec.json", {"spec": INNER})
    said = messages(project, {"$ref": "shared/spec.json"}, exit_code=1)
    assert 'write "shared/spec.json#/spec"' in said


def test_a_singer_schema_with_a_nullable_root_and_a_slash_pointer_is_read(project):
    project.write("schema/shared/text.json", TEXT)
    schema = closed({"a": {"$ref": "shared/text.json#/"}}, type=["null", "object"])
    model = project.model(schema)
    assert [accepts(model, each) for each in ({"a": "x"}, {"a": 1}, None)] == [True, False, False]


def test_a_ref_into_openapi_3_0_is_read_by_its_rules(project):
    properties = {
        "note": {"type": "string", "nullable": True},
        "count": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
        "other": {"$ref": "other.json"},
        "kind": {"type": "string", "enum": ["a"], "nullable": True},
    }
    project.write("schema/api/other.json", {"type": "integer", "nullable": True})
    document = {"openapi": "3.0.1", "components": {"schemas": {"Job": closed(properties)}}}
    project.write("schema/api/api.json", document)
    said = project.generate(job={"$ref": "api/api.json#/components/schemas/Job"}).output
    model = project.module("job.models").JobInput
    assert accepts(model, {"note": None, "other": None, "count": 1})
    assert not accepts(model, {"count": 0})
    assert not accepts(model, {"kind": None})
    assert said.count("warning:") == said.count("the enum does not list null") == 1


POSITIVE = closed({"n": {"minimum": 0, "exclusiveMinimum": True}})  # Only draft 4 allows this.
OWN = "https://example.com/meta#"


@pytest.mark.parametrize(
    ("address", "metaschema"),
    [
        ("meta/own.json", {"$schema": DRAFT_4}),
        ("/meta/own.json#", {"$schema": DRAFT_4}),
        (OWN, {"$schema": OWN, "id": OWN, "allOf": [{"$ref": DRAFT_4}]}),
        (OWN, {"$schema": DRAFT_7, "$id": OWN, "allOf": [{"$ref": DRAFT_4}]}),
    ],
)
def test_a_local_metaschema_is_followed_to_its_draft(project, address, metaschema):
    project.write("schema/meta/own.json", metaschema)
    model = project.model({"$schema": address, **POSITIVE})
    assert [accepts(model, {"n": n}) for n in (0, 1)] == [False, True]


def test_the_draft_setting_stands_in_for_an_unknown_metaschema(project):
    schema = {"$schema": OWN, **POSITIVE}
    assert 'draft = "4" in [tool.jobshape]' in messages(project, schema, exit_code=1)
    project.write("pyproject.toml", '[tool.jobshape]\ndraft = "5"')
    assert 'draft = "5" in [tool.jobshape] is not a draft' in messages(project, schema, exit_code=1)
    project.write("pyproject.toml", '[tool.jobshape]\ndraft = "4"')
    assert not accepts(project.model(schema), {"n": 0})


@pytest.mark.parametrize("own_id", [{}, {"$id": "/job/1.0.0"}, {"$id": "https://example.com/job"}])
@pytest.mark.parametrize(
    ("address", "file", "identifier"),
    [
        ("file://shared/j.json", "shared/j.json", {}),
        ("file://j.json", "shared/j.json", {}),
        ("/common/1.0.0", "shared/current.yaml", {"$id": "/common/1.0.0"}),
        ("/common/1.0.0", "shared/common/1.0.0.yaml", {}),
        ("shared/j.json", "shared/j.yml", {}),
    ],
)
def test_an_address_is_resolved_among_the_local_files(project, own_id, address, file, identifier):
    project.write(f"schema/{file}", {**identifier, "$defs": {"text": TEXT}})
    model = project.model(closed({"a": {"$ref": f"{address}#/$defs/text"}}, **own_id))
    assert [accepts(model, {"a": each}) for each in ("x", 1)] == [True, False]


def test_an_address_that_fits_two_files_is_refused(project):
    for folder in "ab":
        project.write(f"schema/{folder}/j.json", TEXT)
    said = messages(project, closed({"a": {"$ref": "file://j.json"}}), exit_code=1)
    assert "could name schema/a/j.json and schema/b/j.json" in said


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ("{type: string, enum: [a, 01234]}", "2:31: warning: .*1234.*put it in quotes"),
        ("{type: string, const: true}", "2:21: warning: .*put it in quotes"),
        ("{type: integer, enum: ['1', 2]}", "2:29: warning: .*remove its quotes"),
        ("{type: string, enum: [a, null]}", '2:31: warning: .*add "null" to the type'),
    ],
)
def test_a_listed_value_that_its_type_rules_out_is_reported(project, schema, expected):
    said = messages(project, f"properties:\n  a: {schema}", "job.yaml")
    assert re.search(expected, said)
    assert said.count("warning:") == 1


@pytest.mark.parametrize(
    ("text", "exit_code", "expected"),
    [
        ("properties: {a: {type:string}}", 0, "put an ordinary space after type:"),
        ("properties: {a: {type:\u00a0string}}", 0, "put an ordinary space after type:"),
        ("type:\u00a0object\nproperties: {}", 1, "replace the no-break space"),
        ("```yaml\ntype: object\n```", 1, "Markdown code fence"),
    ],
)
def test_a_slip_in_typed_or_pasted_yaml_is_named(project, text, exit_code, expected):
    assert expected in messages(project, text, "job.yaml", exit_code)


def notifications(sms, email, keyword="oneOf", **base):
    def branch(properties):
        return {"allOf": [{"$ref": "#/$defs/Base"}, {"properties": properties}]}

    definitions = {
        "Base": {
            "type": "object",
            "properties": {"kind": TEXT, "id": {"type": "integer"}},
            "required": ["kind"],
            keyword: [{"$ref": "#/$defs/Sms"}, {"$ref": "#/$defs/Email"}],
            **base,
        },
        "Sms": branch({"phone": TEXT, **sms}),
        "Email": branch({"to": TEXT, **email}),
    }
    properties = {"any": {"$ref": "#/$defs/Base"}, "sms": {"$ref": "#/$defs/Sms"}}
    return closed(properties, **{"$defs": definitions})


TAGS = {"kind": {"const": "sms"}}, {"kind": {"const": "email"}}


def test_a_discriminator_without_const_tags_is_reported_with_the_remedy(project):
    tag = {"propertyName": "kind", "mapping": {"text": "#/$defs/Sms"}}
    assert '{"kind": {"const": "text"}}' in messages(
        project, notifications({}, {}, discriminator=tag)
    )
    assert "warning" not in messages(project, notifications(*TAGS, discriminator=tag))


@pytest.mark.parametrize(
    ("keyword", "tags"), [("oneOf", TAGS), ("oneOf", ({}, {})), ("anyOf", TAGS)]
)
def test_a_loop_is_exported_as_an_equivalent_that_ajv_can_run(project, keyword, tags):
    schema = notifications(*tags, keyword)
    model = project.model(schema)
    inputs = [
        {place: {**kind, **rest}}
        for place in ("any", "sms")
        for kind in ({}, {"kind": "sms"}, {"kind": "email"}, {"kind": "fax"})
        for rest in ({}, {"phone": 1}, {"to": 1}, {"id": "x"}, {"phone": "1", "to": "a"})
    ]
    expected = list(map(jsonschema_rs.validator_for(schema).is_valid, inputs))
    assert {True, False} == set(expected)
    assert [accepts(model, each) for each in inputs] == expected

    project.write("given.json", [model.model_json_schema(), inputs, expected])
    script = f"""
        const Ajv = require({json.dumps(str(compilers.node_modules() / "ajv/dist/2020"))});
        const [schema, inputs, expected] = require("./given.json");
        const isValid = new Ajv({{strict: false}}).compile(schema);
        require("assert").deepStrictEqual(inputs.map((each) => isValid(each)), expected);"""
    assert compilers.run("node", "-e", script, cwd=project.root) == ""


def test_the_class_of_a_branch_in_a_loop_keeps_the_rules_of_its_base(project):
    model = project.model(notifications(*TAGS))
    sms = type(model.model_validate({"any": {"kind": "sms"}}).any)
    assert [accepts(sms, {"kind": "sms", "id": each}) for each in (1, "x")] == [True, False]


def test_a_loop_that_cannot_be_removed_is_an_error(project):
    schema = notifications(*TAGS, unevaluatedProperties=False)
    assert "applies itself to the same value" in messages(project, schema, exit_code=1)


def test_only_real_typos_get_a_suggestion(project):
    vendor = {
        "groupDescription": "a", "markdownDescription": "a", "patternDescriptor": "a",
        "enumTitles": ["a"], "example": ["a"], "note": "a", "when": {}, "requiredIf": ["a"],
        "defaultValue": 1, "propertyOrder": ["a"], "$const": "a", "multiline": True, "_type": "a",
    }  # fmt: skip
    typos = {
        "requird": ["a"], "tpye": "string", "min_length": 1, "maxLen": 1, "readonly": True,
        "additionalProperty": False, "propertys": {}, "ref": "#", "discription": "a",
    }  # fmt: skip
    said = messages(project, closed({"a": vendor, "b": typos}))
    assert re.findall(r'"(\S+)" is not a keyword', said) == list(typos)


def test_a_placeholder_for_a_preprocessor_is_reported(project):
    assert "any value is valid here" in messages(project, closed({"a": {"$const": "version"}}))


def test_an_open_choice_at_the_root_gets_a_hint_that_works(project):
    branches = [{"properties": {name: TEXT}, "required": [name]} for name in "ab"]
    assert 'the fields ["a", "b"] have the type Any' in messages(project, {"oneOf": branches})
    shut = [{**each, "additionalProperties": False} for each in branches]
    assert "warning" not in messages(project, {"oneOf": shut})
    assert "a: str" in project.read("generated/job/models.py")


def test_an_array_at_the_root_gets_a_hint_to_wrap_it(project):
    assert "wrap the array" in messages(project, {"type": "array", "items": INNER}, exit_code=1)
