"""Validates and reads the results of a job that has a result schema."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from itertools import islice
from typing import Any, Generic, TypeVar, cast

from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from ._base import Model
from ._builder import builder_for
from ._corrections import or_uncorrected
from ._error_search import find_errors
from ._errors import EXTRA_FORBIDDEN, InputError, Path, follow
from ._properties import REDACTED, Names, declared_properties, names_within
from ._reader import stored_reader_for
from ._redaction import Redacted, redact
from ._schema import retarget
from ._wire import MAX_DEPTH

T_co = TypeVar("T_co", covariant=True)

RESULT = "result"
"""The one property of a holder. A result may have any type, but a model is always an object."""


class Result(Generic[T_co]):
    """A job's result schema. Generated code declares it, and `job.result` gives it to you.

    Args:
        name: The name of the result's type, such as `TranslateResult`.
        holder: The generated model whose one property, `result`, has that type.
    """

    def __init__(self, name: str, holder: type[Model]):
        self.name = name
        self.holder = holder

    def __repr__(self) -> str:
        return f"Result({self.name!r})"

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        """The result's schema, as one self-contained document in draft 2020-12."""
        return held_schema(self.holder.__schema__.schema.document)

    @property
    def annotation(self) -> Any:
        """The result's Python type."""
        return declared_properties(self.holder).by_wire[RESULT].annotation

    def validate(self, value: object) -> T_co:
        """Validate a result against the schema.

        Args:
            value: The result, as generated models, plain data or a mix of both.

        Returns:
            The typed result, which dumps as exactly the data that was given.

        Raises:
            ValidationError: The schema rejects the value, or the value is past a limit.
        """
        try:
            return cast("T_co", _held(self.holder.model_validate({RESULT: value})))
        except ValidationError as error:
            details = [
                InitErrorDetails(
                    type=PydanticCustomError(each["type"], each["msg"]),  # pyright: ignore[reportArgumentType]
                    loc=each["loc"][1:],
                    input=each["input"],
                )
                for each in error.errors()
            ]
        raise ValidationError.from_exception_data(self.name, details)

    def read(self, stored: Any, *, reveal: bool = False) -> T_co:
        """Turn a stored result into its type. This never raises.

        Args:
            stored: The result as JSON data.
            reveal: Whether to keep the `writeOnly` values, which are otherwise redacted.

        Returns:
            The typed result, without any fields that a newer schema has added. Data that the
            schema rejects otherwise, because it was stored before the job had this schema, is
            returned as plain data.
        """
        held = self.hold_stored(stored) or self.hold_stored(self._without_unknown_fields(stored))
        if held is not None:
            return cast("T_co", _held(held if reveal else redact(held)))
        return cast("T_co", stored if reveal else redact(self._hide_by_name(stored)))

    def hold(self, result: object) -> Model:
        """Put a typed result inside a model, for code that looks for the secrets of a model."""
        return self.holder.model_construct(None, **{RESULT: result})

    def hold_stored(self, stored: Any) -> Model | None:
        """Put a stored result, typed and whole, inside a model. Return None if it does not fit."""
        with suppress(ValidationError):
            return cast("Model", stored_reader_for(self.holder)({RESULT: stored}))  # pyright: ignore[reportArgumentType]
        # An input's secret that was hidden in the result may have broken a pattern or a length.
        with suppress(ValueError):
            if REDACTED in json.dumps(stored):
                return cast("Model", or_uncorrected(builder_for(self.holder), {RESULT: stored}))  # pyright: ignore[reportArgumentType]
        return None

    def _without_unknown_fields(self, stored: Any) -> Any:
        """Return a copy of a stored result without the keys that the schema rejects by name."""
        rules, data = self.holder.__schema__, {RESULT: deepcopy(stored)}
        # Removing one key can reveal which branch of a union the others belong to, so repeat.
        for _ in range(MAX_DEPTH):
            errors = find_errors(rules.schema, rules.pointers, data, limit=None)
            paths = {path for error in errors for path in _unknown_keys(error)}
            if not paths:
                break
            for *parents, key in sorted(paths, key=len, reverse=True):
                follow(data, tuple(parents))[1].pop(key, None)  # Two paths may share an object.
        return data[RESULT]

    def _hide_by_name(self, stored: Any) -> Any:
        """Redact data of an unknown shape, by the names of the schema's secret properties."""
        if stored is not None and declared_properties(self.holder).by_wire[RESULT].secret:
            return Redacted()
        return _hide(stored, names_within(self.holder))  # pyright: ignore[reportArgumentType]


def _unknown_keys(error: InputError) -> list[Path]:
    """Return the path of the key that an error rejects, in the nearest branch if it has several."""
    paths = (error.path + each.path for each in error.options if each.kind == EXTRA_FORBIDDEN[0])
    return [error.path] if error.kind == EXTRA_FORBIDDEN[0] else list(islice(paths, 1))


def _held(holder: Model) -> Any:
    return getattr(holder, RESULT)


def _hide(data: Any, names: Names) -> Any:
    """Redact the value under each key that can be a secret's."""
    if isinstance(data, list):
        return [_hide(item, names) for item in data]
    if not isinstance(data, dict):
        return data
    return {key: Redacted() if names.is_secret(key) else _hide(data[key], names) for key in data}


def held_schema(holder: Mapping[str, Any]) -> dict[str, Any]:
    """Return the result's schema as a document of its own, given its holder's document.

    The holder's one property is a `$ref` to the definition that holds the result's schema.
    """
    own = holder["properties"][RESULT]["$ref"]
    definitions = dict(holder["$defs"])
    body = definitions.pop(own.rpartition("/")[2])
    if isinstance(body, bool):
        body = {} if body else {"not": {}}
    document = {"$schema": holder["$schema"], **body}
    if definitions:
        document["$defs"] = definitions
    return dict(retarget(document, lambda ref: "#" if ref == own else ref))
