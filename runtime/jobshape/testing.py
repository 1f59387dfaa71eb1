"""Helpers for testing your own handlers, with or without a database."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, cast
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from typing_extensions import TypeVar

from jobshape._app import App
from jobshape._context import Context
from jobshape._features.ledger.sending import Unrecorded
from jobshape._job import InputT, Job, ResultT
from jobshape._queue.children import Children
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.requests import make_request, new_handle
from jobshape._queue.store.connections.given import connection_of, is_django_connection
from jobshape._records import Assignment, Ending, Run, When
from jobshape._results import checked_result

__all__ = [
    "Child",
    "advance_clock",
    "context",
    "drain",
    "eager",
    "ended_run",
    "enqueued",
    "example",
    "fixture",
    "use_database",
]

T = TypeVar("T", default=None)


@dataclass(frozen=True)
class Child:
    """A run that a handler asked for with `ctx.enqueue`.

    Attributes:
        handle: The handle that `ctx.enqueue` returned.
        job: The job's name.
        input: The validated input.
        after: The handles of its predecessors. This and the other fields are its options.
    """

    handle: str
    job: str
    input: Any
    after: tuple[str, ...]
    when: When
    priority: int
    run_at: datetime | None
    debounce: timedelta | None
    expires_at: datetime | None


_CHILDREN: WeakKeyDictionary[Context[Any], Children] = WeakKeyDictionary()


def context(
    target: T = None,  # type: ignore[assignment]
    *,
    attempt: int = 1,
    scope: str = "",
    cancelled: bool = False,
    dry_run: bool = False,
    job: Job[Any, Any] | None = None,
    predecessors: Iterable[Run] = (),
) -> Context[T]:
    """Return a Context for calling a handler directly, with no database and no ledger.

    After the call, check the context's `last_progress` and `result`, and `enqueued(ctx)`.

    Args:
        target: The value of `ctx.target`.
        attempt: The value of `ctx.attempt`.
        scope: The value of `ctx.scope`.
        cancelled: Whether the attempt has already been asked to stop.
        dry_run: Whether `ctx.publish` and `ctx.enqueue` should do nothing.
        job: The handler's job. With it, `ctx.set_result` checks the job's result schema.
        predecessors: The value of `ctx.predecessors`. `ended_run` makes such runs.
    """
    handle, name, now = "0" * 32, job.name if job else "", datetime.now(UTC)
    made = Context(
        job=name, handle=handle, target=target, attempt=attempt, scope=scope, dry_run=dry_run
    )
    children = _CHILDREN[made] = Children(
        RunState(handle, name, 1, "", scope, now, now, dry_run=dry_run)
    )
    state = Context._state_of(made)
    state.cancelled, state.result_schema = cancelled, job.result if job else None
    state.predecessors, state.enqueue = list(predecessors).copy, children.add
    state.publisher = lambda: Unrecorded(dry_run=made.dry_run)
    return made


def enqueued(ctx: Context[Any]) -> list[Child]:
    """Return the runs that a handler has asked for with `ctx.enqueue`, in order.

    Args:
        ctx: A Context that `context` made.
    """
    return [
        Child(
            handle,
            r.job.name,
            item.model,
            r.after or (),
            r.when,
            r.priority,
            r.run_at,
            r.debounce,
            r.expires_at,
        )
        for r in _CHILDREN[ctx].requests
        for handle, item in zip(r.handles or (), r.items, strict=True)
    ]


def example(job: Job[InputT, Any, Any], /, **overrides: Any) -> InputT:
    """Return a valid input for a job, with readable values that are the same each time.

    The input has the overrides, and whatever the schema requires beside them. Other optional
    properties are absent, so they read as their defaults.

    Args:
        job: The job, from the generated jobs.py.
        **overrides: Values for some properties, as the job's model takes them. None means that a
            property is absent, unless the schema allows null there.

    Raises:
        ValueError: No valid input has those values. The message names the rule in the way.
    """
    from jobshape_gen.samples import example_input  # Only this function needs the generator.

    return job.model.model_validate(example_input(job.model, overrides))


def ended_run(
    job: Job[InputT, Any, ResultT],
    input: InputT | Mapping[str, Any],
    *,
    result: object = None,
    status: Ending = "delivered",
    reason: str | None = None,
) -> Run[InputT, ResultT | None]:
    """Return a run that has ended, to give to `context` as a predecessor.

    Args:
        job: The run's job.
        input: The job's model, or a mapping of its wire form.
        result: The result of each of its targets.
        status: The ending of each of its targets.
        reason: Why they were not delivered.

    Raises:
        ValueError: The input or the result does not match its schema.
    """
    [item], now = make_request(job, [input]).items, datetime.now(UTC)
    if result is not None:
        result = checked_result(result, job.result)
        result = job.result.read(result, reveal=True) if job.result else result
    assignments: Any = tuple(
        Assignment(each, status, reason, None, result, (), 0, 0, 0) for each in item.targets
    )
    return Run(
        handle=new_handle(now),
        job=job.name,
        version=job.version,
        scope="",
        status=status,
        input=cast("InputT", item.model),
        priority=0,
        created_at=now,
        run_at=now,
        ended_at=now,
        retry_of=None,
        retried_as=None,
        stranded=None,
        trigger="api",
        schedule=None,
        overrode=None,
        dry_run=False,
        force_full=False,
        assignments=assignments,
    )


@contextmanager
def use_database(app: App, database: str | sa.URL | sa.Engine = "memory://") -> Iterator[App]:
    """Point an App at another database until the block ends, and then close that database.

    Args:
        app: The App, which keeps its handlers, callbacks and schedules.
        database: A URL or an Engine. The default is a new database in memory.

    Yields:
        The same App.
    """
    previous, app._substitute = app._substitute, (temporary := app._open_store(database))
    try:
        yield app
    finally:
        app._substitute = previous
        temporary.database.close()


def drain(
    app: App, *, raise_errors: bool = True, ignore_delays: bool = True, schedules: bool = False
) -> None:
    """Run everything that is queued, one attempt at a time.

    Args:
        app: The App whose handlers and callbacks to run.
        raise_errors: Stop at the first exception from a handler or callback, and raise it. With
            False, failures are retried and recorded as in production.
        ignore_delays: Wait for no delay, backoff or rate. With False, a delayed run stays pending
            until the clock reaches it.
        schedules: Also fire the schedules that are due.

    Raises:
        RuntimeError: A handler raised RetryAfter 1,000 times for one target.
    """
    config = app._worker_config(
        concurrency=1,
        until_idle=True,
        ignore_delays=ignore_delays,
        raise_errors=raise_errors,
        fires_schedules=schedules,
    )
    with app._worker(config) as worker:
        worker.run()


@contextmanager
def eager(app: App, *, raise_errors: bool = True) -> Iterator[App]:
    """Drain the queue after each enqueue, trigger or retry, until the block ends.

    A run in a SQLAlchemy transaction starts when that commits. A run that a handler enqueues starts
    after that handler.

    Args:
        app: The App whose handlers and callbacks to run.
        raise_errors: Raise the first exception from a handler or callback, once the queue is empty.

    Yields:
        The same App.
    """
    previous, app._eager = app._eager, _Eager(app, raise_errors=raise_errors)
    try:
        yield app
    finally:
        app._eager = previous


class _Eager:
    """Drains an App's queue as soon as a worker would be able to see a new run."""

    def __init__(self, app: App, *, raise_errors: bool):
        self._app, self._raise_errors = app, raise_errors
        self._draining, self._is_wanted = threading.Lock(), False
        self._has_runs = WeakKeyDictionary[sa.Connection, bool]()  # In its present transaction.

    def __call__(self, given: Any) -> None:
        """React to a change. `given` is the `connection=` that it was made in, or None."""
        if is_django_connection(given) and self._app._store is not self._app._test_store():
            given.on_commit(self._run)
        elif given is None or is_django_connection(given):
            self._run()
        else:
            if (connection := connection_of(given)) not in self._has_runs:
                sa.event.listen(connection, "commit", self._commit_and_run)
                sa.event.listen(connection, "rollback", self._forget)
            self._has_runs[connection] = True

    def _forget(self, connection: sa.Connection) -> None:
        self._has_runs[connection] = False

    def _commit_and_run(self, connection: sa.Connection) -> None:
        """Commit now, since SQLAlchemy has an event before a Connection's commit but none after."""
        if self._has_runs[connection]:
            self._forget(connection)
            connection.exec_driver_sql("COMMIT")
            self._run()

    def _run(self) -> None:
        """Drain, unless a worker is running already. So a handler's enqueue only queues its run."""
        self._is_wanted = self._app._eager is self
        while self._is_wanted and not self._app._workers and self._draining.acquire(blocking=False):
            try:
                self._is_wanted = False
                drain(self._app, raise_errors=self._raise_errors)
            except Exception:
                # Otherwise the next enqueue would raise the retry's error.
                drain(self._app, raise_errors=False)
                raise
            finally:
                self._draining.release()


_eagerly = eager  # An argument of `fixture` hides the name.


def fixture(app: App, *, eager: bool = False, autouse: bool = False) -> Any:
    """Return a pytest fixture that gives an App an empty queue for each test, and yields the App.

    Assign it to a name in conftest.py. The queue is in memory, unless the App uses Django's
    database. It is then in pytest-django's `db`, which is cleaned up after the test.

    Args:
        app: The App, which keeps its handlers, callbacks and schedules.
        eager: Run each job as it is enqueued, as `eager` does.
        autouse: Give every test the fixture, whether or not it asks.
    """
    import pytest

    def in_memory() -> Iterator[App]:
        with use_database(app), _eagerly(app) if eager else nullcontext():
            yield app

    # pytest-django sets up a test database only if it finds `db` among a fixture's arguments.
    def in_django(db: None) -> Iterator[App]:
        with _eagerly(app) if eager else nullcontext():
            yield app

    return pytest.fixture(autouse=autouse)(in_django if app._django_alias else in_memory)


def advance_clock(app: App, by: timedelta) -> None:
    """Move the database's clock forward, as this App reads it.

    Args:
        app: The App whose clock to move. Other Apps and processes do not see the change.
        by: How far to move the clock.
    """
    app._store.database.advance_clock(by)
