"""Finds the losses of an import: what a Pydantic model does that a JSON Schema cannot.

The tables here list what is carried over rather than what is lost, so that a feature of a later
Pydantic is reported instead of silently dropped.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

from pydantic import TypeAdapter, WithJsonSchema

from jobshape_gen.adopt import pydantic_functions as functions
from jobshape_gen.adopt.pydantic_decimals import decimal_limits
from jobshape_gen.adopt.pydantic_functions import BOUNDS, LENGTHS

EMPTY_FACTORIES = (dict, frozenset, list, set, tuple)

# fmt: off
# For each type of core schema, the options that become keywords or are reported separately below.
_HANDLED: dict[str, set[str]] = {
    **{kind: set() for kind in (
        "any", "bool", "chain", "custom-error", "dataclass-args", "date", "decimal",
        "definition-ref", "definitions", "function-after", "function-before", "function-plain",
        "function-wrap", "is-instance", "json-or-python", "lax-or-strict", "literal",
        "missing-sentinel", "model-field", "model-fields", "named-tuple", "named-tuple-field",
        "none", "nullable", "timedelta",
    )},
    **{kind: {*LENGTHS, "variadic_item_index"} for kind in (
        "counter", "deque", "dict", "frozendict", "frozenset", "generator", "list", "ordered-dict",
        "set", "tuple",
    )},
    "bytes": {"min_length"},
    "dataclass": {"post_init", "slots"},
    "dataclass-field": {"init", "init_only", "kw_only"},
    "datetime": {"tz_constraint"},
    "default": {"default", "default_factory", "default_factory_takes_data", "validate_default"},
    "enum": {"members", "missing", "sub_type"},
    "float": {*BOUNDS, "allow_inf_nan"},
    "int": {*BOUNDS},
    "model": {"custom_init", "post_init", "root_model"},
    "str": {*LENGTHS, "coerce_numbers_to_str", "pattern", "regex_engine"},
    "tagged-union": {"discriminator"},
    "time": {"tz_constraint"},
    "typed-dict": {"total"},
    "typed-dict-field": {"required"},
    "union": {"auto_collapse", "mode"},
    "url": {"max_length"},
    "uuid": {"version"},
}
_CHILDREN = {
    "choices", "definitions", "items_schema", "json_schema", "keys_schema", "lax_schema", "schema",
    "steps", "values_schema",
}
_NOT_CONSTRAINTS = {
    *_CHILDREN, "cls", "cls_name", "cls_repr", "collect_init_only", "computed_fields", "config",
    "custom_error_context", "custom_error_message", "custom_error_type", "dataclass_name",
    "expected", "extra_behavior", "extras_keys_schema", "extras_schema", "fail_fast", "fields",
    "from_attributes", "frozen", "function", "generic_origin", "json_schema_input_schema",
    "metadata", "microseconds_precision", "model_name", "name", "python_schema", "ref",
    "revalidate_instances", "schema_ref", "serialization", "serialization_alias",
    "serialization_exclude", "serialization_exclude_if", "strict", "strict_schema", "type",
    "validation_alias",
}
# fmt: on
_LOST_SETTINGS = ("str_strip_whitespace", "str_to_lower", "str_to_upper")
_CLASSES = ("model", "dataclass", "typed-dict")


def find_losses(adapter: TypeAdapter[Any], class_name: str) -> Iterator[str]:
    """Yield a "Class.field: loss" line for each behaviour that the class's schema will lack."""
    return _walk(adapter.core_schema, class_name, by_alias=True)


def _walk(schema: Any, location: str, *, by_alias: bool) -> Iterator[str]:
    schema = _as_named_tuple(schema)
    if schema["type"] in _CLASSES:
        by_alias = schema.get("config", {}).get("validate_by_alias", True)
    location = _class_name(schema) or location
    yield from (f"{location}: {loss}" for loss in _losses(schema))
    if by_alias and isinstance(schema.get("validation_alias"), list):
        yield f"{location}: other names or paths for the field"
    for name, field in _fields(schema).items():
        yield from _walk(field, f"{location}.{name}", by_alias=by_alias)
    for child in _children(schema):
        yield from _walk(child, location, by_alias=by_alias)


