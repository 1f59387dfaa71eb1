"""The statements that take a table from one layout to the next, keeping every row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jobshape.table._column import HANDLE, REST, Column
from jobshape.table._definition import fit_identifier, named_checks
from jobshape.table._expressions import CHECK_LABELS, literal, text
from jobshape.table._layout import Layout
from jobshape.table._statements import (
    all_columns,
    check_clause,
    column_clause,
    comments_of,
    index_statements,
    table_statement,
)

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|(?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]|\w+|\s+|.""", re.DOTALL
)


class SqliteTable(NamedTuple):
    """A table as SQLite has it, including whatever the user has added to it."""

    sql: str
    columns: Sequence[str]  # Generated columns are left out.
    dependents: Mapping[str, str]  # The SQL of each index and trigger, by name.


def alter_statements(
    old: Layout,
    new: Layout,
    dialect: str,
    found: SqliteTable | None = None,
    *,
    restate: bool = False,
) -> list[str]:
    """Return the statements that change a table from `old` to `new`.

    The layouts must have no `obstacles`. A change to comments alone gives no statements. `found` is
    the table as SQLite has it, so that a rebuild can keep the user's additions. `restate` sets
    every default, check and index, for a table in which they may differ from those of `old`.
    """
    if not restate and repr(old) == repr(new):  # As values, a default of True would equal 1.
        return []
    before, after = index_statements(old), index_statements(new)
    statements = [f'DROP INDEX IF EXISTS "{name}"' for name in before if name not in after]
    if actions := list(_actions(old, new, dialect, restate=restate)):
        if dialect == "sqlite":
            statements += _rebuild(old, new, found, before.keys() - after.keys(), restate=restate)
        else:
            statements.append(f'ALTER TABLE "{new.name}"\n    ' + ",\n    ".join(actions))
    statements += (
        sql.replace("CREATE INDEX", "CREATE INDEX IF NOT EXISTS", 1)
        for name, sql in after.items()
        if restate or name not in before
    )
    if statements:
        old_comments, new_comments = comments_of(old, dialect), comments_of(new, dialect)
        statements += (
            f"COMMENT ON {subject} IS {new_comments.get(subject, 'NULL')}"
            for subject in old_comments | new_comments
            if old_comments.get(subject) != new_comments.get(subject)
        )
    return statements


def _actions(old: Layout, new: Layout, dialect: str, *, restate: bool) -> Iterator[str]:
    """Yield the changes to columns and checks, as clauses of PostgreSQL's ALTER TABLE."""
    existing = {column.name: column for column in old.columns}
    for column in new.columns:
        old_column, checks = existing.get(column.name), named_checks(column, dialect)
        old_checks = named_checks(old_column, dialect) if old_column else {}
        if old_column is None:
            yield f"ADD COLUMN {column_clause(column, dialect)}"
        else:
            alter = f'ALTER COLUMN "{column.name}"'
            if restate or old_column.not_null != column.not_null:
                yield f"{alter} {'SET' if column.not_null else 'DROP'} NOT NULL"
            previous, default = (
                None if each.default is None else literal(each, each.default, dialect)
                for each in (old_column, column)
            )
            if restate or previous != default:
                yield f"{alter} SET DEFAULT {default}" if default else f"{alter} DROP DEFAULT"
        for name in _check_names(column) if restate else old_checks | checks:
            if restate or old_checks.get(name) != checks.get(name):
                if old_column:
                    yield f'DROP CONSTRAINT IF EXISTS "{name}"'
                if name in checks:
                    yield f"ADD {check_clause(name, checks[name])}"


def _check_names(column: Column) -> list[str]:
    """List every name that a check of this column may have, in any revision."""
    return [fit_identifier(column.name, f"_{label}") for label in CHECK_LABELS]


