"""PostgreSQL's side of each difference."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from hashlib import md5
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import NullType

from jobshape._queue.store.connections import settings
from jobshape._queue.store.dialects import postgres_writes
from jobshape._queue.store.dialects.base import Dialect

# Names share 1,024 locks, since PostgreSQL has room for only a few thousand.
_TRY_LOCK = sa.text(
    "SELECT value FROM json_array_elements_text(CAST(CAST(:names AS TEXT) AS JSON))"
    " WHERE pg_try_advisory_xact_lock(hashtext(current_schema()), hashtext(value) & 1023)"
)
_COMMENT = r', "comment": ("(\\.|[^"\\])*"|null)'


def _json(parameter: str) -> sa.ColumnElement[Any]:
    return sa.cast(sa.cast(sa.bindparam(parameter, type_=sa.Text), sa.Text), sa.JSON)


class _Postgres(Dialect):
    name = "postgresql"
    has_one_writer, has_notifications, has_conditional_ddl = False, True, True
    create_view = "CREATE OR REPLACE VIEW"
    now_sql, random_id_sql = "clock_timestamp()", "CAST(gen_random_uuid() AS text)"
    minute_ended_sql = "CAST(floor(extract(epoch FROM ended_at) / 60) AS BIGINT)"
    json_type, find_function = "json", "strpos"
    foreign_keys_query = """
        SELECT CAST(CAST(k.conrelid AS regclass) AS text), k.oid, theirs.attname, ours.attname
        FROM pg_constraint AS k CROSS JOIN unnest(k.conkey, k.confkey) AS pair(a, b)
        JOIN pg_attribute AS theirs ON theirs.attrelid = k.conrelid AND theirs.attnum = pair.a
        JOIN pg_attribute AS ours ON ours.attrelid = k.confrelid AND ours.attnum = pair.b
        WHERE k.confrelid = CAST(quote_ident(:table) AS regclass) ORDER BY 1, 2"""
    columns_query = """
        SELECT attname FROM pg_attribute WHERE attrelid = CAST(quote_ident(:table) AS regclass)
        AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"""
    feed_end_query = "SELECT last_place FROM jobshape_store"
    clock_query = f"SELECT {settings.CLOCK}"
    prefer_indexes_sql = settings.PREFER_INDEXES
    lock_setup_sql = "SELECT pg_advisory_xact_lock(hashtext('jobshape setup'))"
    check_constraints_sql = "SET CONSTRAINTS ALL IMMEDIATE"
    write = staticmethod(postgres_writes.write)

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def items(self, parameter: str = "among") -> sa.TableValuedAlias:
        return sa.func.json_array_elements_text(_json(parameter)).table_valued("value")

    def pairs(self, parameter: str) -> sa.TableValuedAlias:
        return sa.func.json_each_text(_json(parameter)).table_valued("key", "value")

    def rows(self, parameter: str, /, **types: sa.types.TypeEngine[Any]) -> sa.FromClause:
        columns = (sa.column(name, kind) for name, kind in types.items())
        table = sa.func.json_to_recordset(_json(parameter)).table_valued(*columns)
        return table.render_derived(with_types=True)

    def is_among(
        self, column: sa.ColumnElement[Any], parameter: str = "among"
    ) -> sa.ColumnElement[bool]:
        items = sa.select(self.items(parameter).c.value)
        return column == sa.any_(sa.func.array(items.scalar_subquery()))

    def is_in_packed(self, left: sa.ColumnElement[Any], cells: list[Any]) -> sa.ColumnElement[bool]:
        """Send an array literal without a type, which the server reads as the type of `left`."""
        escaped = (
            "NULL" if c is None else '"' + str(c).replace("\\", "\\\\").replace('"', '\\"') + '"'
            for c in cells
        )
        array = sa.bindparam(None, "{" + ",".join(escaped) + "}", type_=NullType())
        return left.bool_op("=")(sa.func.any(array))

    def join_each(
        self, outer: sa.FromClause, query: sa.Select[*tuple[Any, ...]], table: sa.Table
    ) -> tuple[sa.Join, sa.FromClause]:
        found = query.correlate(outer).lateral()
        return outer.join(found, sa.true()), found

    def size_in_bytes(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        return sa.func.octet_length(text)

    def try_lock(self, connection: sa.Connection, names: Collection[str]) -> set[str]:
        if not names:
            return set()
        return set(connection.execute(_TRY_LOCK, {"names": json.dumps(list(names))}).scalars())

    def stop_if(self, condition: str, message: str) -> list[str]:
        return [f"IF {condition} THEN RAISE EXCEPTION USING MESSAGE = {self.text(message)}; END IF"]

    def has_table(self, name: str) -> str:
        where = f"schemaname = current_schema() AND tablename = {self.text(name)}"
        return f"EXISTS (SELECT 1 FROM pg_tables WHERE {where})"

    def join_texts(self, texts: Sequence[str], each: str, where: str) -> str:
        return (
            f"SELECT string_agg({each}, '' ORDER BY n) "
            f"FROM json_array_elements_text({self.text(json.dumps(texts))}) "
            f"WITH ORDINALITY AS d(value, n) WHERE {where}"
        )

    def has_layout(self, record: str, layout: Mapping[str, Any]) -> str:
        """Compare the record's text, since the JSON operators reject U+0000."""
        start = self.text('"layout": {"name": ')
        tail = f"substr({record}, strpos({record}, {start}))"
        bare = re.sub(_COMMENT, "", json.dumps({"layout": layout})[1:])
        expected = md5(bare.encode(), usedforsecurity=False).hexdigest()
        return f"md5(regexp_replace({tail}, {self.text(_COMMENT)}, '', 'g')) = '{expected}'"


POSTGRES: Dialect = _Postgres()
