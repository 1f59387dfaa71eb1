"""The result type, limits and messages that the JSON and YAML parsers share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from jobshape.codegen import MAX_DEPTH
from jobshape.codegen import Path as Steps

from jobshape_gen.diagnostics import Diagnostic, quote

MAX_SCHEMA_BYTES = 5_000_000
TOO_DEEP = (
    f"the nesting is past the limit of {MAX_DEPTH} levels; flatten it (in a schema, with $ref)"
)

Position: TypeAlias = tuple[int, int]


class Parsed(NamedTuple):
    """A parsed value, a function that gives the line and column of a path, and non-fatal errors."""

    value: Any
    locate: Callable[[Steps], Position]
    errors: list[Diagnostic]


def nearest_position(positions: dict[Steps, Position], steps: Steps) -> Position:
    """Return the position of a path, or of its nearest ancestor whose position is known."""
    while steps and steps not in positions:
        steps = steps[:-1]
    return positions.get(steps, (1, 1))


def duplicate_key(key: str, first: Position) -> str:
    return f"the key {quote(key)} is a duplicate of the one on line {first[0]}; remove one of them"


def scalar_error(value: Any) -> str | None:
    """Return an error message if a parsed scalar cannot be represented in JSON."""
    if isinstance(value, float) and not math.isfinite(value):
        return "this is not a finite number; use one that JSON can hold"
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return "this text has a lone surrogate, which is not Unicode; complete or remove it"
    return None
