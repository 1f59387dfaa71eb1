"""Protects the columns and foreign keys that users have added to a job's table during upgrades."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from jobshape._queue.store.db.transaction import Transaction
from jobshape.table import HANDLE

# These queries list the column pairs of each foreign key that refers to a table.
_KEYS = {
    "sqlite": """
        SELECT m.name, k.id, k."from", coalesce(k."to", '_handle')
        FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
        WHERE k."table" = :table COLLATE NOCASE ORDER BY 1, 2""",
    "postgresql": """
        SELECT CAST(CAST(k.conrelid AS regclass) AS text), k.oid, theirs.attname, ours.attname
        FROM pg_constraint AS k CROSS JOIN unnest(k.conkey, k.confkey) AS pair(a, b)
        JOIN pg_attribute AS theirs ON theirs.attrelid = k.conrelid AND theirs.attnum = pair.a
        JOIN pg_attribute AS ours ON ours.attrelid = k.confrelid AND ours.attnum = pair.b
        WHERE k.confrelid = CAST(quote_ident(:table) AS regclass) ORDER BY 1, 2""",
}
# These queries list a table's columns, except generated ones.
_COLUMNS = {
    "sqlite": "SELECT name FROM pragma_table_info(:table)",
    "postgresql": """
        SELECT attname FROM pg_attribute WHERE attrelid = CAST(quote_ident(:table) AS regclass)
        AND attnum > 0 AND NOT attisdropped AND attgenerated = ''""",
}


def _ask(transaction: Transaction, queries: dict[str, str], table: sa.Table) -> Sequence[Any]:
    query = sa.text(queries[transaction.connection.dialect.name])
    return transaction.execute(query, {"table": table.name}).all()


def _table(name: str, *columns: str, is_quoted: bool = False) -> sa.TableClause:
    named = (
        sa.column(sa.quoted_name(each, True), sa.types.NULLTYPE) for each in dict.fromkeys(columns)
    )
    return sa.table(sa.quoted_name(name, not is_quoted), *named)


def _own_columns(transaction: Transaction, table: sa.Table) -> list[str]:
    return [name for [name] in _ask(transaction, _COLUMNS, table) if name not in table.c]


def held_back(
    transaction: Transaction, old: sa.Table, new: sa.Table, handles: Sequence[str]
) -> dict[str, str]:
    """Return the rows that cannot leave the old table without loss, each with the reason."""
    found = {}

    def note(table: sa.TableClause, condition: sa.ColumnElement[bool], reason: str) -> None:
        query = sa.select(table.c[HANDLE]).where(table.c[HANDLE].in_(handles), condition)
        found.update(dict.fromkeys(transaction.execute(query).scalars(), reason))

    for (name, _), rows in groupby(_ask(transaction, _KEYS, old), lambda row: (row[0], row[1])):
        pairs = [(row[2], row[3]) for row in rows]
        ours = _table(old.name, HANDLE, *(column for _, column in pairs))
        theirs = _table(name, *(c for c, _ in pairs), is_quoted=not transaction.is_sqlite).alias()
        refers = sa.exists().where(*(theirs.c[a] == ours.c[b] for a, b in pairs))
        note(ours, refers, f"a foreign key of {name} refers to its row in {old.name}")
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
