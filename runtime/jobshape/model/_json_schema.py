"""Gives a model's source schema as its JSON Schema, alone or inside one that Pydantic writes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from pydantic import GetJsonSchemaHandler
from pydantic_core import core_schema as core

from ._schema import SHARED_NAME, Rules, retarget, rewrite

_JOB_MODULE = re.compile(r"\.[^.]+(\.v[0-9]+)?\.models$")


def standalone(rules: Rules, ref_template: str) -> dict[str, Any]:
    """Return a model's schema as a document of its own, with the definitions that it uses."""

    def name(ref: str) -> str:
        return ref.rpartition("/")[2] if ref != "#" else "_root"

    def target(ref: str) -> str:
        return ref_template.format(model=name(ref))

    body, definitions = _copy_with_definitions(rules, target)
    if definitions:
        body["$defs"] = {name(ref): each for ref, each in definitions.items()}
    return body


def core_ref_of(model: type, rules: Rules) -> str:
    """Return the name by which Pydantic identifies the model among its definitions.

    A model that is exactly one of the schema's definitions shares that definition's name.
    Otherwise Pydantic would see a clash and rename both.
    """
    pointer = f"#/$defs/{model.__name__}"
    if rules.pointers == (pointer,) and rules.schema.lookup(pointer).get("type") == "object":
        return _definition_ref(rules, model.__module__, pointer)
    return f"{model.__module__}.{model.__qualname__}:{id(model)}"


def _definition_ref(rules: Rules, module: str, ref: str) -> str:
    name = ref.rpartition("/")[2] if ref != "#" else "Root"
    # A job's copy of a shared definition is the same definition as that of the shared class.
    if module.endswith(".shared"):
        return f"{module}.defs.{name}:0"
    definition = rules.schema.lookup(ref)
    if isinstance(definition, dict) and SHARED_NAME in definition:
        return f"{_JOB_MODULE.sub('.shared', module)}.defs.{definition[SHARED_NAME]}:0"
    return f"{module}.defs.{name}:{id(rules.schema)}"


def embedded(rules: Rules, module: str, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    """Return a model's schema for use inside Pydantic's, and register the definitions it uses."""
    core_ref = partial(_definition_ref, rules, module)

    def target(ref: str) -> str:
        return str(handler(core.definition_reference_schema(core_ref(ref)))["$ref"])

    body, definitions = _copy_with_definitions(rules, target)
    blanks: list[core.CoreSchema] = [core.any_schema(ref=core_ref(ref)) for ref in definitions]
    handler(core.definitions_schema(core.any_schema(), blanks))
    for ref, each in definitions.items():
        handler.resolve_ref_schema({"$ref": target(ref)}).update(_safe_for_pydantic(each))
    return _safe_for_pydantic(body)


def _copy_with_definitions(
    rules: Rules, target: Callable[[str], str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Copy the model's schema and each definition that it reaches, keyed by the original `$ref`."""
    wanted: list[str] = []

    def note(ref: str) -> str:
        wanted.append(ref)
        return target(ref)

    def copy(pointer: str) -> Any:
        found = rules.schema.lookup(pointer)
        if isinstance(found, dict):
            found = {k: v for k, v in found.items() if k not in ("$schema", "$defs", SHARED_NAME)}
        return retarget(deepcopy(found), note)

    parts = [copy(pointer) for pointer in rules.pointers]
    definitions: dict[str, Any] = {}
    for ref in wanted:  # The list grows as definitions are copied.
        if ref not in definitions:
            definitions[ref] = copy(ref)
    body = parts[0] if len(parts) == 1 else {"allOf": parts}
    return body | {"type": "object"}, definitions


def _safe_for_pydantic(schema: Any) -> dict[str, Any]:
    """Wrap a schema in `allOf` if Pydantic would mishandle it.

    Pydantic merges the keywords beside a `$ref` into its target, and cannot hold a boolean schema.
    """
    schema = rewrite(schema, without_quoted_refs)
    return {"allOf": [schema]} if isinstance(schema, bool) or "$ref" in schema else dict(schema)


def without_quoted_refs(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop keywords whose data has a "$ref" key, which Pydantic takes for a broken reference."""
    return {
        keyword: value
        for keyword, value in schema.items()
        if not (keyword in ("const", "default", "enum") or keyword.startswith("x-"))
        or '"$ref":' not in json.dumps(value)
    }
