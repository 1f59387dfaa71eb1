"""What a Pydantic model checks or does that a JSON Schema cannot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

EMPTY_FACTORIES = (dict, frozenset, list, set, tuple)

_TIMES = ("date", "datetime", "time", "timedelta")
_TEXT_OPTIONS = ("strip_whitespace", "to_lower", "to_upper", "ascii_only")
# By core schema type, the options that have no JSON Schema keyword.
_LOST_OPTIONS = {
    "str": _TEXT_OPTIONS,
    "decimal": ("max_digits", "decimal_places", "ge", "gt", "le", "lt", "multiple_of"),
    "url": ("allowed_schemes",),
    **dict.fromkeys(_TIMES, ("ge", "gt", "le", "lt", "now_op")),
}
# Pydantic's own validators mostly build a type that the schema describes, but these check more.
_CHECKS_MORE = (
    "PathType",
    "Predicate",
    "Not.",
    "ImportString",
    "PaymentCard",
    "_apply_annotations",
)
_NOT_ABOUT_JSON_INPUT = {
    "computed_fields", "default", "expected", "metadata", "python_schema", "serialization",
}  # fmt: skip


def find_losses(model: type[BaseModel]) -> list[str]:
    return list(dict.fromkeys(_walk(model.__pydantic_core_schema__, model.__name__)))


def _walk(schema: Any, place: str) -> Iterator[str]:
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from _walk(each, place)
    if not isinstance(schema, dict):
        return
    if not isinstance(schema.get("type"), str):  # A tagged union's choices.
        yield from _walk(list(schema.values()), place)
        return
    place = _class_name(schema) or place
    yield from (f"{place}: {loss}" for loss in _losses(schema))
    for key, value in schema.items():
        if key == "fields":
            fields = value.items() if isinstance(value, dict) else ((f["name"], f) for f in value)
            for name, field in fields:
                yield from _walk(field, f"{place}.{name}")
        elif key not in _NOT_ABOUT_JSON_INPUT:
            yield from _walk(value, place)


def _class_name(schema: dict[str, Any]) -> str | None:
    """A model's own validators wrap its schema, and carry its reference."""
    while "ref" in schema and "cls" not in schema and isinstance(schema.get("schema"), dict):
        schema = {"ref": None, **schema["schema"]}
    return schema["cls"].__name__ if schema["type"] in ("model", "dataclass") else None


def _losses(schema: dict[str, Any]) -> Iterator[str]:
    kind = schema["type"]
    if kind.startswith("function-"):
        function = schema["function"]["function"]
        function = getattr(function, "func", function)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        is_pydantics = str(getattr(function, "__module__", "")).startswith("pydantic.")
        if not is_pydantics or any(part in name for part in _CHECKS_MORE):
            yield f"the validator {name.rpartition('<locals>.')[2]}"
    for option in _LOST_OPTIONS.get(kind, ()):
        if schema.get(option) is not None and schema[option] is not False:
            yield f"the {option} constraint"
    if kind == "datetime" and schema.get("tz_constraint") != "aware":
        yield "times without an offset, which the date-time format refuses"
    if kind == "is-instance":
        yield f"the type {schema['cls'].__name__}, which has no JSON form"
    if "default_factory" in schema and schema["default_factory"] not in EMPTY_FACTORIES:
        yield "a computed default; the field is optional instead"
    if isinstance(schema.get("validation_alias"), list):
        yield "other names or paths for the field"
    if kind == "model":
        config = schema.get("config", {})
        yield from (f"the str_{o} setting" for o in _TEXT_OPTIONS if config.get(f"str_{o}"))
        if config.get("extra_fields_behavior") == "allow":
            yield 'extra="allow"; remove additionalProperties from the schema to keep it open'
        if config.get("validate_by_name") and any(
            f.alias for f in schema["cls"].model_fields.values()
        ):
            yield "fields given by their Python names; only the aliases are accepted"
        if schema.get("custom_init"):
            yield "the __init__ method"
    post_init = getattr(
        schema.get("cls"), "model_post_init" if kind == "model" else "__post_init__", None
    )
    if schema.get("post_init") and not str(getattr(post_init, "__module__", "")).startswith(
        "pydantic."
    ):
        yield f"the {getattr(post_init, '__name__', 'post-init')} method"
