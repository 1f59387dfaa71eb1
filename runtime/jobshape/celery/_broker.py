"""Tells the broker of due runs, and again of those whose messages it has lost."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import islice
from typing import Any

from celery import Celery
from kombu import pools
from kombu.entity import Queue
from kombu.exceptions import OperationalError
from kombu.transport import virtual

from jobshape._clock import monotonic
from jobshape._features.broker import sql
from jobshape._features.broker.sql import MESSAGE_BATCH, Message
from jobshape._log import log
from jobshape._queue.catalog import Catalog
from jobshape._queue.store import Exchange, Store, is_outage
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue.control import unsend
from jobshape._queue.worker.config import POLL_SECONDS
from jobshape._queue.worker.outages import ErrorLog
from jobshape._queue.worker.services import Service, WorkerView
from jobshape.celery._routes import TASK, QueueChooser, QueueOption, is_function, queue_for

_REST_SECONDS = 5  # The pause after a failure, so that an outage does not slow every enqueue.
_TIMEOUT_SECONDS = 2
_TIMEOUTS = ("socket_connect_timeout", "socket_timeout", "read_timeout", "write_timeout")
_NOT_FOUND = 404  # AMQP's code for a queue that does not exist.
# In a queue that is shared, others' messages can hide a lost one. So now and then, after this many
# times `resend_after`, the few oldest are sent again regardless.
_FORCED_RESEND_INTERVALS, _FORCED_RESEND_COUNT = 6, 10


@dataclass
class _Expected:
    """The messages that one queue should hold: all those of `jobs`, and those for `handles`."""

    count: int = 0
    jobs: list[str] = field(default_factory=list)
    handles: list[str] = field(default_factory=list)  # Oldest first.


class Broker(Service):
    """Sends one message for each due attempt. A failure is logged, and a later sweep repairs it.

    As a worker's service it is that sweep. `wake` has it look now, instead of at its next poll.
    """

    is_endless = True

    def __init__(
        self,
        celery: Celery,
        catalog: Catalog,
        queues: Mapping[str, QueueOption],
        resend_after: timedelta,
    ):
        self._celery, self._catalog = celery, catalog
        self._chooser, self.resend_after = QueueChooser(celery, catalog, queues), resend_after
        self._rests_until, self._errors = 0.0, ErrorLog("Sending to the broker")
        self._swept_at: datetime | None = None
        self._news = threading.Event()
        self.wake = self._news.set

    def poll(self, worker: WorkerView, exchange: Exchange | None) -> float:
        if worker.closed.is_set():
            self.wake()
        return 0

    def run(self, worker: WorkerView) -> None:
        resend_at = 0.0
        while not worker.closed.is_set():
            self._news.clear()
            self.send_due(worker.store)
            if monotonic() >= resend_at:
                self.resend_lost(worker.store, worker.capabilities.digests)
                resend_at = monotonic() + self.resend_after.total_seconds() / 2
            self._news.wait(POLL_SECONDS)

    def announce(self, store: Store, handles: Sequence[str]) -> None:
        """Send messages for newly committed runs. This never raises, so the enqueue succeeds."""
        for chunk in chunks(dict.fromkeys(handles), MESSAGE_BATCH):
            take = partial(sql.take_unsent, digests=self._catalog.all_digests(), handles=chunk)
            self._attempt(partial(self._send, store, take))

    def send_due(self, store: Store) -> None:
        """Send a message for every due run that has none."""

        def send() -> None:
            digests = self._catalog.all_digests()
            if store.read(sql.has_unsent, digests):
                take = partial(sql.take_unsent, digests=digests)
                while len(self._send(store, take)) == MESSAGE_BATCH:
                    pass

        self._attempt(send)

    def resend_lost(self, store: Store, digests: Collection[str]) -> None:
        """Send again as many messages as each queue lacks. A long backlog is not sent twice."""

        def resend() -> None:
            now, waiting = store.now(), store.read(sql.outstanding, digests)
            is_time = now - (self._swept_at or now) >= _FORCED_RESEND_INTERVALS * self.resend_after
            self._swept_at = now if is_time else self._swept_at or now
            for queue, expected in self._by_queue(store, digests, waiting).items():
                length = self._length(queue)
                lacking = 0 if length is None else expected.count - length
                self._resend(store, digests, expected, max(lacking, _FORCED_RESEND_COUNT * is_time))

        self._attempt(resend)

    def _resend(
        self, store: Store, digests: Collection[str], expected: _Expected, most: int
    ) -> None:
        """Send again up to `most` of one queue's messages, oldest first."""
        take = partial(sql.take_overdue, digests=digests, jobs=expected.jobs, age=self.resend_after)
        left = dict.fromkeys(expected.handles)
        for remaining in range(most, 0, -MESSAGE_BATCH):
            oldest = list(islice(left, MESSAGE_BATCH))
            sent = self._send(store, partial(take, handles=oldest, most=remaining))
            if len(sent) < MESSAGE_BATCH:
                return
            for each in sent:
                left.pop(each.handle, None)

    def _by_queue(
        self, store: Store, digests: Collection[str], waiting: Mapping[str, int]
    ) -> dict[str, _Expected]:
        """Return what each queue should hold, leaving out the jobs that Celery cannot route."""
        chooser, grouped = self._chooser, defaultdict[str, _Expected](_Expected)

        @cache
        def expected_in(name: str | None, job: str) -> _Expected:
            try:
                return grouped[queue_for(self._celery, name).name]
            except Exception as error:  # noqa: BLE001 - One bad queue must not hold up others.
                log.warning("Runs of %s have no queue to be sent to: %r", job, error)
                return _Expected()

        with_function = [job for job in waiting if is_function(chooser.queues.get(job))]
        for job in (each for each in waiting if each not in with_function):
            expected = expected_in(chooser.queues.get(job), job)
            expected.jobs.append(job)
            expected.count += waiting[job]
        backlog = store.read(sql.backlog, digests, with_function) if with_function else []
        for message, name in chooser.remember(store, backlog).items():
            expected = expected_in(name, message.job)
            expected.handles.append(message.handle)
            expected.count += 1
        return grouped

    def _connection(self) -> Any:
        """Return a connection with timeouts, so that a silent broker cannot block its callers."""
        own = self._celery.conf.broker_transport_options or {}
        options = dict.fromkeys(_TIMEOUTS, _TIMEOUT_SECONDS) | {"max_retries": 0} | own
        options["client-config"] = {  # SQS reads only these. By default, boto waits for minutes.
            "connect_timeout": _TIMEOUT_SECONDS,
            "read_timeout": _TIMEOUT_SECONDS,
            "retries": {"total_max_attempts": 1},
            **(own.get("client-config") or {}),
        }
        return self._celery.connection_for_write(
            connect_timeout=_TIMEOUT_SECONDS, transport_options=options
        )

    def _length(self, queue: str) -> int | None:
        """Return how many messages a queue holds, or None if the broker will not say."""
        with self._connection() as connection:
            channel = connection.channel()
            # Where Kombu emulates AMQP, its passive check misses a queue under `global_keyprefix`.
            is_passive = not isinstance(channel, virtual.Channel)
            try:
                return int(channel.queue_declare(queue, passive=is_passive).message_count)
            except Exception as error:  # noqa: BLE001 - Each transport has errors of its own.
                if getattr(error, "reply_code", None) == _NOT_FOUND:
                    return 0
                log.warning("The length of the queue %s is unknown: %r", queue, error)
                return None

    def _send(self, store: Store, take: Callable[[Transaction], list[Message]]) -> list[Message]:
        """Mark runs as sent with `take`, then publish them, and return their messages.

        The mark is committed first, since a worker would skip a run that is still locked.
        """
        if not (taken := store.write(take)):
            return []
        sent, rejected = 0, dict[str, Exception]()
        queue_of = cache(partial(queue_for, self._celery))
        try:
            names = self._chooser.names(store, taken)
            producers = pools.producers[self._connection()]
            with producers.acquire(block=True, timeout=_TIMEOUT_SECONDS) as producer:
                producer.connection.ensure_connection(max_retries=0)
                for each in taken:
                    try:
                        self._publish(producer, each.handle, queue_of(names[each]))
                    except OperationalError:
                        raise
                    except Exception as error:  # noqa: BLE001 - One bad queue must not hold up others.
                        rejected[each.job] = error
                    sent += 1
        finally:
            if unsent := [each.handle for each in taken[sent:]]:
                store.write(unsend, unsent)
        for job, why in rejected.items():
            log.warning(
                "Runs of %s could not be sent to their queue, and count as lost: %r", job, why
            )
        return taken

    def _publish(self, producer: Any, handle: str, queue: Queue) -> None:
        # The nameless exchange delivers straight to the queue. The exchange of a host's route could
        # lead elsewhere, or nowhere once a flush of Redis has removed its bindings.
        options = {"queue": queue, "exchange": "", "exchange_type": "direct", "retry": False}
        self._celery.send_task(
            TASK, [handle], producer=producer, add_to_parent=False, ignore_result=True, **options
        )

    def _attempt(self, work: Callable[[], object]) -> None:
        if monotonic() < self._rests_until:
            return
        try:
            work()
            self._errors.recovered()
        except Exception as error:  # noqa: BLE001 - Each transport has errors of its own.
            if is_outage(error):
                self._errors.failed(error)
            else:
                self._rests_until = monotonic() + _REST_SECONDS
                log.warning("Runs could not be sent to the broker, and will be later: %r", error)
