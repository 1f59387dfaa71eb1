"""Finds the secrets in a schema and in a redacted input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel

Path: TypeAlias = tuple[str | int, ...]
Schema: TypeAlias = Mapping[str, Any]

REDACTED = "<redacted>"

_ONE = (
    "additionalProperties", "contains", "contentSchema", "else", "if", "items", "not",
    "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("dependentSchemas", "patternProperties")


def referent(root: Schema, ref: str) -> Any:
    """Return the subschema that a `$ref` of a bundled schema names."""
    return root if ref == "#" else root["$defs"][ref.removeprefix("#/$defs/")]


class SecretNames:
    """The names of the properties that a schema marks `writeOnly`.

    A name that is secret anywhere counts as secret everywhere, so that no branch or condition has
    to be evaluated. The only cost is that a field of the same name is hidden too.
    """

    def __init__(self, root: Schema):
        self._root = root
        self._is_all_secret = self._is_marked(root)
        self._names = {
            name
            for schema in self._reachable(root, into_properties=True)
            for name, each in schema.get("properties", {}).items()
            if self._is_marked(each)
        }

    def __contains__(self, name: object) -> bool:
        return self._is_all_secret or name in self._names

    def __bool__(self) -> bool:
        return self._is_all_secret or bool(self._names)

    def _is_marked(self, schema: Any) -> bool:
        return any(each.get("writeOnly") for each in self._reachable(schema, into_properties=False))

    def _reachable(self, start: Any, *, into_properties: bool) -> Iterator[Schema]:
        seen, waiting = set(), [start]
        while waiting:
            if not isinstance(schema := waiting.pop(), Mapping) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield schema
            waiting += (schema.get(keyword) for keyword in _ONE)
            waiting += (each for keyword in _LISTS for each in schema.get(keyword, ()))
            for keyword in (*_MAPS, "properties") if into_properties else _MAPS:
                waiting += schema.get(keyword, {}).values()
            if "$ref" in schema:
                waiting.append(referent(self._root, schema["$ref"]))


def replaced(value: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """Copy a JSON value, passing each part and its path through `change`, outermost first."""
    value = change(path, value)
    if isinstance(value, dict):
        return {key: replaced(each, change, (*path, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [replaced(each, change, (*path, index)) for index, each in enumerate(value)]
    return value


def redacted_paths(model: BaseModel) -> list[Path]:
    """Return the path of each secret in a run's input, as `App.get` returns that input."""
    return list(_redacted(model, model.model_dump(mode="json"), ()))


def _redacted(value: Any, dumped: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, BaseModel):
        declared = {
            name if field.alias is None else field.alias: vars(value).get(name)
            for name, field in type(value).model_fields.items()
        }
        value = declared | (value.model_extra or {})
    if isinstance(dumped, dict | list):
        for step in dumped if isinstance(dumped, dict) else range(len(dumped)):
            yield from _redacted(value[step], dumped[step], (*path, step))
    elif REDACTED in str(dumped) and not isinstance(value, str):  # A user may write that word too.
        yield path
