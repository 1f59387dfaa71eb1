"""What the JSON and YAML parsers both return, and the limits that both hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from jobshape.model._faults import Path as Steps
from jobshape.model._wire import MAX_DEPTH

from jobshape_gen.diagnostics import Diagnostic, quote

MAX_SCHEMA_BYTES = 5_000_000
TOO_DEEP = (
    f"the nesting is past the limit of {MAX_DEPTH} levels; flatten it (in a schema, with $ref)"
)

Position: TypeAlias = tuple[int, int]


class Parsed(NamedTuple):
    value: Any
    locate: Callable[[Steps], Position]
    faults: list[Diagnostic]


def nearest(positions: dict[Steps, Position], steps: Steps) -> Position:
    while steps and steps not in positions:
        steps = steps[:-1]
    return positions.get(steps, (1, 1))


def duplicate_key(key: str, first: Position) -> str:
    return f"the key {quote(key)} is a duplicate of the one on line {first[0]}; remove one of them"


def scalar_fault(value: Any) -> str | None:
    """Why a value that the parser let through is not JSON."""
    if isinstance(value, float) and not math.isfinite(value):
        return "this is not a finite number; use one that JSON can hold"
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return "this text has a lone surrogate, which is not Unicode; complete or remove it"
    return None
