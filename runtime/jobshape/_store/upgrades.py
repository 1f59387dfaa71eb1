"""Moves stored inputs to their job's present version, and strands those that cannot move.

Users' steps run between a read and a write, so that they hold no lock.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import ValidationError

from jobshape._catalog import Catalog
from jobshape._errors import UnstorableValue
from jobshape._job import Job
from jobshape._records import Upgraded
from jobshape._rules import lifecycle
from jobshape._rules.lifecycle import RunState
from jobshape._rules.upgrading import Unmovable, faults
from jobshape._store import inputs, summary
from jobshape._store.changes import SELECT_RUNS, Changes, load_runs
from jobshape._store.database import Database, Transaction, storable
from jobshape._store.filters import Condition
from jobshape._store.requests import match_key
from jobshape._store.tables import runs, workers
from jobshape.table import HANDLE

_FIRST_BATCH, _MOST_RUNS, _MOST_BYTES = 10, 500, 4_000_000

_REFERRERS = {
    "sqlite": """
        SELECT m.name, k."from" FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
        WHERE k."table" = :table COLLATE NOCASE AND coalesce(k."to", '_handle') = '_handle'""",
    "postgresql": """
        SELECT CAST(CAST(k.conrelid AS regclass) AS text), a.attname
        FROM pg_constraint AS k
        JOIN pg_attribute AS a ON a.attrelid = k.conrelid AND a.attnum = k.conkey[1]
        WHERE k.confrelid = CAST(quote_ident(:table) AS regclass) AND k.confkey = '{1}'""",
}


class Result(NamedTuple):
    run: RunState  # As it was read.
    source: Job[Any, Any]
    stored: Mapping[Any, Any] | None
    row: dict[str, Any] | None = None  # None if it is stranded.
    match_key: str | None = None
    reason: str = ""

    def refused(self, reason: str) -> Result:
        return self._replace(row=None, reason=storable(reason, 1000) or "")


class Batch(NamedTuple):
    results: list[Result]
    left: int  # Runs that were held or had changed.


def upgrade_all(
    database: Database,
    catalog: Catalog,
    jobs: Sequence[Job[Any, Any]],
    which: Condition,
    progress: Callable[[int, int], object],
    *,
    dry_run: bool,
) -> Upgraded:
    outdated = runs.c.digest.in_(catalog.digests(*(each for job in jobs for each in job.older)))
    counting = sa.select(sa.func.count()).where(which, outdated)
    total = database.read(lambda transaction: transaction.execute(counting).scalar_one())
    moved, left, done, reasons = 0, 0, 0, summary.Reasons()
    for batch in batches(database, catalog, which & outdated, dry_run=dry_run):
        for run, *_, reason in batch.results:
            if reason:
                reasons.add(run.job, run.version, reason, 1, run.ended_at is None, run.handle)
            moved += not reason
        left += batch.left
        done += len(batch.results) + batch.left
        progress(done, max(done, total))
    for unknown in database.read(lambda t: summary.unknown(t, catalog, which)):
        reasons.add(*vars(unknown).values())
    return Upgraded(moved, left, reasons.records())


def batches(
    database: Database, catalog: Catalog, which: Condition, *, dry_run: bool = False
) -> Iterator[Batch]:
    """Each is one transaction, sized so that large inputs take no more memory than small ones."""
    after, size = 0, _FIRST_BATCH
    while True:
        query = SELECT_RUNS.add_columns(runs.c.id, _IS_HELD).where(which, runs.c.id > after)
        found, rows = database.read(partial(_read, catalog, query.order_by(runs.c.id).limit(size)))
        if not found:
            return
        free = [RunState._make(each[:-2]) for each in found if not each.is_held]
        results = [_upgraded(catalog, run, rows.get(run.handle)) for run in free]
        if not dry_run:
            results = _save_each(database, catalog, results)
        yield Batch(results, len(found) - len(results))
        largest = max(map(len, map(repr, rows.values())), default=1)
        after, size = found[-1].id, max(1, min(_MOST_BYTES // largest, 4 * size, _MOST_RUNS))


# Leases are compared in SQL, by the time that each statement is given as `now`.
_IS_HELD = (
    sa.exists()
    .where(workers.c.id == runs.c.worker, workers.c.expires_at >= sa.bindparam("now"))
    .label("is_held")
)


def _read(
    catalog: Catalog, query: sa.Select[*tuple[Any, ...]], transaction: Transaction
) -> tuple[Sequence[Any], dict[str, inputs.Row]]:
    found = transaction.execute(query, {"now": transaction.now}).all()
    return found, inputs.load_rows(transaction, catalog, found)


def _upgraded(catalog: Catalog, run: RunState, stored: Mapping[Any, Any] | None) -> Result:
    job, source = catalog.jobs[run.job], catalog.reader(run.job, run.digest)
    assert source is not None
    result = Result(run, source, stored)
    if source is job:  # A later version stranded it, and has been rolled back.
        return result._replace(row={})
    if stored is None:
        return result.refused(f"its row is missing or spoiled in {source.storage.table.name}")
    try:
        model = catalog.upgraded(source, source.storage.from_row(stored))
        row = job.storage.row_of(model)
    except ValidationError as error:
        return result.refused(f"its row is not valid in version {run.version}: {faults(error)}")
    except (Unmovable, UnstorableValue) as error:
        return result.refused(str(error))
    return result._replace(row=row, match_key=match_key(job, run.scope, model))


def _save_each(database: Database, catalog: Catalog, results: list[Result]) -> list[Result]:
    """A constraint or trigger of the user's own strands only the rows that it refuses."""
    try:
        return database.write(partial(_save, catalog, results)) if results else []
    except sa.exc.DBAPIError as error:
        is_raised = getattr(error.orig, "sqlstate", None) == "P0001"
        if not (is_raised or isinstance(error, sa.exc.IntegrityError | sa.exc.DataError)):
            raise
        if len(results) == 1:
            reason = f"the database refuses to move it: {str(error.orig).splitlines()[0]}"
            return database.write(partial(_save, catalog, [results[0].refused(reason)]))
    half = len(results) // 2
    return [
        *_save_each(database, catalog, results[:half]),
        *_save_each(database, catalog, results[half:]),
    ]


