"""Classifies database errors by their codes. Messages are translated, and classes are too wide."""

from __future__ import annotations

import sqlite3

import sqlalchemy as sa

from jobshape._errors import ArchiveUnavailable

READ_ONLY = "25006"
UNTRANSLATABLE = "22P05"
# PostgreSQL also reports this when the type of a prepared statement's result has changed.
FEATURE_NOT_SUPPORTED = "0A000"
CONFLICTS = ("40001", "40P01")  # A serialization failure and a deadlock.
MISSING = ("42P01", "42703")  # An undefined table and an undefined column.

# Each entry is a SQLSTATE or the start of one.
_OUTAGES = (
    "08",  # The connection failed. PgBouncer reports all of its own errors in this class.
    "25P03",  # The transaction was idle for too long.
    "25P04",  # The transaction took too long.
    "40003",  # It is unknown whether the statement completed.
    "53",  # The server ran out of disk, memory or connections.
    "55P03",  # A lock was not available in time.
    "57",  # The statement was cancelled, or the server is stopping or starting.
    "58000",  # The server's operating system failed.
    "58030",  # The server's disk failed.
    READ_ONLY,
    *CONFLICTS,
)
_SQLITE_OUTAGES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
)
# Bad data, a constraint, a trigger's change, a view's check, a size limit, and PL/pgSQL's RAISE.
_REJECTIONS = ("22", "23", "27", "44", "54000", "P0")
_SQLITE_REJECTIONS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)


def sqlstate(error: BaseException) -> str:
    """Return PostgreSQL's code for the error, or "" if the server did not report it."""
    cause = getattr(error, "orig", error)
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""


def sqlite_code(error: BaseException) -> int:
    """Return SQLite's primary result code for the error, or 0 if SQLite did not report it."""
    return getattr(getattr(error, "orig", error), "sqlite_errorcode", 0) & 0xFF


def is_outage(error: Exception) -> bool:
    """Return whether the same call may succeed once the database is back.

    Args:
        error: What a call on an App raised.

    Returns:
        True if the database is unreachable, read-only, locked or out of resources, or if the
        archive is unreachable. False for any other error, which trying again would only repeat.
    """
    if type(error).__module__ == "django.db.utils":  # It has the name of SQLAlchemy's class.
        cause = error.__cause__ or error.__context__ or error
        kind = getattr(sa.exc, type(error).__name__, sa.exc.DBAPIError)
        error = kind(None, None, getattr(cause, "orig", cause))
    if not isinstance(error, sa.exc.DBAPIError):
        return isinstance(error, sa.exc.TimeoutError | ArchiveUnavailable)
    if isinstance(error.orig, sqlite3.Error):
        return sqlite_code(error) in _SQLITE_OUTAGES
    if error.connection_invalidated:
        return True
    if state := sqlstate(error):
        return state.startswith(_OUTAGES)
    # libpq gives no code for a failure to connect, which is the only failure without a statement.
    return not error.statement and isinstance(error, sa.exc.OperationalError)


def is_rejection(error: Exception) -> bool:
    """Return whether the database refused a row for what it holds."""
    return sqlstate(error).startswith(_REJECTIONS) or sqlite_code(error) in _SQLITE_REJECTIONS


def first_line(error: BaseException) -> str:
    """Return the driver's message without its details, which can quote a row."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]
