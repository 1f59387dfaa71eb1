"""Chooses the one queue of each message, since the sweep must know which queue to measure.

Its name may be a function of the run's input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeGuard

from celery import Celery
from kombu.entity import Queue
from kombu.transport.virtual.exchange import STANDARD_EXCHANGE_TYPES

from jobshape._errors import TableMismatch
from jobshape._features.broker.sql import MESSAGE_BATCH, Message
from jobshape._log import log
from jobshape._queue.catalog import Catalog
from jobshape._queue.store import Store
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.queue.inputs import load_models
from jobshape._queue.worker.attempts import describe
from jobshape._secrets.scrubber import Scrubber
from jobshape.model import Model

TASK = "jobshape.run"
QueueOption = str | Callable[[Any], str | None]
_JOB = attrgetter("job")


def is_function(option: object) -> TypeGuard[Callable[[Any], str | None]]:
    return callable(option) and not isinstance(option, Queue)


class QueueChooser:
    """Applies the `queues` option of `attach`. The name None stands for the default queue."""

    def __init__(self, celery: Celery, catalog: Catalog, queues: Mapping[str, Any]):
        self._celery, self._catalog, self.queues = celery, catalog, queues
        self._remembered: dict[Message, str | None] = {}

    def names(self, store: Store, messages: Iterable[Message]) -> dict[Message, str | None]:
        """Return each message's queue, in the order given. Only a function needs inputs read."""
        known = self._remembered
        names = {each: known.get(each, self.queues.get(each.job)) for each in messages}
        unknown = sorted((each for each in names if is_function(names[each])), key=_JOB)
        for job, of_job in groupby(unknown, _JOB):
            for chunk in chunks(list(of_job), MESSAGE_BATCH):
                try:
                    inputs = store.read_inputs(load_models, chunk)
                except TableMismatch as error:  # One job's table must not hold up other jobs.
                    log.warning("Runs of %s go to the default queue: %s", job, error)
                    inputs = {}
                names |= {each: self._choose(each, inputs.get(each.handle)) for each in chunk}
        return names

    def remember(self, store: Store, backlog: Iterable[Message]) -> dict[Message, str | None]:
        """Return what `names` does, and keep it, so that the next sweep reads only new inputs."""
        self._remembered = self.names(store, backlog)
        return self._remembered

    def _choose(self, message: Message, stored: Model | None) -> str | None:
        """Call a job's function. If that fails, the run must still reach some worker."""
        version = self._catalog.reader(message.job, message.digest)
        if stored is None or version is None:  # The worker that claims the run reports this.
            return None
        scrub = Scrubber(stored)
        try:
            current = self._catalog.upgraded(version, stored)
            scrub.add(current)
            name: object = self.queues[message.job](current)
            if not isinstance(name, str | None):
                raise TypeError(f"expected a name or None, not one of type {type(name).__name__}")
            queue_for(self._celery, name)  # This raises for a queue that Celery refuses.
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # noqa: BLE001 - This runs the user's code.
            log.warning(
                "The queue of %s %s could not be chosen, so it goes to the default queue: %s",
                message.job,
                message.handle,
                describe(error, scrub)[0],
            )
            return None
        return name


def queue_for(celery: Celery, named: str | None) -> Queue:
    """Return the named queue, or with None, the one to which `task_routes` leads the task."""
    route = celery.amqp.router.route({"queue": named} if named else {}, TASK)
    queue: Queue = route.get("queue") or _queue_bound_to(celery, route)
    return queue


def _queue_bound_to(celery: Celery, route: Mapping[str, Any]) -> Queue:
    """Return the first queue that a route's exchange and routing key reach, or else the default."""
    default: Queue = celery.amqp.default_queue
    if not route.get("exchange") and default.exchange.type == "direct":
        return default  # Celery ignores such a route's routing key.
    exchange: Any = route.get("exchange") or default.exchange
    name, key = getattr(exchange, "name", exchange), route.get("routing_key") or ""
    declared: Mapping[str, Queue] = celery.amqp.queues
    for queue in declared.values():
        if any(_matches(each, name, key) for each in (queue, *queue.bindings)):
            return queue
    return default


def _matches(binding: Any, exchange: str, key: str) -> bool:
    """Return whether a binding receives what is published to an exchange with a routing key."""
    bound = binding.exchange
    if not bound or bound.name != exchange or bound.type not in STANDARD_EXCHANGE_TYPES:
        return False
    kind: Any = STANDARD_EXCHANGE_TYPES[bound.type]
    rules = kind(channel=None)
    table = [rules.prepare_bind("queue", exchange, binding.routing_key or "", None)]
    return bool(rules.lookup(table, exchange, key, None))
