"""Moves stored inputs to their job's present version, and strands those that cannot move.

Users' steps run between a read and a write, so that they hold no lock.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import ValidationError

from jobshape._errors import UnstorableValue
from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.limits import concurrency_key
from jobshape._queue.rules.requests import match_key
from jobshape._queue.rules.upgrading import UpgradeError, summarize_errors, upgrade_result
from jobshape._queue.store.connections import failures
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.tables import runs, targets, workers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.migrate import additions
from jobshape._queue.store.query import stranded
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.queue import inputs
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._queue.store.store import Store
from jobshape._records import Stranded, Upgraded
from jobshape._results import without_secrets
from jobshape._secrets.scrubber import Scrubber
from jobshape._text import storable
from jobshape.model import Model
from jobshape.model._result import RESULT
from jobshape.table import HANDLE

_FIRST_BATCH, _MAX_RUNS, _MAX_BYTES = 10, 500, 4_000_000

# Each statement that uses this condition must be given the time as `now`.
_IS_HELD = (
    sa.exists()
    .where(workers.c.id == runs.c.worker, workers.c.expires_at >= sa.bindparam("now"))
    .label("is_held")
)
_RESULTS = sa.select(*targets.c["handle", "position", "result", "exact_result"]).where(
    targets.c.result.is_not(None)
)


class UpgradeResult(NamedTuple):
    """The outcome of upgrading one run's input, before it is saved."""

    run: RunState  # The run as it was read.
    source: Job[Any, Any]
    stored: inputs.Row | None
    reason: str = ""  # Why it is stranded.
    row: inputs.Row | None = None  # The new row, or None if the input need not move.
    match_key: str | None = None
    models: tuple[Model, ...] = ()  # The inputs whose secrets a reason must not quote.
    assignments: Mapping[int, Mapping[str, Any]] = {}  # The upgraded results' columns, by position.

    def stranded_for(self, reason: str) -> UpgradeResult:
        """Return this result as stranded for a reason, with secrets removed from that reason."""
        for model in self.models:
            reason = Scrubber(model)(reason)
        return self._replace(row=None, reason=storable(reason, 1000) or "")


class Batch(NamedTuple):
    """The results of one transaction of upgrades."""

    results: list[UpgradeResult]
    left: int  # The number of runs that were skipped, as they were held or had changed.


def upgrade_all(
    store: Store,
    jobs: Sequence[Job[Any, Any]],
    progress: Callable[[int, int], object],
    *,
    only_these: bool,
    dry_run: bool,
) -> Upgraded:
    """Upgrade these jobs' inputs. Without `only_these`, also report runs of unknown jobs."""
    store.learn_revisions()
    database, catalog = store.database, store.catalog
    which = runs.c.job.in_([job.name for job in jobs]) if only_these else sa.true()
    # After a rollback, a finished run may still have the reason that a later version gave it.
    is_marked = runs.c.stranded.is_not(None) & runs.c.ended_at.is_not(None)
    is_older = runs.c.digest.in_(catalog.older_digests(jobs))
    outdated = is_older | (is_marked & runs.c.digest.in_(catalog.digests(*jobs)))
    counting = sa.select(sa.func.count()).where(which, outdated)
    total = database.read(lambda transaction: transaction.execute(counting).scalar_one())
    moved, left, done, reasons = 0, 0, 0, stranded.Reasons()
    for batch in batches(database, catalog, which & outdated, dry_run=dry_run):
        for each in batch.results:
            if each.reason:
                run, unfinished = each.run, int(each.run.ended_at is None)
                reasons.add(Stranded(run.job, run.version, each.reason, 1, unfinished, run.handle))
            moved += each.row is not None
        left += batch.left
        done += len(batch.results) + batch.left
        progress(done, max(done, total))
    for unknown in database.read(lambda t: stranded.unknown(t, catalog, which)):
        reasons.add(unknown)
    return Upgraded(moved, left, reasons.records())


