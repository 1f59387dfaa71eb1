"""Rejects a subclass of a generated model that declares something which would be ignored."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typing_extensions import Format, get_annotations


def check_subclass(model: type[BaseModel]) -> None:
    """Raise TypeError if a class or one of its mixins adds fields, validators or hooks.

    Only the schema decides what a model holds, so none of those would take effect.
    """
    if additions := _additions(model):
        raise TypeError(
            f"{model.__name__} adds fields, validators or hooks, which would be ignored "
            f"({', '.join(additions)}): "
            "put the rule in the schema, or use the generated model as a field of your own"
        )


def _additions(model: type[BaseModel]) -> list[str]:
    decorators = model.__pydantic_decorators__
    found = [
        *decorators.field_validators,
        *decorators.model_validators,
        *decorators.field_serializers,
        *decorators.model_serializers,
        *decorators.computed_fields,
    ]
    if model.model_post_init is not BaseModel.model_post_init:
        found += model.__private_attributes__ or ["model_post_init"]

    with_schemas = [each for each in model.__mro__ if "__schema__" in vars(each)]
    if not with_schemas or with_schemas[0] is model:
        return found
    generated: Any = with_schemas[0]
    annotated = get_annotations(model, format=Format.FORWARDREF)
    found += (
        name
        for name, field in model.model_fields.items()
        if name in annotated
        or name not in generated.model_fields
        or _definition(field) != _definition(generated.model_fields[name])
    )
    found += (f"the schema of {b.__name__}" for b in with_schemas if not issubclass(generated, b))
    if generated.model_config["extra"] == "allow" != model.model_config.get("extra"):
        found.append("the `extra` setting")
    return found


def _definition(field: FieldInfo) -> tuple[Any, ...]:
    return field.annotation, field.alias, field.default, field.default_factory, field.metadata
