"""Fits text to a PostgreSQL database whose encoding cannot hold all of Unicode.

JSON is escaped, which loses nothing. Messages and labels are escaped so that people can read them.
Any other text is refused, since an escaped input or scope would be a different one.
"""

from __future__ import annotations

import codecs
import json
import re
from typing import Any

import sqlalchemy as sa

from jobshape._errors import UnstorableValue
from jobshape.table._types import PostgresJson

_MESSAGE_COLUMN = re.compile("error|label|reason|retired|stranded|traceback")
_JSON_ESCAPES = "jobshape.json"


def _json_escapes(error: Any) -> tuple[str, int]:
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error(_JSON_ESCAPES, _json_escapes)


def codec_of(encoding: str) -> str | None:
    """Return Python's name for a PostgreSQL encoding, or None if it holds any text."""
    if encoding in ("UTF8", "SQL_ASCII"):
        return None
    try:
        return codecs.lookup(encoding.replace("WIN", "cp").replace("KOI8", "koi8_")).name
    except LookupError:  # Every encoding that a server can have includes ASCII.
        return "ascii"


def escaped(text: str, codec: str, *, is_json: bool = False) -> str:
    return text.encode(codec, _JSON_ESCAPES if is_json else "backslashreplace").decode(codec)


def unstorable(what: str, path: tuple[str, ...] = ()) -> UnstorableValue:
    return UnstorableValue(
        f"{what} has a character that the database's encoding cannot hold; "
        "a UTF8 database holds any text",
        path,
    )


def fit_cell(cell: Any, column: sa.Column[Any], codec: str, *, is_json: bool) -> Any:
    """Return the cell as the database can hold it, or raise UnstorableValue."""
    if not isinstance(cell, str) or cell.isascii():
        return cell
    fitted = escaped(cell, codec, is_json=is_json)
    is_message = column.table.name.startswith("jobshape_") and _MESSAGE_COLUMN.search(column.name)
    if fitted != cell and not (is_json or is_message):
        raise unstorable(column.name, (column.name,))
    return fitted


def fit_parameters(connection: sa.Connection, codec: str) -> None:
    """Escape the JSON and the messages in each statement that `connection` goes on to run."""

    def fit(name: str, value: Any, context: Any) -> Any:
        if not isinstance(value, str) or value.isascii():
            return value
        # SQLAlchemy numbers the parameters of a many-row INSERT as name__0, name__1 and so on.
        bind = getattr(context.compiled, "binds", {}).get(re.sub("__[0-9]+$", "", name))
        if bind is not None and isinstance(bind.type.dialect_impl(context.dialect), PostgresJson):
            return escaped(value, codec, is_json=True)
        is_write = context.isinsert or context.isupdate
        return escaped(value, codec) if is_write and _MESSAGE_COLUMN.search(name) else value

    def fit_all(given: Any, context: Any) -> Any:
        if isinstance(given, dict):
            return {name: fit(name, value, context) for name, value in given.items()}
        return [fit_all(each, context) for each in given] if isinstance(given, list) else given

    @sa.event.listens_for(connection, "before_cursor_execute", retval=True, named=True)
    def before(statement: str, parameters: Any, context: Any, **_: Any) -> tuple[str, Any]:
        return statement, fit_all(parameters, context)
