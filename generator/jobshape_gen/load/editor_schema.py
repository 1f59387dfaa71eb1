"""The metaschema with which an editor completes and checks job files.

`python -m jobshape_gen.load.editor_schema` writes it to the file that the package ships.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from jobshape_gen.load.drafts import DRAFTS, LATEST
from jobshape_gen.load.sources import X_JOB
from jobshape_gen.load.upgrade_keywords import MAX_SHARED_VERSION
from jobshape_gen.source import RENAMED_FROM, SHARED_VERSION
from jobshape_gen.x_patterns import MAX_DIGITS, SIGNS, SYNTAX

SHIPPED = Path(__file__).parents[1] / "metaschema.json"

_SCHEMA = {"$ref": "#/$defs/schema"}
_TEXT = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT, "uniqueItems": True}
_TYPE = {"enum": ["object", "array", "string", "integer", "number", "boolean", "null"]}

# The standard metaschemas apply an extension to subschemas through `$dynamicRef`, which editors
# may ignore. So the standard keywords are listed here, each with the values that any draft allows.
_STANDARD: list[tuple[str, dict[str, Any]]] = [
    ("type", {"anyOf": [_TYPE, {"type": "array", "items": _TYPE}]}),
    ("$anchor $comment $dynamicAnchor $dynamicRef $id $recursiveRef $ref title", _TEXT),
    ("contentEncoding contentMediaType description pattern", _TEXT),
    ("$schema", _TEXT | {"examples": [each.uri for each in DRAFTS]}),
    ("format", _TEXT | {"examples": sorted(LATEST.formats)}),
    ("const default", {}),
    ("enum examples", {"type": "array"}),
    ("deprecated readOnly uniqueItems", {"type": "boolean"}),
    ("maximum minimum", {"type": "number"}),
    ("exclusiveMaximum exclusiveMinimum", {"type": ["number", "boolean"]}),
    ("multipleOf", {"type": "number", "exclusiveMinimum": 0}),
    ("maxContains maxItems maxLength maxProperties", {"type": "integer", "minimum": 0}),
    ("minContains minItems minLength minProperties", {"type": "integer", "minimum": 0}),
    ("required", _NAMES),
    ("dependentRequired", {"type": "object", "additionalProperties": _NAMES}),
    ("dependencies", {"type": "object", "additionalProperties": {"anyOf": [_SCHEMA, _NAMES]}}),
    ("additionalItems additionalProperties contains contentSchema propertyNames", _SCHEMA),
    ("else if not then unevaluatedItems unevaluatedProperties", _SCHEMA),
    ("items", {"anyOf": [_SCHEMA, {"type": "array", "items": _SCHEMA}]}),
    ("allOf anyOf oneOf prefixItems", {"type": "array", "items": _SCHEMA}),
    (
        "$defs definitions dependentSchemas patternProperties properties",
        {"type": "object", "additionalProperties": _SCHEMA},
    ),
]
_LIMITS = {
    "x-digits": {
        "description": "The most digits that a decimal may have, counting its places.",
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_DIGITS,
    },
    "x-places": {
        "description": "The most digits that a decimal may have after the point.",
        "type": "integer",
        "minimum": 0,
        "maximum": MAX_DIGITS,
    },
    "x-sign": {"description": "The sign that a decimal must have.", "enum": list(SIGNS)},
}
_OURS = {
    "writeOnly": {
        "description": "Makes the value a secret, which is stored but never shown.",
        "type": "boolean",
    },
    "x-type": {
        "description": "Makes a string a Decimal, timedelta or time in Python.",
        "enum": list(SYNTAX),
    },
    **_LIMITS,
    RENAMED_FROM: {
        "description": "This property's name in the previous version. Stored inputs are upgraded.",
        "type": "string",
    },
    SHARED_VERSION: {
        "description": "A shared definition's version. Raise it when its values need converting.",
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_SHARED_VERSION,
    },
}


def editor_schema() -> dict[str, Any]:
    """Return the metaschema. It is self-contained, so an editor needs no network to use it."""
    standard = {name: rule for names, rule in _STANDARD for name in names.split()}
    options = X_JOB["properties"]
    result = {"description": options["result"]["description"], **_SCHEMA}
    return {
        "$schema": LATEST.uri,
        "$comment": "Written by `jobshape init`. Run it again after upgrading jobshape.",
        "title": "jobshape schema",
        "allOf": [_SCHEMA],
        "properties": {"x-job": X_JOB | {"properties": options | {"result": result}}},
        "$defs": {
            "schema": {
                "type": ["object", "boolean"],
                "properties": dict(sorted(standard.items())) | _OURS,
                "if": {"anyOf": [{"required": [each]} for each in _LIMITS]},
                "then": {"required": ["x-type"], "properties": {"x-type": {"const": "decimal"}}},
            }
        },
    }


if __name__ == "__main__":
    SHIPPED.write_bytes(json.dumps(editor_schema(), indent=2).encode() + b"\n")
