"""One observed difference, before those about the same thing are merged into a change."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from jobshape_gen.compare.paths import Path

Affected: TypeAlias = Literal["inputs", "table", "names", "behaviour"]

_MOST_LISTED = 8


@dataclass(frozen=True)
class Note:
    path: Path
    message: str
    affects: tuple[Affected, ...] = ()
    needs_version: bool = False  # Whatever the verdict on inputs.
    # A note on the table joins the others of its path and topic, if there are any.
    topic: Literal["presence", "required", "default", "values", "secrecy"] | None = None


def inputs_if(may_refuse: bool) -> tuple[Affected, ...]:
    return ("inputs",) if may_refuse else ()


def listed(words: Iterable[str], conjunction: str = "or") -> str:
    *most, last = dict.fromkeys(words)
    if len(most) > _MOST_LISTED:
        most, last = most[:_MOST_LISTED], f"{len(most) - _MOST_LISTED + 1} more"
    return f"{', '.join(most)} {conjunction} {last}" if most else last