def _save(catalog: Catalog, results: list[Result], transaction: Transaction) -> list[Result]:
    """Returns those that were still as they had been read."""
    query = SELECT_RUNS.where(runs.c.handle.in_([each.run.handle for each in results]), ~_IS_HELD)
    query = query.params(now=transaction.now).with_for_update(skip_locked=True, of=runs)
    locked = {run.handle: run for run in load_runs(transaction, query)}
    rows = inputs.load_rows(transaction, catalog, locked.values())
    by_source: dict[str, list[Result]] = {}
    for each in results:
        if locked.get(each.run.handle) == each.run and rows.get(each.run.handle) == each.stored:
            by_source.setdefault(each.source.digest, []).append(each)

    changes, saved, moves = Changes(transaction), list[Result](), []
    for group in by_source.values():
        source = group[0].source
        job, table = catalog.jobs[source.name], source.storage.table
        held = _referred_to(
            transaction, table.name, [each.run.handle for each in group if each.row]
        )
        group = [
            each.refused(held[each.run.handle]) if each.run.handle in held else each
            for each in group
        ]
        moving = {each.run.handle: each.row for each in group if each.row}
        moves.append(inputs.to_write(job, moving, new=True))
        transaction.execute(table.delete().where(table.c[HANDLE].in_(moving)))
        for run, _, _, row, key, reason in group:
            if row is not None:
                digest = job.digest if row else run.digest
                changes.move(lifecycle.upgrade(run, job.version, digest, key))
            elif reason != run.stranded:
                changes.move(lifecycle.strand(run, reason))
        saved += group
    changes.save(*moves, notify=True)
    return saved


def _referred_to(transaction: Transaction, table: str, handles: list[str]) -> dict[str, str]:
    """With the reason. Taking such a row away would delete or orphan the user's own."""
    found, dialect = {}, transaction.connection.dialect.name
    for name, key in transaction.execute(sa.text(_REFERRERS[dialect]), {"table": table}).all():
        column = sa.column(sa.quoted_name(key, True), sa.Text)
        referrer = sa.table(sa.quoted_name(name, transaction.is_sqlite), column)
        for handle in transaction.execute(referrer.select().where(column.in_(handles))).scalars():
            found[handle] = f"a foreign key of {name} refers to its row in {table}"
    return found
