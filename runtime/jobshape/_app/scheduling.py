"""Schedules, running them by hand, and what was published before the ledger."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date, datetime, timedelta, tzinfo
from functools import partial
from typing import Any

from pydantic import ValidationError

from jobshape._app.base import Base
from jobshape._job import InputT, Job, TargetT
from jobshape._ledger import fingerprints
from jobshape._records import AllScopes, Enqueued, Schedule, Scope, Tick
from jobshape._registry import check_plain
from jobshape._rules.requests import make_request
from jobshape._rules.upgrading import faults
from jobshape._schedules.cadence import make_cadence
from jobshape._schedules.definition import Definition
from jobshape._schedules.ticker import request_at
from jobshape._store import ledger, schedules
from jobshape._store.db.database import chunks, storable
from jobshape._store.query.filters import checked_scope
from jobshape._store.query.reads import checked_limit


class Scheduling(Base):
    def schedule(
        self,
        name: str,
        job: Job[InputT, Any],
        input: InputT | Mapping[str, Any] | Callable[[datetime], InputT | Mapping[str, Any]],
        *,
        cron: str | None = None,
        every: timedelta | None = None,
        at: datetime | None = None,
        timezone: str | tzinfo | None = None,  # UTC, and never the machine's own.
        retired: str | None = None,  # The reason. It then runs only as a backfill.
        scope: str = "",
        priority: int = 0,
    ) -> None:
        """Workers fire it. The input is validated now, or is a function of the due time."""
        if not isinstance(name, str) or not 0 < len(name) <= 255 or not name.isprintable():
            raise ValueError(f"a schedule's name is a line of up to 255 characters, not {name!r}")
        self._catalog.know(job)
        try:
            if retired is not None and not (isinstance(retired, str) and retired.strip()):
                raise ValueError("retired should be the reason, as text")
            cadence = make_cadence(cron, every, at, timezone)
            request = make_request(
                job, [] if callable(input) else [input], scope=scope, priority=priority
            )
            if callable(input):
                check_plain(input, "due time")
        except ValidationError as error:
            raise ValueError(
                f"the schedule {name}: its input is not valid: {faults(error)}"
            ) from None
        except (OverflowError, TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"the schedule {name}: {error}") from None
        given = input if callable(input) else request.items[0].model
        started, skew = time.monotonic(), self._database.skew

        def age() -> timedelta:
            return timedelta(seconds=time.monotonic() - started) + self._database.skew - skew

        self._registry.add_schedule(
            Definition(name, job, given, cadence, storable(retired), scope, priority, age)
        )

    def trigger(
        self, name: str, *, backfill: bool = False, force_full: bool = False, dry_run: bool = False
    ) -> list[Enqueued[Any]]:
        """Enqueues a schedule's input now. Raises GateRefused."""
        definition = self._registry.schedule(name)
        now, places = self._prepare(definition.job).read(lambda t: (t.now, schedules.places(t)))
        origin = definition.by_hand(
            places.get(name), backfill=backfill, force_full=force_full, dry_run=dry_run
        )
        made = request_at(definition, now)
        if isinstance(made, str):
            raise ValueError(f"the schedule {name}: {made}")  # noqa: TRY004
        request = made.coming_from(origin)
        return self._change(lambda t: schedules.trigger(t, self._catalog, definition, request))

    def schedules(self, *, scope: Scope = "") -> list[Schedule]:
        """Those that this App has registered, with their next fire and their counts."""
        return self._read(partial(schedules.describe, definitions=self._definitions(scope)))

    def ticks(self, name: str, *, limit: int = 100) -> list[Tick]:
        """Newest first."""
        self._registry.schedule(name)
        return self._read(lambda t: schedules.latest_ticks(t, name, checked_limit(limit)))

    def plan(self, day: date, *, scope: Scope = "") -> dict[str, list[datetime]]:
        """When each schedule that is not retired is due on that day, in its own time zone."""
        if not 1 < day.year < 9999:
            raise ValueError("the day should be in the years 2 to 9998")
        return {
            each.name: [due.astimezone(each.cadence.zone) for due in each.cadence.on(day)]
            for each in self._definitions(scope)
            if each.retired is None
        }

    def pause_schedule(self, name: str) -> None:
        """It fires no more, on any worker. It can still be run by hand."""
        definition = self._registry.schedule(name)
        self._change(partial(schedules.set_paused, definition=definition, paused=True))

    def resume_schedule(self, name: str) -> None:
        """It goes on from its next tick."""
        definition = self._registry.schedule(name)
        self._change(partial(schedules.set_paused, definition=definition, paused=False))

    def adopt(
        self,
        job: Job[Any, TargetT],
        records: Mapping[Any, object] | Iterable[tuple[Any, object]],
        *,
        target: TargetT | None = None,
        scope: str = "",
        volatile: Collection[str] = (),
    ) -> int:
        """Enters keys and records as already published. Returns how many the ledger lacked."""
        if (target is None) != (self._catalog.know(job).targets is None):
            need = "a ledger for each target; give target=" if target is None else "no targets"
            raise ValueError(f"{job.name} has {need}")
        if isinstance(checked_scope(scope), AllScopes):
            raise TypeError("a ledger belongs to one scope, which is a string")
        name = fingerprints.ledger_of(job.name, scope, target)
        pairs = records.items() if isinstance(records, Mapping) else records
        identities = (fingerprints.identify(key, record, volatile) for key, record in pairs)
        write = self._prepare().write
        return sum(
            write(partial(ledger.adopt, ledger=name, identities=chunk))
            for chunk in chunks(identities)
        )

    def _definitions(self, scope: Scope) -> list[Definition]:
        is_all = isinstance(checked_scope(scope), AllScopes)
        return [each for each in self._registry.schedules.values() if is_all or each.scope == scope]
