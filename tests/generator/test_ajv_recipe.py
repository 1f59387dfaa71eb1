"""The manual's Ajv recipe gives the same verdicts as the models."""

import json

import pytest
from support.ajv import verdicts
from support.projects import closed

UUID = "0b1e6f52-6d0c-4a0e-9a53-7c1d2f8e4b17"
# Each schema has values that it accepts, and values that it refuses.
CASES = [
    ({"multipleOf": 0.01}, [19.99, 0.07, -1.1, 0, 1e21, "text"], [19.995, 1e-7, 0.1 + 0.2]),
    ({"multipleOf": 1e-8}, [3e-8, 12.5], [1.5e-8]),
    ({"multipleOf": 300}, [900, 3e15, 3e30], [100, 300.5, 1e30]),
    ({"type": "string", "format": "phone"}, ["any text"], [1]),
    ({"type": "string", "format": "url"}, ["not checked"], [1]),
    ({"type": "integer", "format": "int32"}, [2**40], [0.5]),
    ({"format": "uuid"}, [UUID.upper()], [f"urn:uuid:{UUID}"]),
    (
        {"format": "date-time"},
        ["2027-01-01t09:30:00z"],
        ["2027-01-01 09:30:00Z", "2027-01-01T09:30:00+0100", "2027-02-30T09:30:00Z"],
    ),
    ({"format": "email"}, ["ada@localhost"], ["ada", "Ada <ada@example.com>"]),
    ({"format": "iri"}, ["https://é.example/é"], ["é"]),
    ({"format": "duration"}, ["PT1H0M5S"], ["PT1H5S"]),
    ({"pattern": r"^a\-\d$"}, ["a-1"], ["a1"]),
    ({"pattern": r"^\p{L}$"}, ["é"], ["p{L}"]),
    ({"required": ["toString"]}, [{"toString": 1}], [{}]),
    ({"properties": {"constructor": {"type": "string"}}}, [{}], [{"constructor": 1}]),
    ({"type": ["string", "integer"], "minimum": 1, "vendor": True}, ["a", 1], [0]),
    ({"prefixItems": [{"type": "string"}]}, [["a", 1]], [[1]]),
    ({"$ref": "shared/price.json"}, [19.99], [-1, 0.001]),
    ({"$ref": "shared/flags.json"}, [{"on": 1}], [{"off": 1}]),
]


@pytest.mark.external
def test_the_recipe_agrees_with_the_models(project):
    project.write("schema/shared/price.json", {"minimum": 0, "multipleOf": 0.01})
    flags = {name: {"$ref": f"#/$defs/{name}"} for name in ("on", "off")}
    definitions = {"on": True, "off": False}
    project.write("schema/shared/flags.json", {"properties": flags, "$defs": definitions})
    project.generate(job=closed({f"f{n}": case[0] for n, case in enumerate(CASES)}))
    expected = {
        json.dumps({f"f{number}": value}): values is valid
        for number, (_, valid, invalid) in enumerate(CASES)
        for values in (valid, invalid)
        for value in values
    }
    accept = project.storage("job").model.__schema__.accept
    assert {text: accept(json.loads(text)) for text in expected} == expected
    found = verdicts(project, {"job": list(expected)})["job"]
    assert dict(zip(expected, found, strict=True)) == expected
