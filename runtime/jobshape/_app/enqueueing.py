"""Asking for work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import sqlalchemy as sa

from jobshape._app.base import Base
from jobshape._job import InputT, Job, TargetT
from jobshape._records import (
    Enqueued,
)
from jobshape._rules.requests import Request, make_request
from jobshape._store.queue.enqueue import Answer, admit, store

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class EnqueueOptions(TypedDict, total=False):
    scope: str
    run_at: datetime | None  # Not before this moment.
    debounce: timedelta | None  # Not before this long from now, even in a run that has not begun.
    priority: int  # Higher starts first.
    idempotency_key: str | None  # A repeat gets the first answer, until those runs are pruned.


class Enqueueing(Base):
    def enqueue(
        self,
        job: Job[InputT, TargetT],
        input: InputT | Mapping[str, Any],
        *,
        connection: sa.Connection | Session | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[Enqueued[TargetT]]:
        """One answer for each distinct target. With `connection`, the caller commits."""
        return self.enqueue_many(job, [input], connection=connection, **options)[0]

    def enqueue_many(
        self,
        job: Job[InputT, TargetT],
        inputs: Iterable[InputT | Mapping[str, Any]],
        *,
        connection: sa.Connection | Session | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[list[Enqueued[TargetT]]]:
        """All of them in one transaction, or none. The options are for the batch as a whole."""
        request = self._request(job, inputs, options, joins=connection is not None)
        if connection is not None:
            return self._enqueue_within(connection, request)
        answers = self._waking(store(self._database, self._catalog, request))
        if self._announce:
            self._announce([each.handle for answer in answers for each in answer])
        return answers

    def _request(
        self, job: Job[Any, Any], inputs: Iterable[Any], options: EnqueueOptions, *, joins: bool
    ) -> Request:
        if unknown := options.keys() - EnqueueOptions.__annotations__.keys():
            known = ", ".join(["connection", *EnqueueOptions.__annotations__])
            raise TypeError(f"enqueue has no option {min(unknown)!r}; its options are {known}")
        request = make_request(self._catalog.know(job), inputs, **options)
        if not (joins and self._database.is_sqlite):  # The caller may hold SQLite's one lock.
            self._prepare(job)
        return request

    def _enqueue_within(self, given: Any, request: Request) -> list[Answer]:
        connection = _connection_of(given)
        with self._database.borrow(
            connection, lambda: self._setup.require_same(connection)
        ) as transaction:
            self._setup.ensure([request.job], self._registry.wants(), transaction)
            return admit(transaction, self._catalog, request)


def is_async(given: object) -> bool:
    """Recognize SQLAlchemy's async connections and sessions. Importing them would need greenlet."""
    return hasattr(given, "run_sync") or iscoroutinefunction(getattr(given, "connection", None))


def _connection_of(given: Any) -> sa.Connection:
    if is_async(given):
        raise TypeError("an async connection needs `await app.aio.enqueue(...)`")
    is_session = hasattr(given, "get_bind")  # A scoped_session is not a Session, but acts as one.
    connection = given.connection() if is_session else given
    if not isinstance(connection, sa.Connection):
        kind = f"{type(given).__module__}.{type(given).__qualname__}".removeprefix("builtins.")
        raise TypeError(
            f"connection= should be a SQLAlchemy Connection or Session, not {kind}; "
            "get one from `engine.begin()` or `Session(engine)`"
        )
    return connection
