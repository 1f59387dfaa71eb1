"""Finds the parameters that Celery's serializer gave Python types, and that a job gives JSON's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from jobshape.codegen import rewrite

_TYPED = {"$ref", "allOf", "anyOf", "const", "enum", "oneOf", "type"}
_KEPT_BY_JSON = "a datetime, date, time, Decimal, UUID or bytes"


def lost_types(task: Any, schema: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each parameter whose value may reach the task as another type, with what changes."""
    is_json = task.serializer == "json"
    kept = _KEPT_BY_JSON if is_json else f"a Python object that {task.serializer} kept"
    for name, root in schema.get("properties", {}).items():
        parts = list(_parts(root, schema.get("$defs", {}), set()))
        if any(map(_is_open, parts)):
            yield name, f"{kept} in an untyped value is now text or refused; give it a type"
        if any(each.get("format") == "binary" for each in parts):
            yield name, "bytes are now text; encode them, for example as base64"
        if not is_json and any(map(_needs_class, parts)):
            yield (
                name,
                f"a class that {task.serializer} kept is now a dict, a list or a plain value",
            )


def _parts(schema: Any, definitions: Mapping[str, Any], seen: set[str]) -> Iterator[dict[str, Any]]:
    """Yield a schema's subschemas, including those of the definitions that it refers to."""
    found: list[dict[str, Any]] = []

    def note(each: dict[str, Any]) -> dict[str, Any]:
        found.append(each)
        return each

    rewrite(schema, note)
    for each in found:
        yield each
        name = each.get("$ref", "").rpartition("/")[2]
        if name in definitions and name not in seen:
            seen.add(name)
            yield from _parts(definitions[name], definitions, seen)


def _is_open(schema: Mapping[str, Any]) -> bool:
    """Return whether a schema, or the members of its object, may be of any type."""
    is_map = schema.get("type") == "object" and schema.get("additionalProperties", True) is True
    return is_map or not schema.keys() & _TYPED


def _needs_class(schema: Mapping[str, Any]) -> bool:
    return bool(schema.keys() & {"$ref", "prefixItems", "uniqueItems"})
