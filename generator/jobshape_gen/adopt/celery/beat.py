"""Turns Celery beat's entries into the arguments of `App.schedule`."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from celery.beat import BeatLazyFunc
from celery.schedules import crontab, maybe_schedule, schedule
from cronsim import CronSim
from jobshape.codegen import is_credential, rewrite, validator_for
from pydantic_core import to_jsonable_python

from jobshape_gen.adopt.celery.options import Lose
from jobshape_gen.adopt.signatures import call_signature
from jobshape_gen.load.x_types import add_patterns

_TIMING = ("is_due", "remaining_estimate", "remaining_delta")
_SHORTEST, _LONGEST = timedelta(milliseconds=100), timedelta(days=3660)  # The bounds of `every`.
_BY_FUNCTION = "give app.schedule an input function"


class StaysInBeat(Exception):
    """An entry that no schedule could be written for. The message says why, and what to do."""


@dataclass(frozen=True)
class Entry:
    """A beat entry in jobshape's terms."""

    input: dict[str, Any]
    when: dict[str, Any]  # The `cron` and `timezone` of `App.schedule`, or its `every`.
    weekdays: list[int]  # If there are any, ticks on other days are skipped. Monday is 1.


def read_entry(entry: Mapping[str, Any], task: Any, schema: dict[str, Any], lose: Lose) -> Entry:
    """Translate a beat entry, and call `lose` with each thing that does not carry over.

    Raises:
        StaysInBeat: A schedule would run at other times, or with other arguments.
    """
    times = maybe_schedule(entry["schedule"], entry.get("relative", False), task.app)
    when, weekdays = _when(times)
    given = _input(entry, task, schema)
    if times.nowfun:
        lose("its nowfun; check the schedule's time zone")
    for name in sorted(entry.get("options") or {}):
        lose(f"the beat option {name}")
    return Entry(given, when, weekdays)


def _when(times: Any) -> tuple[dict[str, Any], list[int]]:
    kind = type(times)
    base = next((each for each in (crontab, schedule) if isinstance(times, each)), None)
    if base is None or any(getattr(kind, n, None) is not getattr(base, n, None) for n in _TIMING):
        raise StaysInBeat(
            f"{kind.__module__}.{kind.__qualname__} decides when it is due; "
            f"{_BY_FUNCTION} that returns None to skip a tick"
        )
    if base is schedule:
        if not _SHORTEST <= times.run_every <= _LONGEST:
            raise StaysInBeat("a schedule's interval is from 0.1 s to ten years")
        return {"every": times.run_every}, []
    days, weekdays = _field(times.day_of_month, 1, 31), _field(times.day_of_week, 0, 6)
    # Celery needs both the day of the month and the weekday to match. For cron, either is enough.
    needs_both = "*" not in (days, weekdays)
    clock = _field(times.minute, 0, 59, steps=True), _field(times.hour, 0, 23, steps=True)
    cron = " ".join(
        [*clock, days, _field(times.month_of_year, 1, 12), "*" if needs_both else weekdays]
    )
    next(CronSim(cron, datetime.now(UTC)))  # This raises for a date such as 30 February.
    only_on = sorted(day or 7 for day in times.day_of_week) if needs_both else []
    return {"cron": cron, "timezone": times.tz}, only_on


def _field(values: Collection[int], low: int, high: int, *, steps: bool = False) -> str:
    """Write a field of a cron expression from its values, since Celery's syntax is not cron's."""
    ordered = sorted(values)
    for step in range(1, high // 2 + 2 if steps else 2):
        if ordered == list(range(low, high + 1, step)):
            return "*" if step == 1 else f"*/{step}"
    spans = ([v for _, v in run] for _, run in groupby(enumerate(ordered), lambda x: x[1] - x[0]))
    return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def _input(entry: Mapping[str, Any], task: Any, schema: dict[str, Any]) -> dict[str, Any]:
    args, kwargs = entry.get("args") or (), entry.get("kwargs") or {}
    if any(isinstance(each, BeatLazyFunc) for each in (*args, *kwargs.values())):
        raise StaysInBeat(f"it computes an argument at each tick; {_BY_FUNCTION}")
    try:
        bound = call_signature(task.run).bind(*args, **kwargs)
    except TypeError as error:
        raise StaysInBeat(f"its arguments do not fit the task: {error}") from None
    try:
        text = json.dumps(to_jsonable_python(bound.arguments), allow_nan=False)
    except ValueError:
        raise StaysInBeat("an argument has no JSON form") from None
    given: dict[str, Any] = json.loads(text)
    # Such a value often comes from the environment, and must not reach a committed file.
    if secret := next(_credentials(given), None):
        raise StaysInBeat(f"its {secret} looks secret; write a schedule that reads your settings")
    if not validator_for(rewrite(schema, add_patterns)).is_valid(given):
        raise StaysInBeat("its arguments do not fit the job's schema")
    return given


def _credentials(value: Any) -> Iterator[str]:
    """Yield each key, at any depth, that has a credential's name and some text as its value."""
    if isinstance(value, dict):
        yield from (k for k, v in value.items() if v and isinstance(v, str) and is_credential(k))
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _credentials(each)
