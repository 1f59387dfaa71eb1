"""An App whose every attempt starts from a message in a real Redis."""

import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from celery import Celery, signals
from celery.contrib.testing.worker import start_worker
from jobshape import App
from jobshape._features.schedules.sql import states as states_of_schedules
from jobshape._queue.rules.starting import Capabilities
from jobshape.celery._broker import Broker
from jobshape.celery._engine import Engine
from jobshape.celery._routes import TASK

# `Store.is_idle` does not wait for a worker that renews its lease after the time that it is given.
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)


def _leave_logging_alone(**_):
    pass


class Fleet:
    """One Celery worker in this process, for whichever App is working. Starting one is slow."""

    def __init__(self, redis):
        self.celery, self.engine = Celery(broker=redis, set_as_current=False), None
        self.celery.conf.broker_transport_options = {"polling_interval": 0.05}
        signals.setup_logging.connect(_leave_logging_alone)

        @self.celery.task(name=TASK, shared=False)
        def run(handle):
            if self.engine:
                self.engine.run(handle)

    @contextmanager
    def running(self):
        options = {"pool": "threads", "concurrency": 10, "perform_ping_check": False}
        with start_worker(self.celery, **options):
            yield self


class CeleryApp(App):
    def __init__(self, url, fleet):
        super().__init__(url)
        self._fleet, self._stopped = fleet, threading.Event()
        self._queue, self.inbox = f"held-{uuid.uuid4().hex}", []
        # Until it works, its messages go to a queue that only a Hand reads.
        self._queues = Everywhere(self._queue)
        broker = Broker(fleet.celery, self._catalog, self._queues, timedelta(hours=1000))
        self._engine = Engine(fleet.celery, self, broker)

    def receive(self):
        """Sweeps, and adds the handle of each new message to `inbox`."""
        self._engine.broker.send_due(self._store)
        with self._fleet.celery.connection_for_read() as connection:
            channel = connection.channel()
            while message := channel.basic_get(self._queue, no_ack=True):
                self.inbox += message.decode()[0]
        return self.inbox

    def work(self, *, until_idle=False, **_):
        config, store = self._worker_config(), self._store
        config.prepare()
        started, jobs = store.now(), [each.job for each in config.handlers]
        digests = self._catalog.digests(*(version for job in jobs for version in job.versions))
        capabilities = Capabilities({e.job.name: e.policy for e in config.handlers}, digests)

        def is_idle():
            now, states = store.read(states_of_schedules)
            ticks = [
                each.next_fire(states.get(each.name), now)
                for each in self._schedules.by_name.values()
            ]
            return not any(due and due <= now for due in ticks) and store.is_idle(
                capabilities, "", config.callbacks, _NEVER, started
            )

        self._stopped.clear()
        self._fleet.engine, self._queues.name = self._engine, "celery"
        for handle in self.receive():
            self._fleet.celery.send_task(TASK, [handle])
        self.inbox.clear()
        with self._engine.sweeper() as sweeper:
            sweeping = threading.Thread(target=sweeper.run)
            sweeping.start()
            self._workers.add(self)
            try:
                while not (self._stopped.wait(0.02) or (until_idle and is_idle())):
                    pass
            finally:
                self._workers.discard(self)
                self._fleet.engine, self._queues.name = None, self._queue
                sweeper.stop()
                sweeping.join()
                self._engine.stop()

    def wake(self):
        pass

    def stop(self):
        self._stopped.set()


class Everywhere:
    """Routes every job to one queue."""

    def __init__(self, name):
        self.name = name

    def get(self, job):
        return self.name
