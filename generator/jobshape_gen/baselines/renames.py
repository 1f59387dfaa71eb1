"""Writes the renames that a baseline records as JSON, and reads them back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jobshape_gen.description import Path, Rename, Wildcard
from jobshape_gen.load.documents import Location


def content_of_renames(renames: Sequence[Rename]) -> dict[str, Any]:
    """Return the members of a baseline's stamp that record these renames."""
    content = [
        {
            "from": _steps((*each.old_path, each.old)),
            "to": _steps((*each.path, each.new)),
            "at": [each.old_pointer, each.pointer],
        }
        for each in sorted(renames, key=lambda each: (each.pointer, repr(each.path)))
    ]
    return {"renames": content} if content else {}


def read_renames(stamp: dict[str, Any], location: Location) -> tuple[Rename, ...]:
    """Return the renames that a baseline's stamp records."""
    renames = []
    for each in stamp.get("renames", ()):
        (*old_path, old), (*path, new) = each["from"], each["to"]
        was_at, at = map(str, each["at"])
        renames.append(
            Rename(_path(path), str(old), str(new), location, _path(old_path), at, was_at)
        )
    return tuple(renames)


def _steps(path: Path) -> list[Any]:
    """Put each wildcard in a list, since a property can have any text as its name."""
    return [[step.value] if isinstance(step, Wildcard) else step for step in path]


def _path(steps: list[Any]) -> Path:
    return tuple(Wildcard(step[0]) if isinstance(step, list) else step for step in steps)
