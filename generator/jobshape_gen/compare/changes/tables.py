"""Describes how a job's table has changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from jobshape.codegen import DIALECTS, named_checks, obstacles
from jobshape.table import Column, Layout
from jsonschema_rs.canonical.json import to_string

from jobshape_gen.compare.changes.differences import Difference


def table_differences(old: Layout, new: Layout, renames: Mapping[str, str]) -> Iterator[Difference]:
    """Yield the changes to a table's columns, constraints and indexes.

    `renames` has the new name of each renamed top-level property, by its old name.
    """
    for name in renames.values():
        yield Difference((name,), "its column is renamed", ("table",), topic="presence")
    old = _renamed(old, new, renames)
    blocked = dict(obstacles(old.columns, new.columns))
    before = {column.property_name: column for column in old.columns}
    for name, reason in blocked.items():
        yield Difference((name,), reason, ("table",), needs_version=True)
    for column in new.columns:
        name = column.property_name
        if name in blocked:
            continue
        path, start = (name,), f"the column {column.name}"
        if name not in before:
            yield Difference(path, f"{start} is added", ("table",), topic="presence")
            continue
        if column.not_null != before[name].not_null:
            message = f"{start} is {'now' if column.not_null else 'no longer'} NOT NULL"
            yield Difference(path, message, ("table",), topic="required")
        if to_string(column.default) != to_string(before[name].default):
            yield Difference(path, f"{start} has another DEFAULT", ("table",), topic="default")
        if _checks(column) != _checks(before[name]):
            yield Difference(path, f"{start} has other CHECKs", ("table",), topic="values")

    for verb, these, others in (("adds", new, old), ("drops", old, new)):
        for index in these.indexes:
            if index not in others.indexes:
                yield Difference(
                    ("x-job", "index"), f"{verb} the index on {', '.join(index)}", ("table",)
                )


def _renamed(old: Layout, new: Layout, renames: Mapping[str, str]) -> Layout:
    """Return the old table with the column names that its renamed properties have now."""
    after = {column.property_name: column for column in new.columns}
    columns = {}
    for column in old.columns:
        now = after.get(renames[column.property_name]) if column.property_name in renames else None
        columns[column.name] = replace(column, name=now.name, wire=now.wire) if now else column
    indexes = tuple(tuple(columns[name].name for name in index) for index in old.indexes)
    return replace(old, columns=tuple(columns.values()), indexes=indexes)


def _checks(column: Column) -> list[dict[str, str]]:
    return [named_checks(column, dialect) for dialect in DIALECTS]