def _as_named_tuple(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the call that older versions of Pydantic use for a NamedTuple in the newer form."""
    called = schema["function"] if schema["type"] == "call" else None
    if not (isinstance(called, type) and issubclass(called, tuple)):
        return schema
    fields = [
        {"type": "named-tuple-field", "name": each["name"], "schema": each["schema"]}
        for each in schema["arguments_schema"]["arguments_schema"]
    ]
    return {"type": "named-tuple", "fields": fields}


def _fields(schema: dict[str, Any]) -> dict[str, Any]:
    # A dataclass schema lists only names. Its fields are in the dataclass-args schema inside it.
    fields = {} if schema["type"] == "dataclass" else schema.get("fields", {})
    return fields if isinstance(fields, dict) else {each["name"]: each for each in fields}


def _children(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, value in schema.items():
        # Choices are a dict by tag, or a list whose items may be (schema, label) pairs.
        if key == "choices":
            choices = value.values() if isinstance(value, dict) else value
            yield from (each[0] if isinstance(each, tuple) else each for each in choices)
        elif key in _CHILDREN:
            yield from value if isinstance(value, list) else [value]


def _class_name(schema: dict[str, Any]) -> str | None:
    """Return the name of the class that a core schema validates, looking through validators."""
    while "ref" in schema and "cls" not in schema and isinstance(schema.get("schema"), dict):
        schema = {"ref": None, **schema["schema"]}
    return schema["cls"].__name__ if schema["type"] in _CLASSES and "cls" in schema else None


def _losses(schema: dict[str, Any]) -> Iterator[str]:
    kind = schema["type"]
    if kind not in _HANDLED:
        yield f"the check that it is a valid {kind} value"
    handled = _NOT_CONSTRAINTS | _HANDLED.get(kind, set())
    if kind == "decimal":
        handled |= decimal_limits(schema)[1]
    for option, value in schema.items():
        if option not in handled and value is not None and value is not False:
            yield f"the {option} constraint"
    yield from _function_losses(schema)
    if kind in _CLASSES:
        yield from _class_losses(schema)
    if kind == "datetime" and schema.get("tz_constraint") != "aware":
        yield "times without an offset, which the date-time format refuses"
    if isinstance(pattern := schema.get("pattern"), re.Pattern):
        flags = re.RegexFlag(pattern.flags) & ~re.UNICODE
        yield from (f"the pattern's flag {flag.name}" for flag in flags)
    if kind == "enum" and schema["cls"]._missing_.__func__ is not vars(Enum)["_missing_"].__func__:
        yield f"the {schema['cls'].__name__}._missing_ method"
    if kind == "is-instance":
        name = getattr(schema["cls"], "__name__", schema["cls"])
        yield f"the type {name}, which has no JSON form"
    if "default_factory" in schema and schema["default_factory"] not in EMPTY_FACTORIES:
        yield "a computed default; the field is optional instead"


def _function_losses(schema: dict[str, Any]) -> Iterator[str]:
    if constraints := functions.late_constraints(schema):
        for name, value in constraints.items():
            is_bound = name in BOUNDS and functions.is_number(value) and _is_numeric(schema)
            if not is_bound and name not in LENGTHS:
                yield f"the {name} constraint"
    elif schema["type"].startswith("function-") and not functions.is_harmless(schema):
        yield functions.describe(schema["function"]["function"])
    if callable(schema.get("discriminator")):
        yield functions.describe(schema["discriminator"], "discriminator")
    if not all(map(functions.is_text_step, schema.get("steps", ())[1:])):
        yield "the steps of its pipeline after the first"
    metadata = schema.get("metadata", {})
    for key in ("pydantic_js_functions", "pydantic_js_annotation_functions"):
        for hook in metadata.get(key, ()):
            owner = getattr(hook, "__self__", None)
            if isinstance(owner, WithJsonSchema) or not functions.is_from_pydantic(hook):
                yield "whatever its custom JSON Schema leaves out"


def _is_numeric(schema: dict[str, Any]) -> bool:
    """Return whether a core schema's values are all JSON numbers or null.

    A Decimal is not, because it can be written as a string, on which a bound has no effect.
    """
    if children := list(_children(schema)):
        return all(map(_is_numeric, children))
    return schema["type"] in ("int", "float", "none")


def _class_losses(schema: dict[str, Any]) -> Iterator[str]:
    config = schema.get("config", {})
    yield from (f"the {name} setting" for name in _LOST_SETTINGS if config.get(name))
    if config.get("val_json_bytes", "utf8") != "utf8":
        yield "the val_json_bytes setting"
    if "allow" in (config.get("extra_fields_behavior"), schema.get("extra_behavior")):
        yield 'extra="allow"; remove additionalProperties from the schema to keep it open'
    inner = schema
    while not _fields(inner) and "schema" in inner:
        inner = inner["schema"]
    # With `validate_by_alias=False` the schema has the Python names, and no other name was valid.
    takes_both = config.get("validate_by_name") and config.get("validate_by_alias", True)
    if takes_both and any(
        field.get("validation_alias", name) != name for name, field in _fields(inner).items()
    ):
        yield "fields given by their Python names; only the aliases are accepted"
    if schema.get("custom_init"):
        yield "the __init__ method"
    method = "model_post_init" if schema["type"] == "model" else "__post_init__"
    if schema.get("post_init") and not functions.is_from_pydantic(getattr(schema["cls"], method)):
        yield f"the {method} method"
