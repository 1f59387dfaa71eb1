"""Gives a Celery task's options the same meaning in jobshape, and notes those that have none."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded
from celery.utils.time import rate as per_second

from jobshape_gen.adopt.celery.bodies import Body, read_body
from jobshape_gen.adopt.celery.loading import summary

UNLIMITED = 2**31 - 1  # The highest `max_attempts`.
_HOOKS = {"before_start", "on_success", "on_failure", "on_retry", "after_return", "__call__"}
_LONGEST_WINDOW, _MOST_STARTS = 86_400, 1_000_000  # The bounds of `x-job.rate`.

Lose = Callable[[str], None]


@dataclass(frozen=True)
class Options:
    """A task's options in jobshape's terms."""

    handler: dict[str, Any]  # The keyword arguments of `App.handler`.
    never_retried: tuple[type, ...]  # The exceptions to `retry_on`.
    needs_request: bool  # Whether the function may use `self.request` or `retry`.
    rate: dict[str, Any] | None  # The schema's `x-job.rate`.
    queue: str | None


def read_options(task: Any, lose: Lose) -> Options:
    """Translate a task's options, and call `lose` with each thing that does not carry over."""
    body = read_body(task)
    handler = _retries(task, body, lose) | _timeout(task, body, lose)
    if not (task.acks_late or getattr(task, "retry_on_worker_lost", False)):
        handler["max_crashes"] = 1
    for loss in _other_losses(task, body):
        lose(loss)
    return Options(
        handler=handler,
        never_retried=tuple(getattr(task, "dont_autoretry_for", ())) if _autoretries(task) else (),
        needs_request=body.is_bound or bool(body.retries) or "current_task" in body.names,
        rate=_rate(task, lose),
        queue=_queue(task, lose),
    )


def _autoretries(task: Any) -> tuple[type, ...]:
    return tuple(getattr(task, "autoretry_for", ()))


def _retries(task: Any, body: Body, lose: Lose) -> dict[str, Any]:
    """Return the retry options. Celery retries only for `autoretry_for` or a call of `retry`."""
    given = getattr(task, "retry_kwargs", None) or {}
    default = math.inf if task.max_retries is None else task.max_retries
    automatic = default if given.get("max_retries") is None else given["max_retries"]
    limits = [automatic] if _autoretries(task) else []
    explicit = [_limit_of(call, default) for call in body.retries] + [None] * body.lends_task
    if None in explicit:
        lose("a limit that a call of retry() may set at run time; check max_attempts")
    limits += (max(default, automatic) if each is None else each for each in explicit)
    options: dict[str, Any] = {"max_attempts": int(min(max([0, *limits]) + 1, UNLIMITED))}
    if options["max_attempts"] == 1:
        return options
    options["retry_on"] = _autoretries(task)
    if not _autoretries(task):
        return options
    if factor := float(getattr(task, "retry_backoff", False)):
        first, longest = int(max(1, factor)), int(getattr(task, "retry_backoff_max", 600))
    else:
        countdown = given.get("countdown")
        first = longest = task.default_retry_delay if countdown is None else countdown
    if others := sorted(given.keys() - {"max_retries", "countdown"}):
        lose(f"{', '.join(others)} in retry_kwargs")
    return options | {
        "backoff": timedelta(seconds=first),
        "max_backoff": timedelta(seconds=longest),
    }


def _limit_of(call: ast.Call, default: float) -> float | None:
    """Return how many retries a call of `retry` allows, or None if only running it would tell."""
    keywords = {each.arg: each.value for each in call.keywords}
    given = keywords.get("max_retries")
    if isinstance(given, ast.Constant) and isinstance(given.value, int | None):
        return default if given.value is None else given.value
    return None if given or None in keywords else default