def upgrade_runs(
    store: Store, digests: Collection[str], handles: Sequence[str] | None = None
) -> Iterator[Counter[tuple[str, str]]]:
    """Upgrade the named runs, or with None every unfinished run that is stranded.

    For each batch, this yields the number of runs by job and reason. The reason is empty for those
    that were upgraded.
    """
    is_stranded = runs.c.stranded.is_not(None) & runs.c.ended_at.is_(None)
    which = is_stranded if handles is None else runs.c.handle.in_(handles)
    for batch in batches(store.database, store.catalog, which & runs.c.digest.in_(digests)):
        yield Counter((each.run.job, each.reason) for each in batch.results)


def batches(
    database: Database, catalog: Catalog, which: Condition, *, dry_run: bool = False
) -> Iterator[Batch]:
    """Upgrade the matching runs, one transaction at a time. Large inputs get smaller batches."""
    after, size = 0, _FIRST_BATCH
    while True:
        query = SELECT_RUNS.add_columns(runs.c.id, _IS_HELD).where(which, runs.c.id > after)
        query = query.order_by(runs.c.id).limit(size)
        found, rows, returned = database.read(partial(_read, catalog, query))
        if not found:
            return
        free = [RunState._make(each[:-2]) for each in found if not each.is_held]
        results = [
            _upgraded(catalog, run, rows.get(run.handle), returned[run.handle]) for run in free
        ]
        if dry_run:
            results = database.read(partial(_strand_if_lossy, catalog, results))
        else:
            results = _save_each(database, catalog, results)
        yield Batch(results, len(found) - len(results))
        largest = max(map(len, map(repr, [*rows.values(), *returned.values()])), default=1)
        after, size = found[-1].id, max(1, min(_MAX_BYTES // largest, 4 * size, _MAX_RUNS))


def _read(
    catalog: Catalog, query: sa.Select[*tuple[Any, ...]], transaction: Transaction
) -> tuple[Sequence[Any], dict[str, inputs.Row], dict[str, list[Any]]]:
    """Return the runs, their inputs' rows, and those of their results that may have to change."""
    found = transaction.execute(query, {"now": transaction.now}).all()
    returned: dict[str, list[Any]] = {run.handle: [] for run in found}
    if handles := [
        run.handle
        for run in found
        if any(v.result_upgrade for v in catalog.jobs[run.job].versions if v.version > run.version)
    ]:
        for row in transaction.execute(_RESULTS.where(targets.c.handle.in_(handles))):
            returned[row.handle].append(row)
    return found, inputs.load_rows(transaction, catalog, found), returned


def _upgraded(
    catalog: Catalog, run: RunState, stored: inputs.Row | None, returned: Sequence[Any]
) -> UpgradeResult:
    """Run the upgrade steps on one stored row, without using the database."""
    job, source = catalog.jobs[run.job], catalog.reader(run.job, run.digest)
    assert source is not None
    result = UpgradeResult(run, source, stored)
    if source is job:  # A later version stranded it, and has been rolled back.
        return result
    if stored is None:
        return result.stranded_for(f"its row is missing or spoiled in {source.storage.table.name}")
    try:
        before = source.storage.from_row(stored)
        model = catalog.upgraded(source, before)
        row = job.storage.row_of(model)
        assignments = dict(_upgraded_results(catalog, run, returned, (before, model)))
    except ValidationError as error:
        return result.stranded_for(
            f"its row is not valid in version {run.version}: {summarize_errors(error)}"
        )
    except (UpgradeError, UnstorableValue) as error:
        return result.stranded_for(str(error))
    key = match_key(job, run.scope, model)
    return result._replace(row=row, match_key=key, models=(before, model), assignments=assignments)


def _upgraded_results(
    catalog: Catalog, run: RunState, returned: Sequence[Any], models: Sequence[Model]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the position and new columns of each result that a rename or a conversion changes."""
    job, steps = catalog.jobs[run.job], catalog.steps
    for row in returned:
        exact = row.result if row.exact_result is None else row.exact_result
        scrub = Scrubber(*models)
        scrub.add_removed(exact, row.result)
        if moved := upgrade_result(job, steps, run.version, exact, scrub):
            exact = moved[RESULT]
            shown = scrub.data(without_secrets(job.result, exact, scrub))
            yield row.position, {"result": shown, "exact_result": None if shown == exact else exact}


def _save_each(
    database: Database, catalog: Catalog, results: list[UpgradeResult]
) -> list[UpgradeResult]:
    """Save results. If a user's constraint or trigger rejects rows, strand only those rows."""
    try:
        return database.write(partial(_save, catalog, results)) if results else []
    except (sa.exc.DBAPIError, UnstorableValue) as error:
        if not (isinstance(error, UnstorableValue) or failures.is_rejection(error)):
            raise
        if len(results) == 1:
            reason = f"the database refuses to move it: {failures.first_line(error)}"
            return database.write(partial(_save, catalog, [results[0].stranded_for(reason)]))
    half = len(results) // 2
    return [
        *_save_each(database, catalog, results[:half]),
        *_save_each(database, catalog, results[half:]),
    ]


def _save(
    catalog: Catalog, results: list[UpgradeResult], transaction: Transaction
) -> list[UpgradeResult]:
    """Save and return the results whose runs and rows have not changed since they were read."""
    query = SELECT_RUNS.where(runs.c.handle.in_([each.run.handle for each in results]), ~_IS_HELD)
    query = query.params(now=transaction.now).with_for_update(skip_locked=True, of=runs)
    locked = {run.handle: run for run in load_runs(transaction, query)}
    rows = inputs.load_rows(transaction, catalog, locked.values())
    fresh = [
        r
        for r in results
        if (locked.get(r.run.handle), rows.get(r.run.handle)) == (r.run, r.stored)
    ]
    results, changes = _strand_if_lossy(catalog, fresh, transaction), Changes(transaction)
    for job, old, moving in _moves(catalog, results):
        transaction.write([inputs.to_write(job, moving, new=True)])
        additions.carry_over(transaction, old, job.storage.table, list(moving))
        transaction.execute(old.delete().where(old.c[HANDLE].in_(moving)))
    for each in results:
        run, job = each.run, catalog.jobs[each.run.job]
        if not each.reason:
            digest = run.digest if each.row is None else job.digest
            key = concurrency_key(job, run.scope, each.models[-1]) if each.models else None
            changes.move(lifecycle.upgrade(run, job.version, digest, each.match_key, key))
            for position, columns in each.assignments.items():
                changes.set(run.handle, position, columns)
        elif each.reason != run.stranded:
            changes.move(lifecycle.strand(run, each.reason))
    changes.save(notify=True)
    return results


def _moves(
    catalog: Catalog, results: list[UpgradeResult]
) -> list[tuple[Job[Any, Any], sa.Table, dict[str, inputs.Row]]]:
    """Group the new rows by the table that they leave, as (job, old table, rows by handle)."""
    found: dict[tuple[str, sa.Table], dict[str, inputs.Row]] = {}
    for each in results:
        if each.row is not None:
            found.setdefault((each.run.job, each.source.storage.table), {})[each.run.handle] = (
                each.row
            )
    return [(catalog.jobs[name], table, rows) for (name, table), rows in found.items()]


def _strand_if_lossy(
    catalog: Catalog, results: list[UpgradeResult], transaction: Transaction
) -> list[UpgradeResult]:
    """Strand the results whose move would break a user's foreign key or lose a column's value."""
    held: dict[str, str] = {}
    for job, old, moving in _moves(catalog, results):
        held |= additions.held_back(transaction, old, job.storage.table, list(moving))
    return [r.stranded_for(held[r.run.handle]) if r.run.handle in held else r for r in results]
