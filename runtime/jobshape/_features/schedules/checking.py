"""Checks the arguments of `App.schedule`, and makes a definition of them."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pydantic import ValidationError

from jobshape._features.schedules.cadence import make_cadence
from jobshape._features.schedules.definition import Definition
from jobshape._job import Job
from jobshape._queue.registry import check_plain
from jobshape._queue.rules.requests import make_request
from jobshape._queue.rules.upgrading import summarize_errors
from jobshape._text import storable


def define(
    name: str,
    job: Job[Any, Any],
    input: Any,
    when: tuple[Any, Any, Any, Any],
    retired: str | None,
    scope: str,
    priority: int,
    clock_offset: Callable[[], timedelta],
) -> Definition:
    """Return a checked definition. `when` holds the `cron`, `every`, `at` and `timezone`."""
    if not isinstance(name, str) or not 0 < len(name) <= 255 or not name.isprintable():
        raise ValueError(f"a schedule's name is a line of up to 255 characters, not {name!r}")
    try:
        if retired is not None and not (isinstance(retired, str) and retired.strip()):
            raise ValueError("retired should be the reason, as text")
        cadence = make_cadence(*when)
        request = make_request(
            job, [] if callable(input) else [input], scope=scope, priority=priority
        )
        if callable(input):
            check_plain(input, "due time")
    except ValidationError as error:
        raise ValueError(
            f"the schedule {name}: its input is not valid: {summarize_errors(error)}"
        ) from None
    except (OverflowError, TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"the schedule {name}: {error}") from None
    given = input if callable(input) else request.items[0].model
    started, skew = time.monotonic(), clock_offset()

    def age() -> timedelta:
        return timedelta(seconds=time.monotonic() - started) + clock_offset() - skew

    return Definition(name, job, given, cadence, storable(retired), scope, priority, age)
