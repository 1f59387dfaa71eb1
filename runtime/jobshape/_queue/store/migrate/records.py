"""Reads and writes the revision that a database records for each version of a job.

A record lists every digest that its revision can read, oldest first. A digest that appears twice in
a row came from another branch, so that revision cannot read those listed before it.

The SQL here treats a record as text, since PostgreSQL's JSON operators reject U+0000.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from hashlib import md5
from itertools import pairwise
from typing import Any

from jobshape._queue.rules.revisions import Revision
from jobshape._queue.store.db import tables
from jobshape.table import Column, Layout
from jobshape.table._expressions import text

_TABLE = tables.input_tables.name
_STORED = "CAST(r.revision AS text)"
_AFTER_DIGESTS, _LAYOUT = '], "schema": ', '"layout": {"name": '
_COMMENT = r', "comment": ("(\\.|[^"\\])*"|null)'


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


def write(revision: Revision, dialect: str) -> str:
    """Return the statement that replaces the record."""
    return _upsert(revision, "excluded.revision", dialect)


def extend(revision: Revision, dialect: str) -> str:
    """Return a statement that records a revision, and keeps whatever digests the record has."""
    *earlier, own = revision.digests
    listed = text(json.dumps(earlier), dialect)
    entry, is_new = """', "' || value || '"'""", f"{_find(_STORED, 'value', dialect)} = 0"
    if dialect == "sqlite":
        missing = f"SELECT group_concat({entry}, '') FROM json_each({listed}) WHERE {is_new}"
    else:
        missing = (
            f"SELECT string_agg({entry}, '' ORDER BY n) FROM json_array_elements_text({listed}) "
            f"WITH ORDINALITY AS d(value, n) WHERE {is_new}"
        )
    added = f"coalesce(({missing}), '') || " + text(f', "{own}"', dialect)
    new = "CAST(excluded.revision AS text)"
    joined = (
        f"{_head(dialect)}\n"
        f"    || CASE WHEN {_latest_is([own], dialect)} THEN '' ELSE {added} END\n"
        f"    || substr({new}, {_find(new, text(_AFTER_DIGESTS, dialect), dialect)})"
    )
    return _upsert(revision, joined if dialect == "sqlite" else f"CAST({joined} AS json)", dialect)


def exists(revision: Revision, condition: str, dialect: str) -> str:
    """Return a condition that is true if the version has a record that meets `condition`."""
    key = f"job = {text(revision.job, dialect)} AND version = {revision.version}"
    return f"EXISTS (SELECT 1 FROM {_TABLE} AS r WHERE {key} AND {condition})"


def has_reached(revision: Revision, dialect: str) -> str:
    """Return a condition for `exists`: the record is at this revision or a later one."""
    own = revision.digests[-1]
    pattern = "%" + f'"{own}"%' * revision.digests.count(own)  # Undoing a change repeats a digest.
    return f"{_head(dialect)} LIKE {text(pattern, dialect)}"


def is_at(start: Revision, known: Iterable[str], dialect: str) -> str:
    """Return a condition for `exists`: the record is at `start`, or as good as that.

    A change that leaves the table alone is recorded by the first process that has it, so databases
    differ in that. Any of the `known` revisions will do, if its table is that of `start`.
    """
    condition = _latest_is(start.digests[-1:], dialect)
    if others := [each for each in dict.fromkeys(known) if each != start.digests[-1]]:
        same_table = _has_layout(start, dialect)
        condition += f"\n    OR ({_latest_is(others, dialect)} AND {same_table})"
    return f"({condition})"


def _has_layout(revision: Revision, dialect: str) -> str:
    """Return a condition that compares the recorded layout with this one, apart from comments."""
    layout = _as_json(revision)["layout"]
    if dialect == "postgresql":
        tail = f"substr({_STORED}, {_find(_STORED, text(_LAYOUT, dialect), dialect)})"
        bare = re.sub(_COMMENT, "", json.dumps({"layout": layout})[1:])
        expected = md5(bare.encode(), usedforsecurity=False).hexdigest()
        return f"md5(regexp_replace({tail}, {text(_COMMENT, dialect)}, '', 'g')) = '{expected}'"
    columns = [{k: v for k, v in each.items() if k != "comment"} for each in layout["columns"]]
    return (
        "(SELECT json_group_array(json_remove(value, '$.comment')) "
        "FROM json_each(r.revision, '$.layout.columns')) "
        f"= json({text(json.dumps(columns), dialect)}) "
        "AND json_extract(r.revision, '$.layout.indexes') "
        f"= json({text(json.dumps(layout['indexes']), dialect)})"
    )


def _find(within: str, wanted: str, dialect: str) -> str:
    return f"{'instr' if dialect == 'sqlite' else 'strpos'}({within}, {wanted})"


def _head(dialect: str) -> str:
    """Return an expression for the record's text, up to the end of its last digest."""
    return f"substr({_STORED}, 1, {_find(_STORED, text(_AFTER_DIGESTS, dialect), dialect)} - 1)"


def _latest_is(digests: Iterable[str], dialect: str) -> str:
    if dialect == "sqlite":
        latest = "json_extract(r.revision, '$.digests[#-1]')"
    else:
        latest = f"""substring({_STORED} FROM '"([^"]*)"{_AFTER_DIGESTS}')"""
    return f"{latest} IN ({', '.join(text(each, dialect) for each in digests)})"


def _as_json(revision: Revision) -> dict[str, Any]:
    stored = asdict(revision)
    stored["layout"]["columns"] = [
        {key: value for key, value in each.items() if value is not None}
        for each in stored["layout"]["columns"]
    ]
    return stored


def _upsert(revision: Revision, if_present: str, dialect: str) -> str:
    job, name = text(revision.job, dialect), text(revision.layout.name, dialect)
    stored = text(json.dumps(_as_json(revision)), dialect)
    return (
        f"INSERT INTO {_TABLE} AS r (job, version, name, revision)\n"
        f"VALUES ({job}, {revision.version}, {name}, {stored})\n"
        f"ON CONFLICT (job, version) DO UPDATE SET revision = {if_present}"
    )
