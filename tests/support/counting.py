"""Checks the stored counts against the runs themselves, and measures what PostgreSQL reads."""

from collections import Counter

import sqlalchemy as sa
from jobshape import ALL_SCOPES
from jobshape._queue.store.counts import totals
from jobshape._queue.store.counts.changes import minute_of
from jobshape._queue.store.db.tables import runs

_ASSIGNMENTS = sa.text("SELECT scope, job, status FROM jobshape_assignments")
_ENTRIES_READ = sa.text(
    "SELECT CAST(sum(pg_stat_get_xact_tuples_returned(oid)) AS bigint) FROM pg_class"
    " WHERE relnamespace = to_regnamespace(current_schema())"
    " AND relname ~ '^jobshape_(runs|targets|events)'"
)


def check_counts(app):
    """Assert that every stored count equals a recount, within one snapshot."""

    def check(transaction):
        keys = ("scope", "job", "version", "digest")
        stored = transaction.execute(sa.select(*runs.c[(*keys, "status", "ended_at")])).all()
        by_revision = totals.by_keys(transaction, "runs", ALL_SCOPES, keys)
        assert by_revision == Counter(tuple(row[:-1]) for row in stored)
        by_job = totals.by_keys(transaction, "assignments", ALL_SCOPES, keys[:2])
        assert by_job == Counter(map(tuple, transaction.execute(_ASSIGNMENTS)))
        by_minute = Counter()
        for row in transaction.execute(totals._rows("endings", False).select()):
            by_minute[row.scope, row.job, row.status, row.minute] += row.number
        assert by_minute == Counter(
            (row.scope, row.job, row.status, minute_of(row.ended_at))
            for row in stored
            if row.ended_at
        )

    app._store.database.read(check)


def note_work(monkeypatch, module, name):
    """Return a list that gets the work done by each call of a function of a transaction.

    That is the rows and index entries read on PostgreSQL, and the steps run on SQLite.
    """
    function, noted = getattr(module, name), []

    def measured(transaction, *arguments, **options):
        if transaction.dialect.name == "sqlite":
            driver, steps = transaction.connection.connection.driver_connection, []
            driver.set_progress_handler(lambda: steps.append(1), 1)
            result = function(transaction, *arguments, **options)
            driver.set_progress_handler(None, 1)
            noted.append(len(steps))
        else:
            before = transaction.execute(_ENTRIES_READ).scalar()
            result = function(transaction, *arguments, **options)
            noted.append(transaction.execute(_ENTRIES_READ).scalar() - before)
        return result

    monkeypatch.setattr(module, name, measured)
    return noted
