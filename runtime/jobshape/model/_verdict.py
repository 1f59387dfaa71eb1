"""The one path by which data becomes a model, whichever entry point it came through."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import ValidationError, to_json

from jobshape.model._builder import builder_for
from jobshape.model._faults import Fault, Path, find_faults
from jobshape.model._refusal import refusal
from jobshape.model._spelling import YEAR_LIMIT
from jobshape.model._wire import to_wire, within_limits

if TYPE_CHECKING:
    from jobshape.model._base import Model

M = TypeVar("M", bound="Model")


def reader_for(model: type[M], *, stored: bool = False) -> Callable[[Any], M]:
    """A `stored` input is exempt from the size limit, which may have been lowered since."""
    rules = model.__schema__
    max_bytes = math.inf if stored else rules.schema.max_input_bytes
    build: Callable[[Any], M] | None = None

    def read(data: Any) -> M:
        nonlocal build
        if build is None:  # Not before now: the model may name classes defined after it.
            build = builder_for(model)
        if type(data) is dict:
            try:
                text = to_json(data)
                if within_limits(data, text, max_bytes) and rules.accept(data):
                    return build(data)
                if len(text) > 2 * max_bytes:
                    data = _OVERSIZED
            except ValueError:
                pass  # Not plain JSON; the careful path says why, or converts it.
        elif isinstance(data, model):
            return data
        return _read_carefully(model, data, max_bytes)

    return read


# Stands in for data so far past the limit that converting it first would only waste time.
_OVERSIZED = object()


def _read_carefully(model: type[M], data: Any, max_bytes: float) -> M:
    wire, faults = (None, []) if data is _OVERSIZED else to_wire(data)
    if data is _OVERSIZED or len(to_json(wire)) > max_bytes:
        message = f"Input is past the limit of {max_bytes:,} bytes (the max_input_bytes setting)"
        raise refusal(model, [Fault((), "too_large", message)], None)
    if not isinstance(wire, dict):
        raise refusal(model, faults or [Fault((), "type", "Input should be an object")], wire)

    unconverted = {fault.path for fault in faults}
    faults += (f for f in find_faults(model.__schema__.validators, wire) if f.path not in unconverted)
    if not faults:
        try:
            built: M = builder_for(model)(wire)
            return built
        except ValidationError as error:
            faults = [
                Fault(_without_labels(wire, each["loc"]), YEAR_LIMIT, each["msg"])
                for each in error.errors()
                if each["type"] == YEAR_LIMIT
            ] or [Fault((), "model_type", "Input does not fit the model; run `jobshape generate`")]
    raise refusal(model, dict.fromkeys(faults), wire)


def _without_labels(data: Any, location: Path) -> Path:
    """Pydantic puts the names of union members among a location's keys."""
    path = []
    for step in location:
        if (isinstance(data, dict) and step in data) or (
            isinstance(data, list) and isinstance(step, int)
        ):
            path.append(step)
            data = data[step]  # type: ignore[index]
    return tuple(path)
