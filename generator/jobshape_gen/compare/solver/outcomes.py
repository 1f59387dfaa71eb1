"""The possible results of a search for a value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from jobshape.codegen import MAX_INPUT_BYTES

from jobshape_gen.compare.paths import Path, Wildcard
from jobshape_gen.compare.solver.formulas import Formula


@dataclass(frozen=True)
class Found:
    """The search found a value."""

    value: Any
    size: int  # The approximate length of the value as JSON, tracked without serializing it.


@dataclass(frozen=True)
class Impossible:
    """The search proved that no such value exists."""


@dataclass(frozen=True)
class Undecided:
    """The search found neither a value nor a proof, because of `why` at `path`."""

    why: str
    path: Path = ()

    def under(self, step: str | int | Wildcard) -> Undecided:
        """Return this result as seen from the parent value, with `step` in front of the path."""
        return Undecided(self.why, (step, *self.path))


Outcome: TypeAlias = Found | Impossible | Undecided

Find: TypeAlias = Callable[[Iterable[Formula]], Outcome]
"""A function that searches for a value that satisfies all the given formulas."""

MAX_VALUE_BYTES = MAX_INPUT_BYTES
IMPOSSIBLE = Impossible()
TOO_LARGE = Undecided(f"a value that would settle it is larger than {MAX_VALUE_BYTES:,} bytes")
OUT_OF_STEPS = Undecided("there are too many combinations to try")


def first_found(outcomes: Iterable[Outcome]) -> Outcome:
    """Combine the outcomes of alternatives: the first Found, else Undecided, else IMPOSSIBLE."""
    result: Outcome = IMPOSSIBLE
    for outcome in outcomes:
        if isinstance(outcome, Found):
            return outcome
        if result is IMPOSSIBLE:
            result = outcome
    return result
