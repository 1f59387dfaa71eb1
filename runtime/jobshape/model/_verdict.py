"""The one path by which data becomes a model, whichever entry point it came through."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic_core import SchemaValidator, ValidationError, core_schema, from_json, to_json

from ._builder import builder_for
from ._descent import MAX_FAULTS, faults_in
from ._faults import Fault, Path
from ._members import nests_within
from ._patterns import has_pattern_budget, pattern_budget
from ._refusal import refusal
from ._spelling import YEAR_LIMIT
from ._wire import (
    MAX_DEPTH,
    MAX_DIGITS,
    TOO_DEEP,
    has_few_brackets,
    to_wire,
    too_complex,
    too_large,
    within_limits,
)

if TYPE_CHECKING:
    from ._base import Model

M = TypeVar("M", bound="Model")

_ANY_JSON = SchemaValidator(core_schema.any_schema())
_MOST_GROWTH = 8  # From JSON text to its compact form, in which 1e15 is 1000000000000000.0.


class Reader(Generic[M]):
    """Plain, valid JSON takes a quick path. Anything else is converted, or refused with reasons."""

    def __init__(self, model: type[M], *, stored: bool = False):
        """A `stored` input is exempt from the size limit, which may have been lowered since."""
        self._model = model
        self._is_stored = stored
        self._rules = model.__schema__
        self._max_bytes = math.inf if stored else self._rules.schema.max_input_bytes

    @cached_property
    def _build(self) -> Callable[[Any], M]:
        return builder_for(self._model)  # Late, since the model may name classes defined after it.

    @cached_property
    def _surely_small(self) -> float:
        """Compact JSON of this length that fits the model's types cannot pass any limit."""
        is_shallow = nests_within(self._model, 8)
        return min(self._max_bytes, MAX_DIGITS if is_shallow else 2 * MAX_DEPTH)

    @cached_property
    def _needs_budget(self) -> bool:
        return not self._is_stored and self._rules.schema.needs_pattern_budget

    def _within_budget(self, data: Any, *, is_json: bool) -> M:
        with pattern_budget() as budget:
            try:
                built = self.read_json(data) if is_json else self.read(data)
            except ValidationError:
                if budget.undecided is None:
                    raise
        if budget.undecided is None:
            return built
        # An error that no pattern could change, such as a length, is more use than the limit.
        wire = to_wire(from_json(data) if is_json else data)[0]
        loose = self._rules.without_patterns
        certain = faults_in(loose.schema, loose.pointers, wire)
        raise refusal(self._model, certain or [too_complex(budget.undecided)], wire)

    def read(self, data: Any) -> M:
        if self._needs_budget and not has_pattern_budget():
            return self._within_budget(data, is_json=False)
        if type(data) is not dict:
            built = self._read_carefully(data)  # Even a model, which may have been changed.
            return data if isinstance(data, self._model) else built
        text = b""
        try:
            text = to_json(data)
            small = len(text) <= self._surely_small or within_limits(data, text, self._max_bytes)
            if small:
                built = self._build(data)  # First, since the validator is slow on other objects.
                if self._rules.accept(data):
                    return built
        except ValueError:
            pass
        if len(text) > 2 * self._max_bytes:  # Converting it first would only waste time.
            raise self._too_large()
        return self._read_carefully(data)

    def read_json(self, text: str | bytes | bytearray) -> M:
        if self._needs_budget and not has_pattern_budget():
            return self._within_budget(text, is_json=True)
        try:
            if len(text) * _MOST_GROWTH <= self._max_bytes:
                data = from_json(text, cache_strings="keys")
                small = len(text) <= self._surely_small or has_few_brackets(text)
                if small and self._rules.accept(data):
                    return self._build(data)
        except (TypeError, ValueError):
            pass
        try:
            data = _ANY_JSON.validate_json(text)
        except ValidationError as error:  # Pydantic's error quotes all the text, secrets included.
            fault = Fault((), error.errors()[0]["type"], error.errors()[0]["msg"])
        else:
            return self.read(data)
        raise refusal(
            self._model, [TOO_DEEP if "recursion limit" in fault.message else fault], None
        )

    def _too_large(self) -> ValidationError:
        return refusal(self._model, [too_large(int(self._max_bytes))], None)

    def _read_carefully(self, data: Any) -> M:
        wire, faults = to_wire(data)
        if len(to_json(wire)) > self._max_bytes:
            raise self._too_large()
        if not isinstance(wire, dict):
            faults = faults or [Fault((), "type", "Input should be an object")]
            raise refusal(self._model, faults, wire)

        unconverted = {fault.path for fault in faults}
        faults += (
            f
            for f in faults_in(self._rules.schema, self._rules.pointers, wire)
            if f.path not in unconverted
        )
        if not faults:
            try:
                return self._build(wire)
            except ValidationError as error:
                faults = [
                    Fault(_without_labels(wire, each["loc"]), YEAR_LIMIT, each["msg"])
                    for each in error.errors()
                    if each["type"] == YEAR_LIMIT
                ] or [Fault((), "model_type", "The model is out of date; run `jobshape generate`")]
        raise refusal(self._model, list(dict.fromkeys(faults))[:MAX_FAULTS], wire)


def _without_labels(data: Any, location: Path) -> Path:
    """Pydantic puts the names of union members among a location's keys."""
    path = []
    for step in location:
        if step in data if isinstance(data, dict) else isinstance(step, int):
            path.append(step)
            data = data[step]
    return tuple(path)
