"""Deletes a job's runs and tables, so that a development database can take a rewritten schema."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from jobshape._errors import TableMismatch
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.tables import answers, dependencies, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.observer import Observer
from jobshape._queue.store.query import workers
from jobshape._queue.store.queue import control


def count_runs(transaction: Transaction, jobs: Collection[str]) -> int:
    """Return how many runs these jobs have, in every scope and version."""
    if not sa.inspect(transaction.connection).has_table(runs.name):
        return 0
    query = sa.select(sa.func.count()).where(runs.c.job.in_(jobs))
    return transaction.execute(query).scalar_one()


def erase(
    transaction: Transaction, jobs: Collection[str], observers: Iterable[Observer], most: int | None
) -> int:
    """Drop the jobs' tables, delete their runs, and cancel the other runs that follow those.

    Returns:
        How many runs were deleted.

    Raises:
        TableMismatch: A live worker handles one of the jobs, or they have more than `most` runs.
    """
    for worker in workers.describe(transaction):
        if handled := set(worker.jobs).intersection(jobs):
            raise TableMismatch(
                f"process {worker.pid} on {worker.host} is a worker for {min(handled)}; stop it, "
                "or if it was killed, wait for its lease to expire"
            )
    # Dropping the tables first waits for any enqueue that is under way, and keeps others out.
    known = tables.input_tables
    names = sa.select(known.c.name).where(known.c.job.in_(jobs))
    for name in transaction.execute(names).scalars().all():
        table = sa.Table(sa.quoted_name(name, True), sa.MetaData())
        transaction.execute(sa.schema.DropTable(table, if_exists=True))

    handles = sa.select(runs.c.handle).where(runs.c.job.in_(jobs)).correlate(None)
    followers = sa.select(dependencies.c.handle).where(dependencies.c.predecessor.in_(handles))
    is_orphaned = runs.c.handle.in_(followers) & runs.c.job.not_in(jobs)
    control.cancel(transaction, is_orphaned, dry_run=False)

    deleted = count_runs(transaction, jobs)
    if most is not None and deleted > most:
        raise TableMismatch(
            "nothing was changed, since more runs were enqueued after they were counted; "
            "stop what enqueues them, and run this again"
        )
    keys = sa.select(answers.c.key).where(answers.c.handle.in_(handles)).correlate(None)
    transaction.execute(answers.delete().where(answers.c.key.in_(keys)))
    for observer in observers:
        observer.on_reset(transaction, handles)
    for each in tables.callback_backlog, tables.events, tables.targets, dependencies:
        transaction.execute(each.delete().where(each.c.handle.in_(handles)))
    for job in jobs:
        is_own = tables.starts.c.key.startswith(f"{job}:", autoescape=True)
        transaction.execute(tables.starts.delete().where(is_own))
    # The changes go before the totals, to which a worker may be moving them.
    for each in runs, tables.count_changes, tables.counts, known:
        transaction.execute(each.delete().where(each.c.job.in_(jobs)))
    return deleted
