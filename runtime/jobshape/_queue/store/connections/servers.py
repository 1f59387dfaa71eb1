"""Checks that a PostgreSQL server can hold a queue, and finds the App's schema on it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from jobshape._errors import TableMismatch
from jobshape._queue.store.connections import encodings
from jobshape._queue.store.db import tables

OLDEST_POSTGRESQL = 13  # The first with gen_random_uuid() built in.

_FACTS = f"""
    SELECT CAST(current_setting('server_version_num') AS integer) / 10000 AS version,
        current_setting('server_encoding') AS server_encoding,
        current_setting('client_encoding') AS client_encoding,
        current_setting('search_path') AS search_path,
        CAST(current_user AS text) AS role,
        CAST(current_schemas(false) AS text[]) AS visible,
        ARRAY(
            SELECT CAST(nspname AS text) FROM pg_catalog.pg_namespace AS n
            JOIN pg_catalog.pg_class AS c ON c.relnamespace = n.oid
            WHERE relname = '{tables.store.name}'
        ) AS queues"""
_PATH_ENTRY = re.compile(r'"((?:[^"]|"")*)"|([^,\s]+)')


class Server(NamedTuple):
    """What an App has learned about its PostgreSQL database."""

    version: int
    path: tuple[str, ...]  # The App's schema, then the visible schemas that hold no other queue.
    client_encoding: str
    codec: str | None  # Set if the database cannot hold all of Unicode.


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def mapped_schema(connection: sa.Connection) -> str | None:
    """Return the schema that a `schema_translate_map` gives to tables that name none."""
    mapping = connection.get_execution_options().get("schema_translate_map") or {}
    return mapping.get(None)


def examine(connection: sa.Connection, known: Server | None) -> Server:
    """Return the server's version, schema and encoding, as this transaction sees them.

    An App keeps the schema that it found first, which `known` holds.
    """
    facts = connection.exec_driver_sql(_FACTS).one()
    if facts.version < OLDEST_POSTGRESQL:
        raise TableMismatch(
            f"jobshape needs PostgreSQL {OLDEST_POSTGRESQL} or later, "
            f"and the server is version {facts.version}"
        )
    if known:
        schema, others = known.path[0], known.path[1:]
    elif mapped := mapped_schema(connection):
        schema, others = mapped, facts.visible
        if not sa.inspect(connection).has_schema(schema):
            raise TableMismatch(f"schema_translate_map names the schema {schema}; create it")
    else:
        schema = choose_schema(facts.search_path, facts.role, facts.visible, facts.queues)
        others = facts.visible
    # Other schemas stay on the path for users' triggers, unless their tables could pass for ours.
    path = (schema, *(each for each in others if each != schema and each not in facts.queues))
    if facts.server_encoding != "SQL_ASCII":
        return Server(facts.version, path, "UTF8", encodings.codec_of(facts.server_encoding))
    # SQL_ASCII stores whatever bytes a client sends, so the client's encoding must not change.
    client = known.client_encoding if known else facts.client_encoding
    return Server(facts.version, path, client, encodings.codec_of(client))


def choose_schema(setting: str, role: str, visible: Sequence[str], queues: Collection[str]) -> str:
    """Return the first schema that a search_path names, or raise if that may not be what is meant.

    "$user" is on every path by default, so it gives way to a queue in the schema after it.
    """
    entries: list[str] = [
        a.replace('""', '"') or b.lower() for a, b in _PATH_ENTRY.findall(setting)
    ]
    entries = [each for each in entries if each not in ("", "pg_catalog", "pg_temp")]
    found = next((each for each in visible if each in queues), None)
    if entries[:1] == ["$user"] and role in visible and found in (None, role):
        return role
    first = next((each for each in entries if each != "$user"), None)
    if first is None or first not in visible:
        raise TableMismatch(
            f"the search_path ({setting}) starts with no schema that exists and that {role} may "
            "use; create the schema, or put the one for jobshape's tables first"
        )
    if found not in (None, first):
        raise TableMismatch(
            f"the search_path ({setting}) starts with {first}, but jobshape's tables are in "
            f"{found}; to use that queue, put {found} first, and to start another, run "
            f"`jobshape migrate` once with search_path={first} alone"
        )
    return first
