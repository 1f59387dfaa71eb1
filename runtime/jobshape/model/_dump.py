"""Serializes a model's present properties under their wire names, wherever it is embedded."""

from __future__ import annotations

from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationUnexpectedValue
from pydantic_core import core_schema as core

from ._properties import attributes_of, declared_properties, types_within


def serializer_for(model: type[BaseModel]) -> core.SerSchema:
    """Return the serializer for a generated model.

    Pydantic's own model serializer will not do: inside a union, it warns when a field is absent.
    """

    def dump(
        value: Any, dump_dict: core.SerializerFunctionWrapHandler, info: core.SerializationInfo[Any]
    ) -> dict[str, Any]:
        if not isinstance(value, model):
            raise PydanticSerializationUnexpectedValue(f"Expected `{model.__name__}`")
        members = declared_properties(model).by_attribute
        dumped = {}
        # `dump_dict` applies the `include` and `exclude` options.
        for name, item in dump_dict(attributes_of(value)).items():
            member = members[name]
            if not (info.exclude_defaults and item == member.default):
                dumped[name if info.by_alias is False else member.wire] = item
        if value.model_extra:
            dumped |= dump_dict(value.model_extra)
        if not info.mode_is_json() and _declares_tuples(model):
            dumped = _with_lists(dumped)
        if info.exclude_none:
            return {key: item for key, item in dumped.items() if item is not None}
        return dumped

    return core.wrap_serializer_function_ser_schema(dump, schema=core.dict_schema(), info_arg=True)


@cache
def _declares_tuples(model: type[BaseModel]) -> bool:
    """Return whether a model's own properties may hold a tuple."""
    return tuple in types_within(*declared_properties(model).annotations())


def _with_lists(value: Any) -> Any:
    """Turn tuples back into the lists that they were built from."""
    if type(value) is dict:
        return {key: _with_lists(item) for key, item in value.items()}
    return list(map(_with_lists, value)) if type(value) in (list, tuple) else value
