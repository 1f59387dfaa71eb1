"""Reads and writes the revision that a database records for each version of a job.

A record lists every digest that its revision can read, oldest first. A digest that appears twice in
a row came from another branch, so that revision cannot read those listed before it.

The SQL here treats a record as text, since PostgreSQL's JSON operators reject U+0000.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

from jobshape._queue.rules.revisions import Revision
from jobshape._queue.store.db import tables
from jobshape._queue.store.dialects.base import Dialect
from jobshape.table import Column, Layout

_TABLE = tables.input_tables.name
_STORED = "CAST(r.revision AS text)"
_AFTER_DIGESTS = """'], "schema": '"""  # As a SQL literal.


def read(stored: Mapping[str, Any]) -> Revision:
    layout = stored["layout"]
    columns = tuple(Column(**each) for each in layout["columns"])
    indexes = tuple(map(tuple, layout["indexes"]))
    return Revision(
        stored["job"],
        stored["version"],
        tuple(stored["digests"]),
        stored["schema"],
        stored["targets"],
        Layout(layout["name"], columns, indexes, layout["comment"]),
    )


def with_branch(revision: Revision, digests: Iterable[str]) -> Revision:
    """Add the digests of another branch, whose inputs the revision can read."""
    *earlier, own = revision.digests
    added = [each for each in dict.fromkeys(digests) if each not in revision.digests]
    return replace(revision, digests=(*earlier, *(d for each in added for d in (each, each)), own))


def readable_by(digest: str, recorded: Revision) -> tuple[str, ...]:
    """Return the recorded digests whose inputs the revision with this digest can read in full."""
    if digest != recorded.digests[-1] and (digest, digest) in pairwise(recorded.digests):
        return (digest,)
    return recorded.up_to(digest)


def write(revision: Revision, dialect: Dialect) -> str:
    """Return the statement that replaces the record."""
    return _upsert(revision, "excluded.revision", dialect)


def extend(revision: Revision, dialect: Dialect) -> str:
    """Return a statement that records a revision, and keeps whatever digests the record has."""
    *earlier, own = revision.digests
    find, new = dialect.find_function, "CAST(excluded.revision AS text)"
    missing = dialect.join_texts(
        earlier, """', "' || value || '"'""", f"{find}({_STORED}, value) = 0"
    )
    added = f"coalesce(({missing}), '') || " + dialect.text(f', "{own}"')
    joined = (
        f"{_head(dialect)}\n"
        f"    || CASE WHEN {_latest_is([own], dialect)} THEN '' ELSE {added} END\n"
        f"    || substr({new}, {find}({new}, {_AFTER_DIGESTS}))"
    )
    return _upsert(revision, f"CAST({joined} AS {dialect.json_type})", dialect)


def exists(revision: Revision, condition: str, dialect: Dialect) -> str:
    """Return a condition that is true if the version has a record that meets `condition`."""
    key = f"job = {dialect.text(revision.job)} AND version = {revision.version}"
    return f"EXISTS (SELECT 1 FROM {_TABLE} AS r WHERE {key} AND {condition})"


def has_reached(revision: Revision, dialect: Dialect) -> str:
    """Return a condition for `exists`: the record is at this revision or a later one."""
    own = revision.digests[-1]
    pattern = "%" + f'"{own}"%' * revision.digests.count(own)  # Undoing a change repeats a digest.
    return f"{_head(dialect)} LIKE {dialect.text(pattern)}"


def is_at(start: Revision, known: Iterable[str], dialect: Dialect) -> str:
    """Return a condition for `exists`: the record is at `start`, or as good as that.

    A change that leaves the table alone is recorded by the first process that has it, so databases
    differ in that. Any of the `known` revisions will do, if its table is that of `start`.
    """
    condition = _latest_is(start.digests[-1:], dialect)
    if others := [each for each in dict.fromkeys(known) if each != start.digests[-1]]:
        same_table = dialect.has_layout(_STORED, _as_json(start)["layout"])
        condition += f"\n    OR ({_latest_is(others, dialect)} AND {same_table})"
    return f"({condition})"


def _head(dialect: Dialect) -> str:
    """Return an expression for the record's text, up to the end of its last digest."""
    return f"substr({_STORED}, 1, {dialect.find_function}({_STORED}, {_AFTER_DIGESTS}) - 1)"


def _latest_is(digests: Sequence[str], dialect: Dialect) -> str:
    size = len(digests[0])  # All digests have the same length.
    start = f"{dialect.find_function}({_STORED}, {_AFTER_DIGESTS}) - {size + 1}"
    return f"substr({_STORED}, {start}, {size}) IN ({', '.join(map(dialect.text, digests))})"


def _as_json(revision: Revision) -> dict[str, Any]:
    stored = asdict(revision)
    stored["layout"]["columns"] = [
        {key: value for key, value in each.items() if value is not None}
        for each in stored["layout"]["columns"]
    ]
    return stored


def _upsert(revision: Revision, if_present: str, dialect: Dialect) -> str:
    job, name = dialect.text(revision.job), dialect.text(revision.layout.name)
    stored = dialect.text(json.dumps(_as_json(revision)))
    return (
        f"INSERT INTO {_TABLE} AS r (job, version, name, revision)\n"
        f"VALUES ({job}, {revision.version}, {name}, {stored})\n"
        f"ON CONFLICT (job, version) DO UPDATE SET revision = {if_present}"
    )
