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
from ._errors import EXTRA_FORBIDDEN, InputError
from ._properties import attributes_of, declared_properties, set_attributes, set_extras
from ._reader import reader_for
from ._redaction import redact
from ._schema import Rules
from ._subclasses import check_subclass
from ._validation_error import validation_error
from ._wire import to_wire

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass

    # pyright takes a class's defaults from its metaclass, and mypy takes them from its base class.
    # Both are marked, so that every subclass counts as frozen without saying so itself.
    @dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(Field,))
    class _FrozenByDefault(ModelMetaclass): ...

else:
    _FrozenByDefault = type(BaseModel)

# This replaces a slot of Pydantic's that could only hold None, so that no instance has to fill it.
_ALWAYS_NONE = property(lambda self: None, lambda self, value: None)
_EXTRAS_SLOT = vars(BaseModel)["__pydantic_extra__"]
_JSON_TYPES = frozenset({str, int, float, bool, list, dict})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(Field,))
class Model(BaseModel, metaclass=_FrozenByDefault, frozen=True):
    """The base of generated models, which accept exactly what their schema accepts.

    A model is frozen, and dumps the data that it was given. An absent property reads as its
    default, or else as None, but stays absent in a dump.
    """

    model_config = ConfigDict(extra="forbid", protected_namespaces=())

    __schema__: ClassVar[Rules]

    def __init__(self, /, **attributes: Any) -> None:
        """Validate Python values and create the model.

        Args:
            **attributes: The properties, by attribute name. None means that a property is absent,
                unless the schema allows null there.

        Raises:
            ValidationError: The schema rejects the values.
            TypeError: A property was given under both its attribute name and its schema name.
        """
        reader = reader_for(type(self))
        members, may_be_json = reader.members, True
        # Most calls have nothing to rename or leave out.
        for name, value in attributes.items():
            if value is None or name not in members.not_renamed:
                attributes = self._by_wire_name(attributes)
                break
            if type(value) not in _JSON_TYPES:
                may_be_json = False
        built = reader.read(attributes, may_be_json)
        set_attributes(self, built.__dict__)
        if members.extras is not None:
            set_extras(self, built.model_extra)

    def with_defaults(self) -> Self:
        """Write the schema's defaults into a copy of the model, at every depth.

        Returns:
            The copy. A default that would make it invalid or too large is left out.

        Raises:
            ValidationError: The model was changed after validation and is no longer valid.
        """
        wire, errors = to_wire(self)
        return write_defaults(self.model_validate(self if errors else wire), wire)

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        """Validate data against the schema.

        Args:
            obj: A mapping that uses the schema's property names, or a model to validate again.
            **options: Pydantic's options, such as `strict`. They are accepted and have no effect.

        Returns:
            The model for the data, or `obj` itself if it is a valid instance of this class.

        Raises:
            ValidationError: The schema rejects the data, or the data is past a limit.
        """
        return reader_for(cls).read(obj)  # type: ignore[no-any-return]

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        """Parse JSON text and validate it against the schema.

        Args:
            json_data: The JSON text of one object.
            **options: Pydantic's options, such as `strict`. They are accepted and have no effect.

        Returns:
            The model for the data.

        Raises:
            ValidationError: The text is not JSON, the schema rejects it, or it is past a limit.
        """
        return reader_for(cls).read_json(json_data)  # type: ignore[no-any-return]

    @classmethod
    def model_json_schema(
        cls,
        by_alias: bool | None = None,
        ref_template: str = DEFAULT_REF_TEMPLATE,
        *more: Any,
        **options: Any,
    ) -> dict[str, Any]:
        """Return the schema that the model was generated from, in draft 2020-12.

        Args:
            by_alias: This has no effect, since the schema always uses its own property names.
            ref_template: The format of each `$ref`, where `{model}` is the definition's name.
            *more: Pydantic's other positional options, which have no effect.
            **options: Pydantic's other options, such as `mode`, which have no effect.

        Returns:
            A new copy of the schema, with the definitions that it uses under `$defs`.
        """
        return {"title": cls.__name__} | _json_schema.standalone(cls.__schema__, ref_template)

    @classmethod
    def model_construct(cls, _fields_set: set[str] | None = None, **values: Any) -> Self:
        """Create a model from trusted values, without validating or converting them.

        Args:
            _fields_set: This has no effect, since the values given decide what is present.
            **values: The properties, by attribute name or schema name.

        Returns:
            A model in which every property that was not given is absent.
        """
        model = super().model_construct(_fields_set, **values)
        for name, member in declared_properties(cls).by_attribute.items():
            if name not in values and member.wire not in values:
                vars(model).pop(name, None)
        return model

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the model, optionally with some properties changed. New values are not validated.

        Args:
            update: New values, by attribute name or schema name. None makes a property absent,
                unless the schema allows null there.
            deep: Whether to copy nested lists, dicts and models too.

        Returns:
            The copy.

        Raises:
            ValidationError: `update` names an undeclared property, and the schema allows none.
        """
        members = declared_properties(type(self))
        update = {
            members.by_wire[k].attribute if k in members.by_wire else k: v
            for k, v in (update or {}).items()
        }
        if members.extras is None and (unknown := update.keys() - members.by_attribute.keys()):
            raise validation_error(
                type(self),
                [InputError((name,), *EXTRA_FORBIDDEN) for name in sorted(unknown)],
                None,
            )
        copy = super().model_copy(update=update, deep=deep)
        for name, value in update.items():
            if self._means_absent(name, value):
                del vars(copy)[name]
        return copy

    @classmethod
    def _by_wire_name(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        """Key a constructor's arguments by their schema names, and leave out the absent ones."""
        members = declared_properties(cls).by_attribute
        data = {}
        for name, value in attributes.items():
            wire = members[name].wire if name in members else name
            if wire in data:
                raise TypeError(f"{cls.__name__}() got the property {wire!r} twice")
            if value is not None or not cls._means_absent(name, value):
                data[wire] = value
        return data

    @classmethod
    def _means_absent(cls, name: str, value: Any) -> bool:
        member = declared_properties(cls).by_attribute.get(name)
        return value is None and member is not None and not member.nullable

    # If type checkers saw these methods, they would not report misspelled attributes.
    if not TYPE_CHECKING:
        # This is computed from `__dict__`, so that the two always agree on what is present.
        __pydantic_fields_set__ = property(
            lambda self: {*attributes_of(self), *(self.model_extra or ())},
            lambda self, value: None,
        )
        __pydantic_private__ = _ALWAYS_NONE  # `check_subclass` rejects private attributes.

        def __getattr__(self, name):
            member = declared_properties(type(self)).by_attribute.get(name)
            return super().__getattr__(name) if member is None else read_default(member)

        def __setattr__(self, name, value):
            if name.startswith("_"):
                return super().__setattr__(name, value)
            # Pydantic's own error quotes the value, which may be a secret.
            raise validation_error(
                type(self), [InputError((name,), "frozen_instance", "Instance is frozen")], None
            )

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        shown = redact(self)
        yield from attributes_of(shown).items()
        yield from (shown.model_extra or {}).items()

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        check_subclass(cls)
        is_open = cls.model_config.get("extra") == "allow"
        cls.__pydantic_extra__ = _EXTRAS_SLOT if is_open else _ALWAYS_NONE  # type: ignore[assignment]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        if not hasattr(cls, "__schema__"):
            return core.is_instance_schema(cls)

        def read(data: Any) -> Any:
            return reader_for(cls).read(data)

        return core.no_info_plain_validator_function(
            read,
            ref=_json_schema.core_ref_of(cls, cls.__schema__),
            serialization=serializer_for(cls),
        )

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        embedded = _json_schema.embedded(cls.__schema__, cls.__module__, handler)
        return {"title": cls.__name__} | embedded
