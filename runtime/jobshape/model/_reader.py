"""Validates data and builds a model from it. Every entry point of a model comes through here."""

from __future__ import annotations

import marshal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from pydantic_core import SchemaValidator, ValidationError, core_schema, from_json, to_json

from ._builder import builder_for
from ._corrections import or_uncorrected, uncorrected
from ._error_search import MAX_ERRORS, find_errors
from ._errors import InputError, Path
from ._patterns import has_pattern_budget, pattern_budget
from ._properties import declared_properties, nests_within
from ._schema import rules_of
from ._spelling import YEAR_LIMIT
from ._validation_error import validation_error
from ._wire import TOO_DEEP, to_wire, too_complex, too_large, within_depth, within_limits

M = TypeVar("M", bound=BaseModel)

_ANY_JSON = SchemaValidator(core_schema.any_schema())
# Compact JSON can be this many times longer than the original: 1e15 becomes 1000000000000000.0.
_MAX_GROWTH = 8
_OUT_OF_DATE = InputError((), "model_type", "The model is out of date; run `jobshape generate`")


class Reader(Generic[M]):
    """Turns data into instances of one model, or raises Pydantic's ValidationError.

    Valid data takes a fast path, after any Python values in it are converted to JSON values.
    Whatever that path rejects is searched for errors.

    A reader reads the model's annotations, so make it on first use: they may name later classes.

    Args:
        model: The generated model class.
        stored: Whether the data comes from the database. Such data is exempt from the limits on
            size and on pattern steps, which may have been higher when it was accepted.
    """

    def __init__(self, model: type[M], *, stored: bool = False):
        self._model, self._is_stored = model, stored
        self.members = declared_properties(model)
        self._rules = rules_of(model)
        self._accept = self._rules.accept
        self._build: Callable[[Any], M] = builder_for(model)
        self._max_bytes = sys.maxsize if stored else self._rules.schema.max_input_bytes
        self._safe_length = self._max_bytes // _MAX_GROWTH  # Such short JSON needs no measuring.
        self._needs_budget = not stored and self._rules.schema.needs_pattern_budget
        # The builder of a shallow model rejects deep data, so its depth needs no other check.
        # A key that a pattern misses can hold anything, though.
        self._is_shallow = nests_within(model, 8) and not self._rules.schema.has_key_patterns

    def _within_budget(self, data: Any, *, is_json: bool) -> M:
        """Read the data under one pattern budget, and reject it if the budget runs out."""
        with pattern_budget() as budget:
            try:
                built = self.read_json(data) if is_json else self.read(data)
                if budget.undecided is None:
                    return built
            except ValidationError:
                if budget.undecided is None:
                    raise
        # An error that no pattern could change, such as a length, is more use than the limit.
        wire = to_wire(from_json(data) if is_json else data, self._model)[0]
        loose = self._rules.without_patterns
        certain = find_errors(loose.schema, loose.pointers, wire)
        raise validation_error(self._model, certain or [too_complex(budget.undecided)], wire)

    def read(self, data: Any, may_be_json: bool = True) -> M:
        """Validate Python data that uses the schema's property names, and return the model.

        A caller that has seen a value of another type than JSON's says so, to spare the check.
        """
        if self._needs_budget and not has_pattern_budget():
            return self._within_budget(data, is_json=False)
        is_dict = type(data) is dict
        is_plain = is_dict and may_be_json
        if is_plain and not self._is_stored:
            # marshal rejects subclasses too. Given a member of a `(str, Enum)`, the validator would
            # check its value and the builder would take its own text, and the two can differ.
            try:
                marshal.dumps(data)
            except ValueError:
                is_plain = False
        # A model is converted and validated again too, because its lists may have been changed.
        wire, errors = (data, ()) if is_plain else to_wire(data, self._model)
        text, built = b"", None
        try:
            # What could not be converted is missing from `wire`, but counts towards the size.
            text = to_json(data if errors and is_dict else wire)
            if not errors and within_limits(wire, text, self._max_bytes, self._is_shallow):
                # Building comes first, because the validator is slow on values that aren't JSON.
                candidate = self._build(wire)
                built = candidate if self._accept(wire) else None
        except ValueError:
            pass
        if built is None:
            if len(text) > 2 * self._max_bytes:  # Converting so much data would only waste time.
                raise self._too_large()
            built = self._read_slowly(data)
        return built if is_dict or not isinstance(data, self._model) else data

    def read_json(self, text: str | bytes | bytearray) -> M:
        """Validate JSON text and return the model."""
        if self._needs_budget and not has_pattern_budget():
            return self._within_budget(text, is_json=True)
        try:
            if (length := len(text)) <= self._max_bytes:
                data = from_json(text, cache_strings="keys")
                # The parser itself rejects an integer that has too many digits.
                if (
                    (length <= self._safe_length or len(to_json(data)) <= self._max_bytes)
                    and (self._is_shallow or within_depth(data, text))
                    and self._accept(data)
                ):
                    return self._build(data)
        except (TypeError, ValueError):
            pass
        try:
            data = _ANY_JSON.validate_json(text)
        except ValidationError as error:  # Pydantic's error quotes all the text, secrets included.
            malformed = InputError((), error.errors()[0]["type"], error.errors()[0]["msg"])
        else:
            return self.read(data)
        raise validation_error(
            self._model, [TOO_DEEP if "recursion limit" in malformed.message else malformed], None
        )

    def _too_large(self) -> ValidationError:
        return validation_error(self._model, [too_large(self._max_bytes)], None)

    def _read_slowly(self, data: Any) -> M:
        """Raise the data's errors, or build valid data that first had to be converted."""
        wire, errors = to_wire(data, self._model)
        if len(to_json(wire)) > self._max_bytes:
            raise self._too_large()
        if not isinstance(wire, dict):
            errors = errors or [InputError((), "type", "Input should be an object")]
            raise validation_error(self._model, errors, wire)

        unconverted = {each.path for each in errors}
        errors += (
            each
            for each in find_errors(self._rules.schema, self._rules.pointers, wire)
            if each.path not in unconverted
        )
        if not errors:
            try:
                return self._build(wire)
            except ValueError as error:
                details = error.errors() if isinstance(error, ValidationError) else ()
                errors = [
                    InputError(_without_labels(wire, each["loc"]), YEAR_LIMIT, each["msg"])
                    for each in details
                    if each["type"] == YEAR_LIMIT
                ] or [_OUT_OF_DATE]
        raise validation_error(self._model, list(dict.fromkeys(errors))[:MAX_ERRORS], wire)


reader_for: Callable[[type[BaseModel]], Reader[Any]] = cache(Reader)
"""Return the shared reader of new inputs for a model."""


@cache
def stored_reader_for(model: type[BaseModel]) -> Callable[[Any], Any]:
    """Return a function that reads stored data, whichever release accepted it."""
    return partial(or_uncorrected, Reader(model, stored=True).read)


def as_stored(model: BaseModel) -> AbstractContextManager[None]:
    """Turn the validator's corrections off in a block, if a stored model does not pass them."""
    return uncorrected(not rules_of(type(model)).accept(to_wire(model)[0]))


def _without_labels(data: Any, location: Path) -> Path:
    """Remove the names of union members, which Pydantic puts among the keys of a location."""
    path = []
    for step in location:
        if step in data if isinstance(data, dict) else isinstance(step, int):
            path.append(step)
            data = data[step]
    return tuple(path)