def _timeout(task: Any, body: Body, lose: Lose) -> dict[str, timedelta]:
    """Return the timeout. A soft limit ends a task too, unless the task catches its exception."""
    conf = task.app.conf  # Older versions of Celery do not copy these settings to the task.
    soft = task.soft_time_limit or conf.task_soft_time_limit
    hard = task.time_limit or conf.task_time_limit
    if soft and "SoftTimeLimitExceeded" in body.names:
        lose("SoftTimeLimitExceeded, which a handler never gets; check ctx.cancelled instead")
        soft = None if hard else soft
    if not (seconds := min(filter(None, (soft, hard)), default=None)):
        return {}
    was_retried = seconds == soft and issubclass(SoftTimeLimitExceeded, _autoretries(task))
    if was_retried != issubclass(TimeoutError, _autoretries(task)):
        now = "is no longer" if was_retried else "is now"
        lose(f"what follows the time limit: it counts as TimeoutError, and so {now} retried")
    return {"timeout": timedelta(seconds=seconds)}


def _rate(task: Any, lose: Lose) -> dict[str, Any] | None:
    """Return the `x-job.rate` for a `rate_limit`."""
    if task.app.conf.worker_disable_rate_limits or not (speed := per_second(task.rate_limit)):
        return None
    # Celery spaces the starts evenly, so "10/m" is one in 6 s. Faster rates count by the second.
    exact = Fraction(speed).limit_denominator(_LONGEST_WINDOW * 1000)
    limit = max(1, math.floor(exact))
    seconds = limit / exact
    if not 0 < seconds <= _LONGEST_WINDOW or limit > _MOST_STARTS:
        lose(f"rate_limit={task.rate_limit!r}, which x-job.rate cannot express")
        return None
    lose("rate_limit was for each worker, but x-job.rate is for all; multiply it by their number")
    length = int(seconds) if seconds.denominator == 1 else round(float(seconds), 3)
    return {"by": [], "limit": limit, "seconds": length}


def _queue(task: Any, lose: Lose) -> str | None:
    """Return the queue to which a plain `delay()` sends a task, or None for the default."""
    amqp = task.app.amqp
    if any(not hasattr(each, "patterns") for each in amqp.routes):
        lose(
            "a router's choice by arguments, if it makes one; put a function of the input in QUEUES"
        )
    own = {name: getattr(task, name, None) for name in ("queue", "exchange", "routing_key")}
    try:
        route = amqp.router.route({k: v for k, v in own.items() if v}, task.name, task_type=task)
    except Exception as error:  # noqa: BLE001 - A router is the user's code.
        lose(f"its queue, since routing it without arguments raised {summary(error)}")
        return None
    queue = route.get("queue")
    if queue is None or (queue == amqp.default_queue and route.get("exchange")):
        lose("a route by exchange or routing key; name the queue in QUEUES")
        return None
    return None if queue.name == amqp.default_queue.name else str(queue.name)


def _other_losses(task: Any, body: Body) -> Iterator[str]:
    kind = type(task)
    for base in kind.__mro__[1:]:
        is_foreign = base.__module__.partition(".")[0] in ("abc", "builtins", "celery", "typing")
        if not is_foreign and base is not task.app.Task:
            yield f"the base class {base.__module__}.{base.__qualname__}, which handlers bypass"
    yield from (
        f"its {name} method, which handlers bypass" for name in sorted(_HOOKS & {*vars(kind)})
    )
    for name, option in (("priority", "priority"), ("expires", "expires_at")):
        if getattr(task, name) is not None:
            yield f"{name}={getattr(task, name)!r}; give {option}= to each enqueue"
    if body.returns_value and not task.ignore_result:
        yield "its return value; if a caller reads it, add a result schema and return it"
    for name in sorted(body.names & {"Ignore", "Reject"}):
        yield f"raising {name}, which now counts as an error; return, or raise Fail or RetryAfter"
    for name in sorted(body.own_attributes & {"add_to_chord", "replace", "update_state"}):
        yield f"self.{name}, which needs a Celery message; use the handler's ctx"
    for call in body.retries:
        if call.args or {each.arg for each in call.keywords} & {"args", "kwargs", "queue", "throw"}:
            yield "the args, kwargs, queue or throw of retry(); a retry keeps its input and queue"
