"""The raw differences between two revisions, which are later merged into changes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from jobshape_gen.compare.paths import Path, format_path

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

Affected: TypeAlias = Literal["inputs", "results", "readers", "table", "names", "behaviour"]

_MAX_LISTED = 8


@dataclass(frozen=True)
class Origin:
    """The place in the new schema's files whose edit caused a difference.

    Attributes:
        definition: The name of the shared definition there, or None in the job's own rules.
        path: The path of the changed value within that definition.
    """

    location: Location
    definition: str | None = None
    path: Path = ()

    @property
    def label(self) -> str:
        """The path within a shared definition, such as `Money.amount`."""
        return format_path((self.definition or "", *self.path))


@dataclass(frozen=True)
class Difference:
    """One difference between two revisions, at one path.

    Attributes:
        needs_version: Whether a new version is needed even if stored inputs stay valid.
        topic: What the difference is about. A difference in the table is merged into the other
            differences with the same path and topic, if there are any.
        widens: Whether the new schema may allow a value that the old type cannot hold.
        keywords: The keywords that can make this difference, which help to find its origin.
        is_declared: Whether this is a declared rename, from which an upgrade is derived.
    """

    path: Path
    message: str
    affects: tuple[Affected, ...] = ()
    needs_version: bool = False
    topic: Literal["presence", "required", "default", "values", "secrecy"] | None = None
    widens: bool = False
    keywords: tuple[str, ...] = ()
    origin: Origin | None = None
    is_declared: bool = False


def inputs_if(may_reject: bool) -> tuple[Affected, ...]:
    """Return the `affects` of a difference, given whether it may reject stored inputs."""
    return ("inputs",) if may_reject else ()


def join_words(words: Iterable[str], conjunction: str = "or") -> str:
    """Join words as "a, b or c", and cut a long list short with a count of the rest."""
    *first, last = dict.fromkeys(words)
    if len(first) > _MAX_LISTED:
        first, last = first[:_MAX_LISTED], f"{len(first) - _MAX_LISTED + 1} more"
    return f"{', '.join(first)} {conjunction} {last}" if first else last
