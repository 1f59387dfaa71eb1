"""The schemas that the benchmarks generate from."""

import json
from pathlib import Path
from typing import Any

from jobshape_gen.output import apply_changes, find_changes
from jobshape_gen.project import load_project, render
from jobshape_gen.settings import Settings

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
    (root / "schema").mkdir(parents=True, exist_ok=True)
    for name, schema in schemas.items():
        (root / "schema" / f"{name}.json").write_text(json.dumps(schema, indent=2))
    return root


# Ten fields, for the queues.
SHORT_ORDER = {**ORDER, "properties": dict(list(ORDER["properties"].items())[:10])}


def order(number: int) -> dict[str, Any]:
    return {
        "id": f"6f1c2a9e-3b7d-4c58-9a10-{number:012x}",
        "customer": f"customer {number}",
        "sku": "ABC-1234",
        "quantity": 1 + number % 1000,
        "price": 19.95,
        "currency": "EUR",
        "express": True,
        "placed_at": "2027-03-01T09:30:00Z",
        "note": "Leave it at the door.",
        "tags": ["gift", "fragile"],
    }


def generate(root: Path, **schemas: dict[str, Any]) -> Path:
    """Returns the folder of the generated package."""
    settings = Settings(write_project(root, schemas))
    apply_changes(find_changes(settings, render(load_project(settings))))
    return root / settings.out
