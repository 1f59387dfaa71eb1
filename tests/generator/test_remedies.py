"""A remedy that a message gives works when it is followed."""

import json

import pytest
from support.projects import DRAFT_4, DRAFT_7, closed

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
COMMON = {"properties": {"id": TEXT}, "required": ["id"]}
MAIL = {"properties": {"to": TEXT}, "required": ["to"]}
CALL = {"properties": {"number": NUMBER}, "required": ["number"]}
UNION = {"oneOf": [{"allOf": [COMMON, MAIL]}, {"allOf": [COMMON, CALL]}]}
A_MAIL = {"id": "1", "to": "ada"}
CLOSED_COMMON = closed({"id": TEXT})
DEFINED = {"$defs": {"Text": TEXT}}
TEXT_REF = {"$ref": "#/$defs/Text"}


def one(schema, **root):
    return closed({"a": schema}, **root)


def draft_4(schema):
    return one(schema, **{"$schema": DRAFT_4})


# Each case has a schema, its one message's remedy, the schema after that, and a valid input.
CASES = {
    "open branches": (
        UNION,
        'add "unevaluatedProperties": false to the root',
        UNION | {"unevaluatedProperties": False},
        A_MAIL,
    ),
    "open branches in draft 7": (
        UNION | {"$schema": DRAFT_7},
        'declare them with those types in "properties" beside the oneOf',
        UNION | {"$schema": DRAFT_7, "properties": {"to": TEXT, "number": NUMBER}},
        A_MAIL,
    ),
    "branches that say they are open": (
        UNION | {"additionalProperties": True},
        'declare them with those types in "properties" beside the oneOf',
        UNION | {"additionalProperties": True, "properties": {"to": TEXT, "number": NUMBER}},
        A_MAIL,
    ),
    "closed around allOf": (
        {"allOf": [COMMON, MAIL], "additionalProperties": False},
        'write "unevaluatedProperties": false instead',
        {"allOf": [COMMON, MAIL], "unevaluatedProperties": False},
        A_MAIL,
    ),
    "closed around a reference": (
        {"$ref": "#/$defs/Mail", "additionalProperties": False, "$defs": {"Mail": MAIL}},
        'write "unevaluatedProperties": false instead',
        {"$ref": "#/$defs/Mail", "unevaluatedProperties": False, "$defs": {"Mail": MAIL}},
        {"to": "ada"},
    ),
    "closed around oneOf": (
        closed({"id": TEXT}, oneOf=[MAIL, CALL]),
        'write "unevaluatedProperties": false instead',
        {"properties": {"id": TEXT}, "oneOf": [MAIL, CALL], "unevaluatedProperties": False},
        A_MAIL,
    ),
    "closed around allOf in draft 7": (
        {"$schema": DRAFT_7, "allOf": [MAIL], "additionalProperties": False},
        'list each in the "properties" beside it, as in {"to": {}}',
        closed({"to": {}}, allOf=[MAIL], **{"$schema": DRAFT_7}),
        {"to": "ada"},
    ),
    "a closed parent": (
        one({"allOf": [CLOSED_COMMON, MAIL]}),
        'list each in the "properties" beside it, as in {"to": {}}',
        one({"allOf": [closed({"id": TEXT, "to": {}}), MAIL]}),
        {"a": A_MAIL},
    ),
    "two types for one property": (
        {"allOf": [MAIL, {"properties": {"to": NUMBER}}]},
        "give them a type in common",
        {"allOf": [MAIL, {"properties": {"to": TEXT}}]},
        {"to": "ada"},
    ),
    "a required name that is not declared": (
        closed({}, "a"),
        "declare it",
        closed({"a": TEXT}, "a"),
        {"a": ""},
    ),
    "a value in a branch": (
        one(TEXT | {"oneOf": [{"const": "beta"}, {"const": True}]}),
        "this value is read as a boolean, true, so its type rules it out; put it in quotes",
        one(TEXT | {"oneOf": [{"const": "beta"}, {"const": "true"}]}),
        {"a": "true"},
    ),
    "a list where text is wanted": (
        one(TEXT | {"enum": ["a", ["b"]]}),
        "so its type rules it out; correct it or the type",
        one(TEXT | {"enum": ["a", "b"]}),
        {"a": "b"},
    ),
    "a value in a branch of the enclosing object": (
        one(TEXT, **{"if": {"properties": {"a": {"enum": [1]}}}, "then": {"required": ["a"]}}),
        "put it in quotes",
        one(TEXT, **{"if": {"properties": {"a": {"enum": ["1"]}}}, "then": {"required": ["a"]}}),
        {"a": "1"},
    ),
    "a value in an heir": (
        {"allOf": [MAIL, {"properties": {"to": {"enum": ["a", 1]}}}]},
        "put it in quotes",
        {"allOf": [MAIL, {"properties": {"to": {"enum": ["a", "1"]}}}]},
        {"to": "1"},
    ),
    "an inherited default that does not fit": (
        {"allOf": [{"properties": {"a": NUMBER | {"default": 5}}}], **one({"maximum": 3})},
        "give the property a default of its own there",
        {
            "allOf": [{"properties": {"a": NUMBER | {"default": 5}}}],
            **one({"maximum": 3, "default": 3}),
        },
        {},
    ),
    "a numeric exclusive bound in draft 4": (
        draft_4(NUMBER | {"exclusiveMinimum": 5}),
        'write "minimum": 5, "exclusiveMinimum": true',
        draft_4(NUMBER | {"minimum": 5, "exclusiveMinimum": True}),
        {"a": 6},
    ),
    "an exclusive flag in 2020-12": (
        one(NUMBER | {"maximum": 5, "exclusiveMaximum": True}),
        'write "exclusiveMaximum": 5',
        one(NUMBER | {"maximum": 5, "exclusiveMaximum": 5}),
        {"a": 4},
    ),
    "a misspelled type in a list": (
        one({"type": ["strin", "null"]}),
        '"strin" is not a type; did you mean "string"?',
        one({"type": ["string", "null"]}),
        {"a": None},
    ),
    "an unquoted null in a list of types": (
        one({"type": ["string", None]}),
        'write "null" in quotes',
        one({"type": ["string", "null"]}),
        {"a": None},
    ),
    "required: false": (one(TEXT | {"required": False}), "remove it", one(TEXT), {}),
    "a Python type for a schema": (one("str"), 'write {"type": "string"}', one(TEXT), {"a": ""}),
    "a pointer for a schema": (
        one("#/$defs/Text", **DEFINED),
        'write {"$ref": "#/$defs/Text"}',
        one(TEXT_REF, **DEFINED),
        {"a": ""},
    ),
    "a name for a list of dependencies": (
        one(TEXT, dependencies={"a": "a"}),
        'write ["a"]',
        one(TEXT, dependencies={"a": ["a"]}),
        {"a": ""},
    ),
    "nullable": (
        one(TEXT | {"nullable": True}),
        'remove it, and add "null" to the type',
        one({"type": ["string", "null"]}),
        {"a": None},
    ),
    "a nullable enum": (
        one(TEXT | {"enum": ["x"], "nullable": True}),
        'remove it, and write {"anyOf": [THE REST, {"type": "null"}]}',
        one({"anyOf": [TEXT | {"enum": ["x"]}, {"type": "null"}]}),
        {"a": None},
    ),
    "a nullable reference": (
        one(TEXT_REF | {"nullable": True}, **DEFINED),
        'remove it, and write {"anyOf": [THE REST, {"type": "null"}]}',
        one({"anyOf": [TEXT_REF, {"type": "null"}]}, **DEFINED),
        {"a": None},
    ),
    "a rule beside a reference in draft 7": (
        one(TEXT_REF | {"minLength": 1}, **DEFINED, **{"$schema": DRAFT_7}),
        "put the $ref in an allOf",
        one({"allOf": [TEXT_REF], "minLength": 1}, **DEFINED, **{"$schema": DRAFT_7}),
        {"a": "x"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_following_a_remedy_leaves_a_typed_model_that_takes_the_input(project, case):
    before, remedy, after, data = CASES[case]
    project.write("schema/job.json", before)
    printed = project.run("generate").output.splitlines()
    [message] = [line for line in printed if line.startswith("schema/")]
    assert remedy in message

    assert "schema/" not in project.generate(job=after).output
    model = project.module("job.models").JobInput
    assert json.loads(model.model_validate(data).model_dump_json()) == data
    source = project.read("generated/job/models.py")
    assert "Never" not in source
    assert ": Any" not in source


def test_closed_branches_that_reject_what_they_inherit_are_reported(project):
    branches = [each | {"additionalProperties": False} for each in UNION["oneOf"]]
    output = project.generate(job={"oneOf": branches}).output
    assert 'no valid input can have ["id", "to"] here' in output
    assert output.count('write "unevaluatedProperties": false instead') == 2
    branches = [each | {"unevaluatedProperties": False} for each in UNION["oneOf"]]
    assert "warning" not in project.generate(job={"oneOf": branches}).output
    assert project.module("job.models").JobInput(**A_MAIL).to == "ada"


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [MAIL | {"required": []}, {"properties": {"to": False}}]},
        {"allOf": [MAIL | {"required": []}], "not": {"required": ["to"]}},
        {"oneOf": [closed({"to": TEXT}, "to"), closed({"number": NUMBER}, "number")]},
        one(TEXT | {"$ref": "#/$defs/Mixed"}, **{"$defs": {"Mixed": {"enum": ["a", 1]}}}),
    ],
)
def test_a_deliberate_restriction_is_not_reported(project, schema):
    assert "warning" not in project.generate(job=schema).output
