"""Tells the broker of due runs, and again of those whose messages it has lost."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial

from celery import Celery

from jobshape._catalog import Catalog
from jobshape._store import messages
from jobshape._store.database import Database, Transaction, chunks, is_outage, log
from jobshape._store.messages import Message

TASK = "jobshape.run"

_REST_SECONDS = 5  # After a failure, so that a broker that is away does not slow every enqueue.
_ALWAYS_RESENT = 10  # In a queue that is shared, others' messages can hide a lost one.


class Broker:
    def __init__(
        self, celery: Celery, catalog: Catalog, queues: Mapping[str, str], resend_after: timedelta
    ):
        self._celery, self._catalog = celery, catalog
        self._queues, self.resend_after = queues, resend_after
        self._rests_until = 0.0

    def announce(self, database: Database, handles: Sequence[str]) -> None:
        """The runs are committed, so nothing here may fail its caller: a sweep makes up for it."""
        take = partial(messages.take_unsent, digests=self._catalog.all_digests())
        for chunk in chunks(dict.fromkeys(handles)):
            self._attempt(partial(self._send, database, partial(take, handles=chunk)))

    def send_due(self, database: Database) -> None:
        def send() -> None:
            digests = self._catalog.all_digests()
            if database.read(partial(messages.has_unsent, digests=digests)):
                take = partial(messages.take_unsent, digests=digests)
                while self._send(database, take) == messages.BATCH:
                    pass

        self._attempt(send)

    def resend_lost(self, database: Database, digests: Collection[str]) -> None:
        """As many as the queue is short of, so that a long backlog is not sent over and over."""

        def resend() -> None:
            waiting = database.read(partial(messages.outstanding, digests=digests))
            for queue in set(map(self.queue_of, waiting)):
                jobs = [job for job in waiting if self.queue_of(job) == queue]
                short = max(sum(waiting[job] for job in jobs) - self._length(queue), _ALWAYS_RESENT)
                take = partial(
                    messages.take_overdue, digests=digests, jobs=jobs, age=self.resend_after
                )
                while (
                    short > 0 and self._send(database, partial(take, most=short)) == messages.BATCH
                ):
                    short -= messages.BATCH

        self._attempt(resend)

    def queue_of(self, job: str) -> str:
        return self._queues.get(job) or str(self._celery.amqp.router.route({}, TASK)["queue"].name)

    def _length(self, queue: str) -> int:
        with self._celery.connection_for_write() as connection:
            try:
                declared = connection.channel().queue_declare(queue, passive=True)
            except connection.channel_errors:  # To Redis, an empty queue does not exist.
                return 0
            return int(declared.message_count)

    def _send(self, database: Database, take: Callable[[Transaction], list[Message]]) -> int:
        """The mark is committed first, since a worker would skip a run that is still locked."""
        taken, sent = database.write(take), 0
        try:
            with self._celery.producer_or_acquire() as producer:
                if taken:
                    producer.connection.ensure_connection(max_retries=0)
                for handle, job in taken:
                    options = {"queue": self.queue_of(job), "ignore_result": True, "retry": False}
                    self._celery.send_task(
                        TASK, [handle], producer=producer, add_to_parent=False, **options
                    )
                    sent += 1
        finally:
            if unsent := [handle for handle, _ in taken[sent:]]:
                database.write(partial(messages.unsend, handles=unsent))
        return sent

    def _attempt(self, work: Callable[[], object]) -> None:
        if time.monotonic() < self._rests_until:
            return
        try:
            work()
        except Exception as error:  # noqa: BLE001 - Each transport has errors of its own.
            if not is_outage(error):  # Workers report the database's themselves.
                self._rests_until = time.monotonic() + _REST_SECONDS
                log.warning("Runs could not be sent to the broker, and will be later: %r", error)
