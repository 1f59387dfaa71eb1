"""Tells the broker of due runs, and again of those whose messages it has lost."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from celery import Celery
from kombu import pools
from kombu.exceptions import OperationalError

from jobshape._catalog import Catalog
from jobshape._log import log
from jobshape._store import MESSAGE_BATCH, Store, is_outage
from jobshape._worker.outages import ErrorLog

TASK = "jobshape.run"

_REST_SECONDS = 5  # The pause after a failure, so that an outage does not slow every enqueue.
_TIMEOUT_SECONDS = 2
_TIMEOUTS = ("socket_connect_timeout", "socket_timeout", "read_timeout", "write_timeout")
# In a queue that is shared, others' messages can hide a lost one. So now and then, after this many
# times `resend_after`, the few oldest are sent again regardless.
_FORCED_RESEND_INTERVALS, _FORCED_RESEND_COUNT = 6, 10


class Broker:
    """Sends one message for each due attempt. A failure is logged, and a later sweep repairs it."""

    def __init__(
        self, celery: Celery, catalog: Catalog, queues: Mapping[str, str], resend_after: timedelta
    ):
        self._celery, self._catalog = celery, catalog
        self._queues, self.resend_after = queues, resend_after
        self._rests_until, self._errors = 0.0, ErrorLog("Sending to the broker")
        self._swept_at: datetime | None = None

    def announce(self, store: Store, handles: Sequence[str]) -> None:
        """Send messages for newly committed runs. This never raises, so the enqueue succeeds."""
        digests, unique = self._catalog.all_digests(), list(dict.fromkeys(handles))
        for start in range(0, len(unique), MESSAGE_BATCH):
            take = partial(store.take_unsent, digests, unique[start : start + MESSAGE_BATCH])
            self._attempt(partial(self._send, store, take))

    def send_due(self, store: Store) -> None:
        """Send a message for every due run that has none."""

        def send() -> None:
            digests = self._catalog.all_digests()
            if store.has_unsent(digests):
                while self._send(store, partial(store.take_unsent, digests)) == MESSAGE_BATCH:
                    pass

        self._attempt(send)

    def resend_lost(self, store: Store, digests: Collection[str]) -> None:
        """Send again as many messages as each queue lacks. A long backlog is not sent twice."""

        def resend() -> None:
            now, waiting = store.now(), store.outstanding_messages(digests)
            is_time = now - (self._swept_at or now) >= _FORCED_RESEND_INTERVALS * self.resend_after
            self._swept_at = now if is_time else self._swept_at or now
            for queue in set(map(self.queue_of, waiting)):
                jobs = [job for job in waiting if self.queue_of(job) == queue]
                short = max(
                    sum(waiting[job] for job in jobs) - self._length(queue),
                    _FORCED_RESEND_COUNT * is_time,
                )
                take = partial(store.take_overdue, digests, jobs, self.resend_after)
                while short > 0 and self._send(store, partial(take, short)) == MESSAGE_BATCH:
                    short -= MESSAGE_BATCH

        self._attempt(resend)

    def queue_of(self, job: str) -> str:
        return self._queues.get(job) or str(self._celery.amqp.router.route({}, TASK)["queue"].name)

    def _connection(self) -> Any:
        """Return a connection with timeouts, so that a silent broker cannot block its callers."""
        options = dict.fromkeys(_TIMEOUTS, _TIMEOUT_SECONDS) | {"max_retries": 0}
        options |= self._celery.conf.broker_transport_options or {}
        return self._celery.connection_for_write(
            connect_timeout=_TIMEOUT_SECONDS, transport_options=options
        )

    def _length(self, queue: str) -> int:
        with self._connection() as connection:
            try:
                declared = connection.channel().queue_declare(queue, passive=True)
            except connection.channel_errors:  # To Redis, an empty queue does not exist.
                return 0
            return int(declared.message_count)

    def _send(self, store: Store, take: Callable[[], list[tuple[str, str]]]) -> int:
        """Mark runs as sent with `take`, then publish them, and return how many were handled.

        The mark is committed first, since a worker would skip a run that is still locked.
        """
        if not (taken := take()):
            return 0
        sent, rejected = 0, dict[str, Exception]()
        try:
            producers = pools.producers[self._connection()]
            with producers.acquire(block=True, timeout=_TIMEOUT_SECONDS) as producer:
                producer.connection.ensure_connection(max_retries=0)
                for handle, job in taken:
                    try:
                        self._publish(producer, handle, job)
                    except OperationalError:
                        raise
                    except Exception as error:  # noqa: BLE001 - One bad queue must not hold up others.
                        rejected[job] = error
                    sent += 1
        finally:
            if unsent := [handle for handle, _ in taken[sent:]]:
                store.unsend(unsent)
        for job, why in rejected.items():
            log.warning(
                "Runs of %s could not be sent to their queue, and count as lost: %r", job, why
            )
        return sent

    def _publish(self, producer: Any, handle: str, job: str) -> None:
        options = {"queue": self.queue_of(job), "ignore_result": True, "retry": False}
        self._celery.send_task(TASK, [handle], producer=producer, add_to_parent=False, **options)

    def _attempt(self, work: Callable[[], object]) -> None:
        if time.monotonic() < self._rests_until:
            return
        try:
            work()
            self._errors.recovered()
        except Exception as error:  # noqa: BLE001 - Each transport has errors of its own.
            if is_outage(error):
                self._errors.failed(error)
            else:
                self._rests_until = time.monotonic() + _REST_SECONDS
                log.warning("Runs could not be sent to the broker, and will be later: %r", error)
