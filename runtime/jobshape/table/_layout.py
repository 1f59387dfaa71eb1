"""Describes a table as plain values, and finds the changes that cannot be made in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jobshape.table._column import Column


@dataclass(frozen=True)
class Layout:
    """A job's table, without the `_handle` and `_rest` columns that every such table has."""

    name: str
    columns: tuple[Column, ...]
    indexes: tuple[tuple[str, ...], ...] = ()
    comment: str | None = None


def obstacles(old: Sequence[Column], new: Sequence[Column]) -> Iterator[tuple[str, str]]:
    """Yield each property whose column cannot be changed in place, with the reason.

    A CHECK is never an obstacle: it is no stricter than its schema, which accepts every old input.
    """
    before = {column.property_name: column for column in old}
    after = {column.property_name: column for column in new}
    for name, column in before.items():
        if name not in after:
            yield name, f"the column {column.name} would be dropped"
        elif after[name].name != column.name:
            yield name, f"the column {column.name} would become {after[name].name}"
        elif after[name].kind != column.kind:
            yield (
                name,
                f"the column {column.name} would go from {column.kind} to {after[name].kind}",
            )
    for name, column in after.items():
        if name not in before and column.not_null:
            yield name, f"the column {column.name} would be added as NOT NULL"
