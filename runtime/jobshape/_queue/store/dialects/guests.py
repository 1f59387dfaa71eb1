"""The dialects for a queue that runs wholly inside a test's transaction, and must not change it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import sqlalchemy as sa

from jobshape._queue.store.dialects.postgres import _Postgres
from jobshape._queue.store.dialects.sqlite import _Sqlite


class _PostgresGuest(_Postgres):
    # The effect of each would last as long as the test's transaction.
    prefer_indexes_sql = check_constraints_sql = ""


class _SqliteGuest(_Sqlite):
    def enforcing_foreign_keys(self, connection: sa.Connection) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # Django's connection enforces them, and the switch would commit.


BY_NAME = {each.name: each for each in (_PostgresGuest(), _SqliteGuest())}
