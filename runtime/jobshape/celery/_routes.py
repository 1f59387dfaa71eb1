"""Chooses the one queue of a job's messages, since the sweep must know which queue to measure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from celery import Celery
from kombu.entity import Queue
from kombu.transport.virtual.exchange import STANDARD_EXCHANGE_TYPES

TASK = "jobshape.run"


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
