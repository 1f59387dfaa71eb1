"""Checks and holds the schedules of one App."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from jobshape._clock import monotonic
from jobshape._features.schedules import sql
from jobshape._features.schedules.cadence import make_cadence
from jobshape._features.schedules.definition import Definition, retirement
from jobshape._job import Job
from jobshape._queue.registry import check_plain
from jobshape._queue.rules.requests import make_request
from jobshape._queue.rules.selection import checked_scope
from jobshape._queue.rules.upgrading import summarize_errors
from jobshape._queue.store import Store
from jobshape._records import AllScopes, Scope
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
    started, skew = monotonic(), clock_offset()

    def age() -> timedelta:
        return timedelta(seconds=monotonic() - started) + clock_offset() - skew

    return Definition(name, job, given, cadence, storable(retired), scope, priority, age)


def _comparable(given: object) -> object:
    """Return a value that is equal for two definitions of the same function, or else `given`."""
    if not inspect.isfunction(given):
        return given
    return given.__code__, given.__closure__, given.__defaults__, given.__kwdefaults__


class Schedules:
    """Holds an App's schedules, and rejects conflicting ones."""

    def __init__(self) -> None:
        self.by_name: dict[str, Definition] = {}
        self.late_pid: int | None = None  # A schedule that this process adds would never fire.

    def add(self, definition: Definition) -> None:
        if self.late_pid == os.getpid() and definition.name not in self.by_name:
            raise RuntimeError(
                f"the schedule {definition.name} would never fire, since this Celery worker's "
                "sweep has already started; define it in a module that Celery imports at start-up"
            )
        first = self.by_name.setdefault(definition.name, definition)
        has_same_input = _comparable(first.input) == _comparable(definition.input)
        if not has_same_input or replace(first, input=definition.input) != definition:
            raise ValueError(f"another schedule is called {definition.name}")

    def named(self, name: str) -> Definition:
        if name not in self.by_name:
            known = ", ".join(self.by_name) or "none"
            raise LookupError(f"there is no schedule {name!r}; this App has: {known}")
        return self.by_name[name]

    def in_scope(self, scope: Scope) -> list[Definition]:
        is_all = isinstance(checked_scope(scope), AllScopes)
        return [each for each in self.by_name.values() if is_all or each.scope == scope]

    def plan(self, day: date, scope: Scope) -> dict[str, list[datetime]]:
        """Return when each active schedule is due on a day, in its own time zone."""
        return {
            each.name: [due.astimezone(each.cadence.zone) for due in each.cadence.on(day)]
            for each in self.in_scope(scope)
            if each.retired is None
        }

    def refusals(self, store: Store) -> dict[str, str]:
        """Return why a schedule's runs may not be retried, for each that is retired anywhere."""
        known: list[tuple[str, Any]] = [*store.read(sql.states)[1].items(), *self.by_name.items()]
        return {name: retirement(name, each.retired) for name, each in known if each.retired}
