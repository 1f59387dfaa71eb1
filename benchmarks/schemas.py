"""The schemas that the benchmarks generate from."""

import json
from pathlib import Path
from typing import Any

ORDER: dict[str, Any] = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "format": "uuid"},
        "customer": {"type": "string", "minLength": 1, "maxLength": 64},
        "sku": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]{4}$"},
        "quantity": {"type": "integer", "minimum": 1, "maximum": 1000},
        "price": {"type": "number", "exclusiveMinimum": 0},
        "currency": {"enum": ["EUR", "GBP", "USD"]},
        "express": {"type": "boolean", "default": False},
        "placed_at": {"type": "string", "format": "date-time"},
        "note": {"type": ["string", "null"]},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 10},
        "labels": {"type": "object", "additionalProperties": {"type": "string"}},
        "address": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "postcode": {"type": "string"}},
            "required": ["city", "postcode"],
            "additionalProperties": False,
        },
    },
    "required": ["id", "customer", "sku", "quantity", "price", "currency", "placed_at"],
    "additionalProperties": False,
}


def with_fields(count: int) -> dict[str, Any]:
    """The order's kinds of field, over and over."""
    kinds = list(ORDER["properties"].items())
    properties = {f"{kinds[n % 12][0]}_{n}": kinds[n % 12][1] for n in range(count)}
    return {**ORDER, "properties": properties, "required": list(properties)[::2]}


def write_project(root: Path, schemas: dict[str, dict[str, Any]]) -> Path:
    (root / "schema").mkdir(parents=True)
    for name, schema in schemas.items():
        (root / "schema" / f"{name}.json").write_text(json.dumps(schema, indent=2))
    return root
