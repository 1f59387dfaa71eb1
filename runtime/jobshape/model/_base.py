"""The class that every generated model extends."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.json_schema import DEFAULT_REF_TEMPLATE
from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

from . import _json_schema
from ._defaults import read_default, write_defaults
from ._dump import serializer_for
from ._faults import EXTRA, Fault
from ._members import attributes_of, members_of
from ._redaction import Redacted
from ._refusal import refusal
from ._schema import Rules
from ._verdict import Reader
from ._wire import to_wire


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(Field,))
class Model(BaseModel, frozen=True):
    """Accepts exactly what its schema accepts, and dumps it unchanged."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=())

    __schema__: ClassVar[Rules]
    __reader__: ClassVar[Reader[Any]]

    def __init__(self, /, **attributes: Any) -> None:
        """Takes attribute names and Python values. `None` is absent where null is not allowed."""
        members = members_of(type(self)).by_attribute
        data = {}
        for name, value in attributes.items():
            wire = members[name].wire if name in members else name
            if wire in data:
                raise TypeError(f"{type(self).__name__}() got the property {wire!r} twice")
            if not self._means_absent(name, value):
                data[wire] = value
        self.__setstate__(self.model_validate(data).__getstate__())

    def with_defaults(self) -> Self:
        """A copy with defaults written in, leaving out any that would make it invalid."""
        wire, faults = to_wire(self)
        return write_defaults(self.model_validate(self if faults else wire), wire)

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        """Takes wire names. Pydantic's options, such as `strict`, cannot change the verdict."""
        return cls.__reader__.read(obj)  # type: ignore[no-any-return]

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        return cls.__reader__.read_json(json_data)  # type: ignore[no-any-return]

    @classmethod
    def model_json_schema(
        cls,
        by_alias: bool | None = None,
        ref_template: str = DEFAULT_REF_TEMPLATE,
        *more: Any,
        **options: Any,
    ) -> dict[str, Any]:
        """The source schema, in draft 2020-12. It is the same in every mode."""
        return {"title": cls.__name__} | _json_schema.standalone(cls.__schema__, ref_template)

    @classmethod
    def model_construct(cls, _fields_set: set[str] | None = None, **values: Any) -> Self:
        model = super().model_construct(_fields_set, **values)
        for name, member in members_of(cls).by_attribute.items():
            if name not in values and member.wire not in values:
                vars(model).pop(name, None)
        return model

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        members = members_of(type(self))
        update = {
            members.by_wire[k].attribute if k in members.by_wire else k: v
            for k, v in (update or {}).items()
        }
        if members.extras is None and (unknown := update.keys() - members.by_attribute.keys()):
            raise refusal(type(self), [Fault((name,), *EXTRA) for name in sorted(unknown)], None)
        copy = super().model_copy(update=update, deep=deep)
        for name, value in update.items():
            if self._means_absent(name, value):
                del vars(copy)[name]
        return copy

    @classmethod
    def _means_absent(cls, name: str, value: Any) -> bool:
        member = members_of(cls).by_attribute.get(name)
        return value is None and member is not None and not member.nullable

    # Type checkers would stop reporting misspelled attributes and assignments.
    if not TYPE_CHECKING:
        # Derived, so that nothing can disagree with `__dict__` about what is present.
        __pydantic_fields_set__ = property(
            lambda self: {*attributes_of(self), *(self.__pydantic_extra__ or ())},
            lambda self, value: None,
        )

        def __getattr__(self, name):
            member = members_of(type(self)).by_attribute.get(name)
            return super().__getattr__(name) if member is None else read_default(member)

        def __setattr__(self, name, value):
            if name.startswith("_"):
                return super().__setattr__(name, value)
            # Pydantic's own error quotes the value, which may be a secret.
            raise refusal(
                type(self), [Fault((name,), "frozen_instance", "Instance is frozen")], None
            )

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        members = members_of(type(self))
        for name, value in attributes_of(self).items():
            yield name, Redacted() if members.by_attribute[name].secret else value
        for name, value in (self.model_extra or {}).items():
            yield name, Redacted() if members.secret_extras else value

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        added = cls.__pydantic_decorators__
        if (
            added.field_validators
            or added.model_validators
            or added.field_serializers
            or added.model_serializers
            or added.computed_fields
            or cls.__pydantic_post_init__
            or ("__schema__" not in vars(cls) and cls.model_fields.keys() & cls.__annotations__)
        ):
            raise TypeError(
                f"{cls.__name__} adds fields, validators or hooks, which would be ignored: "
                "put the rule in the schema, or use the generated model as a field of your own"
            )
        cls.__reader__ = Reader(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        if not hasattr(cls, "__schema__"):
            return core.is_instance_schema(cls)
        return core.no_info_plain_validator_function(
            Reader(cls).read,
            ref=_json_schema.core_ref_of(cls, cls.__schema__),
            serialization=serializer_for(cls),
        )

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        embedded = _json_schema.embedded(cls.__schema__, cls.__module__, handler)
        return {"title": cls.__name__} | embedded
