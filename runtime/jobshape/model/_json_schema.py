"""A model's JSON Schema is its source schema, alone or among Pydantic's own definitions."""

from __future__ import annotations

import json
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from pydantic import GetJsonSchemaHandler
from pydantic_core import core_schema as core

from ._schema import Rules, retarget, rewrite


def standalone(rules: Rules, ref_template: str) -> dict[str, Any]:
    def name(ref: str) -> str:
        return ref.rpartition("/")[2] if ref != "#" else "_root"

    def target(ref: str) -> str:
        return ref_template.format(model=name(ref))

    body, definitions = _gather(rules, target)
    if definitions:
        body["$defs"] = {name(ref): each for ref, each in definitions.items()}
    return body


def core_ref_of(model: type, rules: Rules) -> str:
    """A class that is exactly its definition shares its entry, so that neither is renamed."""
    pointer = f"#/$defs/{model.__name__}"
    if rules.pointers == (pointer,) and rules.schema.lookup(pointer).get("type") == "object":
        return _definition_ref(rules, model.__module__, pointer)
    return f"{model.__module__}.{model.__qualname__}:{id(model)}"


def _definition_ref(rules: Rules, module: str, ref: str) -> str:
    return f"{module}.defs.{ref.rpartition('/')[2] if ref != '#' else 'Root'}:{id(rules.schema)}"


def embedded(rules: Rules, module: str, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    core_ref = partial(_definition_ref, rules, module)

    def target(ref: str) -> str:
        return str(handler(core.definition_reference_schema(core_ref(ref)))["$ref"])

    body, definitions = _gather(rules, target)
    registered = [
        core.any_schema(ref=core_ref(ref), metadata={"pydantic_js_updates": _apart(each)})
        for ref, each in definitions.items()
    ]
    handler(core.definitions_schema(core.any_schema(), list(registered)))
    return _apart(body)


def _gather(rules: Rules, target: Callable[[str], str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's own schema, and those that it refers to by their `$ref`."""
    wanted: list[str] = []

    def note(ref: str) -> str:
        wanted.append(ref)
        return target(ref)

    def copy(pointer: str) -> Any:
        found = rules.schema.lookup(pointer)
        if pointer == "#":
            found = {key: value for key, value in found.items() if key not in ("$schema", "$defs")}
        return retarget(deepcopy(found), note)

    parts = [copy(pointer) for pointer in rules.pointers]
    definitions: dict[str, Any] = {}
    for ref in wanted:  # Grows as definitions are copied.
        if ref not in definitions:
            definitions[ref] = copy(ref)
    body = parts[0] if len(parts) == 1 else {"allOf": parts}
    return body | {"type": "object"}, definitions


def _apart(schema: Any) -> dict[str, Any]:
    """Pydantic would merge a `$ref`'s neighbours into its target, and cannot hold a boolean."""
    schema = rewrite(schema, without_quoted_refs)
    return {"allOf": [schema]} if isinstance(schema, bool) or "$ref" in schema else dict(schema)


def without_quoted_refs(schema: dict[str, Any]) -> dict[str, Any]:
    """Pydantic fails on data that has a "$ref" key, which it takes for a broken reference."""
    return {
        keyword: value
        for keyword, value in schema.items()
        if not (keyword in ("const", "default", "enum") or keyword.startswith("x-"))
        or '"$ref":' not in json.dumps(value)
    }
