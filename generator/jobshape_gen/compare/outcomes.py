"""What a search for a value can come to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from jobshape.model._schema import MAX_INPUT_BYTES

from jobshape_gen.compare.formulas import Formula
from jobshape_gen.compare.paths import Each, Path


@dataclass(frozen=True)
class Found:
    value: Any
    size: int  # About its length as JSON, known without writing out what it repeats.


@dataclass(frozen=True)
class Impossible:
    """Proved: there is no such value."""


@dataclass(frozen=True)
class Undecided:
    why: str
    path: Path = ()

    def under(self, step: str | int | Each) -> Undecided:
        return Undecided(self.why, (step, *self.path))


Outcome: TypeAlias = Found | Impossible | Undecided

Find: TypeAlias = Callable[[Iterable[Formula]], Outcome]
"""Looks for a value that satisfies them all."""

LARGEST = MAX_INPUT_BYTES
IMPOSSIBLE = Impossible()
TOO_LARGE = Undecided(f"a value that would settle it is larger than {LARGEST:,} bytes")
TOO_LONG = Undecided("there are too many combinations to try")


def first_found(outcomes: Iterable[Outcome]) -> Outcome:
    """Of alternatives, which are impossible only if each one is."""
    result: Outcome = IMPOSSIBLE
    for outcome in outcomes:
        if isinstance(outcome, Found):
            return outcome
        if result is IMPOSSIBLE:
            result = outcome
    return result
