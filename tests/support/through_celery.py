"""An App whose every attempt starts from a message in a real Redis."""

import threading
import uuid
from contextlib import contextmanager
from datetime import timedelta

from celery import Celery, signals
from celery.contrib.testing.worker import start_worker
from jobshape import App
from jobshape._store.events import callbacks
from jobshape._store.queue.due import ClaimQuery
from jobshape._store.schedules import places
from jobshape.celery._broker import TASK, Broker
from jobshape.celery._engine import Engine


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
        self._engine.broker.send_due(self._database)
        with self._fleet.celery.connection_for_read() as connection:
            channel = connection.channel()
            while message := channel.basic_get(self._queue, no_ack=True):
                self.inbox += message.decode()[0]
        return self.inbox

    def work(self, *, until_idle=False, **_):
        duties = self._duties()
        duties.prepare()
        started = self._read(lambda transaction: transaction.now)
        jobs = [each.job for each in duties.handlers]
        versions = [version for job in jobs for version in job.versions]
        offer = ClaimQuery({job.name: None for job in jobs}, self._catalog.digests(*versions))

        def is_idle(transaction):
            ticks = (
                each.next_fire(places(transaction).get(each.name), transaction.now)
                for each in duties.schedules
            )
            return not (
                any(due and due <= transaction.now for due in ticks)
                or callbacks.any_behind(transaction, "", duties.callbacks, transaction.now, started)
                or not offer.is_idle(transaction, transaction.now)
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
                while not (self._stopped.wait(0.02) or (until_idle and self._read(is_idle))):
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
