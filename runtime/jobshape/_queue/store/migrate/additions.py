"""Protects the columns and foreign keys that users have added to a job's table during upgrades."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from jobshape._queue.store.db.transaction import Transaction
from jobshape.table import HANDLE


def _ask(transaction: Transaction, query: str, table: sa.Table) -> Sequence[Any]:
    return transaction.execute(sa.text(query), {"table": table.name}).all()


def _table(name: str, *columns: str, is_quoted: bool = False) -> sa.TableClause:
    named = (
        sa.column(sa.quoted_name(each, True), sa.types.NULLTYPE) for each in dict.fromkeys(columns)
    )
    return sa.table(sa.quoted_name(name, not is_quoted), *named)


def _own_columns(transaction: Transaction, table: sa.Table) -> list[str]:
    found = _ask(transaction, transaction.dialect.columns_query, table)
    return [name for [name] in found if name not in table.c]


def held_back(
    transaction: Transaction, old: sa.Table, new: sa.Table, handles: Sequence[str]
) -> dict[str, str]:
    """Return the rows that cannot leave the old table without loss, each with the reason."""
    found = {}

    def note(table: sa.TableClause, condition: sa.ColumnElement[bool], reason: str) -> None:
        query = sa.select(table.c[HANDLE]).where(table.c[HANDLE].in_(handles), condition)
        found.update(dict.fromkeys(transaction.execute(query).scalars(), reason))

    keys = _ask(transaction, transaction.dialect.foreign_keys_query, old)
    for (name, _), rows in groupby(keys, lambda row: (row[0], row[1])):
        pairs = [(row[2], row[3]) for row in rows]
        ours = _table(old.name, HANDLE, *(column for _, column in pairs))
        theirs = _table(name, *(c for c, _ in pairs), is_quoted=True).alias()
        refers = sa.exists().where(*(theirs.c[a] == ours.c[b] for a, b in pairs))
        shown = name.replace('"', "")
        note(ours, refers, f"a foreign key of {shown} refers to its row in {old.name}")
    if own := _own_columns(transaction, old):
        for column in sorted(set(own).difference(_own_columns(transaction, new))):
            ours = _table(old.name, HANDLE, column)
            reason = f"{old.name} has a value in your own column {column}; add that to {new.name}"
            note(ours, ours.c[column].is_not(None), reason)
    return found


def carry_over(
    transaction: Transaction, old: sa.Table, new: sa.Table, handles: Sequence[str]
) -> None:
    """Copy the values of the columns that users have added to both tables."""
    own = _own_columns(transaction, old)
    if shared := own and [name for name in _own_columns(transaction, new) if name in own]:
        source, target = (_table(each.name, HANDLE, *shared) for each in (old, new))
        same_run = target.c[HANDLE] == source.c[HANDLE]
        update = target.update().where(same_run, target.c[HANDLE].in_(handles))
        transaction.execute(update.values({name: source.c[name] for name in shared}))