def _rebuild(
    old: Layout, new: Layout, found: SqliteTable | None, dropped: set[str], *, restate: bool
) -> list[str]:
    """Return statements that copy, drop and create a table, since SQLite cannot alter a check.

    Nothing is renamed, since that would rewrite or break the views and keys that name the table.
    """
    created = table_statement(old, "sqlite")
    kept = {k: v for k, v in index_statements(old).items() if k not in dropped}
    guard = _guard_statements(old, found, list(found.dependents if found else kept))
    found = found or SqliteTable(created, [each.name for each in all_columns(old)], kept)

    ours = _parts(table_statement(new, "sqlite"))
    replaced = set(_parts(created))
    if restate:
        replaced |= {("constraint", name.lower()) for c in old.columns for name in _check_names(c)}
    stale = replaced - ours.keys()
    present = {key: part for key, part in _parts(found.sql).items() if key not in stale}
    parts = ours | present
    for key in ours.keys() - {("column", HANDLE), ("column", REST), ("primary key", "")}:
        parts[key] = ours[key] + _references(present.get(key, ""))
    ordered = [parts[key] for key in sorted(parts, key=lambda key: key[0] != "column")]

    name, copy = f'"{new.name}"', "jobshape_rebuilding"
    columns = ", ".join('"' + each.replace('"', '""') + '"' for each in found.columns)
    return [
        *guard,
        f"CREATE TABLE {copy} AS SELECT {columns} FROM {name} ORDER BY rowid",
        f"DROP TABLE {name}",
        f"CREATE TABLE {name} (\n    " + ",\n    ".join(ordered) + "\n)",
        f"INSERT INTO {name} ({columns}) SELECT * FROM {copy}",
        f"DROP TABLE {copy}",
        *(sql for each, sql in found.dependents.items() if each not in dropped),
    ]


def _guard_statements(
    old: Layout, found: SqliteTable | None, dependents: Sequence[str]
) -> list[str]:
    """Return statements that fail if rebuilding the table would lose anything.

    Printed SQL may run with foreign keys on, where its DROP would cascade. It also fails if the
    table has a column that it did not expect, or an index or trigger besides `dependents`.
    """
    name = text(old.name, "sqlite")
    same = f"{name} COLLATE NOCASE"
    why = f"{old.name} has columns, indexes, triggers or keys of your own: run jobshape migrate"
    referring = "pragma_foreign_keys AS p, sqlite_master AS m, pragma_foreign_key_list(m.name) AS k"
    counts = [f'SELECT count(*) FROM {referring} WHERE p.foreign_keys AND k."table" = {same}']
    known = ", ".join(text(each, "sqlite") for each in dependents)
    others = f"type <> 'table' AND sql IS NOT NULL AND name NOT IN ({known})"
    counts.append(f"SELECT count(*) FROM sqlite_master WHERE tbl_name = {same} AND {others}")
    if found:
        counts.append(f"SELECT count(*) <> {len(found.columns)} FROM pragma_table_info({name})")
    else:
        counts += [
            f"SELECT count(*) <> {len(old.columns) + 2} FROM pragma_table_xinfo({name})",
            f"SELECT count(*) FROM pragma_foreign_key_list({name})",
        ]
    return [
        "DROP TABLE IF EXISTS temp.jobshape_additions",
        f'CREATE TEMP TABLE jobshape_additions (n CONSTRAINT "{why}" CHECK (n = 0))',
        "INSERT INTO jobshape_additions\n    " + "\n    UNION ALL ".join(counts),
        "DROP TABLE jobshape_additions",
    ]


def _tokens(sql: str) -> list[str]:
    return [" " if each.startswith(("--", "/*")) else each for each in _TOKEN.findall(sql)]


def _parts(create_table: str) -> dict[tuple[str, str], str]:
    """Split a CREATE TABLE into the text of each column and constraint, by its kind and name."""
    depth, parts = 0, list[list[str]]()
    for token in _tokens(create_table):
        depth += (token == "(") - (token == ")")
        if depth == 1 and token in "(,":
            parts.append([])
        elif depth:
            parts[-1].append(token)

    def key(tokens: list[str]) -> tuple[str, str]:
        words = [each.lower() for each in tokens if not each.isspace()]
        if words[0] == "primary" or words[:3:2] == ["constraint", "primary"]:
            return "primary key", ""
        if words[0] == "constraint":
            return "constraint", words[1].strip("\"'`[]")
        if words[0] in ("check", "foreign", "unique"):
            return "unnamed", "".join(tokens)
        return "column", words[0].strip("\"'`[]")

    return {key(tokens): "".join(tokens).strip() for tokens in parts}


def _references(column: str) -> str:
    """Return the REFERENCES clause that a user has added to a column's definition, if any."""
    tokens = _tokens(column)
    start = next((i for i, each in enumerate(tokens) if each.lower() == "references"), None)
    return "" if start is None else " " + "".join(tokens[start:])
