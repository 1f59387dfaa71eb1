"""Writes many rows of several tables at little more than the database's own cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Write


def write(transaction: Transaction, writes: Sequence[Write], *, notify: bool = False) -> None:
    """Run the writes, and with `notify` wake workers. No two may touch the same row."""
    writes, notify = [each for each in writes if each.rows], notify and transaction.may_notify
    try:
        transaction.dialect.write(transaction.connection, writes, transaction.codec, notify=notify)
    except sa.exc.DBAPIError as error:
        if not any(each.has_secrets for each in writes):
            raise
        # The parameters, and PostgreSQL's "Failing row contains", would show the secret.
        error.params, error.args = None, (str(error.args[0]).partition("\n")[0],)
        raise error from None


def as_json(values: Sequence[Any]) -> str:
    """Return a parameter for a Dialect's `items`, `is_among` or `rows`."""
    return to_json(values).decode()


def listed(texts: Sequence[str]) -> dict[str, Any]:
    """Return the parameter that a Dialect's `is_among` and `items` read by default."""
    return {"among": as_json(texts)}
