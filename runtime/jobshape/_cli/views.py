"""Prints records as tables or as JSON, with the control characters in users' text escaped."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

import jobshape
from jobshape._cli.diagnostics import printable
from jobshape._cli.terminal import count, say
from jobshape._records import FINISHED_REMEDY

_STYLES = {
    "delivered": "green",
    "degraded": "yellow",
    "failed": "red",
    "running": "cyan",
    "cancelled": "dim",
}
_CONDITIONS: dict[str | None, str] = {
    "delivered": "all were delivered",
    "failed": "all have ended and one failed",
    "ended": "all have ended",
}
_WAITING: dict[str | None, str] = {
    "paused": "its job is paused",
    "delayed": "it is not due yet",
    "limit": "it is over a concurrency limit",
    "rate": "it is over a rate limit",
    "no worker": "no live worker has a handler that can read it",
    "stranded": "its input cannot be read or upgraded here; see `jobshape status`",
}
_MAX_HANDLES = _MAX_TRACEBACKS = 10
_INPUT_WIDTH = 60
_WIDE = 130  # A narrower terminal has no room for a column of details.


def prints_unicode() -> bool:
    return (sys.stdout.encoding or "utf-8").lower().startswith("utf")


def print_json(value: Any) -> None:
    """Print records as JSON. A time zone, which has no JSON form, becomes its name."""
    say(json.dumps(to_jsonable_python(value, fallback=str), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, min_width=32 if heading == "handle" else None, overflow="fold")
    for row in rows:
        cells = zip(headings, map(_cell, row), strict=True)
        table.add_row(
            *(Text(text, _STYLES.get(text, "") if name == "status" else "") for name, text in cells)
        )
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(table)
    say("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%SZ")
    if isinstance(value, jobshape.Progress):
        total = "" if value.total is None else f"/{value.total:.10g}"
        value = f"{value.done:.10g}{total} {value.message or ''}".strip()
    return "-" if value is None else printable(str(value))


def _compact(value: Any) -> str | None:
    return None if value is None else json.dumps(to_jsonable_python(value), ensure_ascii=False)


def print_enqueued(enqueued: Sequence[jobshape.Enqueued[Any]]) -> None:
    print_table(
        ("handle", "target", "disposition"), ((a.handle, a.target, a.disposition) for a in enqueued)
    )


def _start_conditions(entry: jobshape.Entry) -> str:
    """Say what an assignment that has not started waits for, and when it expires."""
    if entry.status != "pending" or entry.attempts:
        return ""
    parts = []
    if entry.waiting_for:
        first = entry.after[0] + (", ..." if len(entry.after) > 1 else "")
        parts.append(f"waits for {count(entry.waiting_for, 'run')} ({entry.when}), after {first}")
    if entry.expires_at:
        parts.append(f"start by {_cell(entry.expires_at)}")
    return "; ".join(parts)


def print_entries(entries: Sequence[jobshape.Entry]) -> None:
    def detail(entry: jobshape.Entry) -> Any:
        if entry.status == "running" and entry.progress:
            return entry.progress
        if entry.waiting == "stranded" and not entry.stranded:
            return f"stranded: {_WAITING[entry.waiting]}"
        if not entry.stranded and (conditions := _start_conditions(entry)):
            return conditions
        text = entry.stranded and f"stranded: {entry.stranded}"
        text = (
            text
            or entry.reason
            or " ".join(f"{k}={v}" for k, v in (to_jsonable_python(entry.input) or {}).items())
        )
        return text if len(text) <= _INPUT_WIDTH else text[: _INPUT_WIDTH - 3] + "..."

    def noted(entry: jobshape.Entry) -> Any:
        is_said = entry.waiting in ("stranded", "predecessors")
        note = "dismissed" if entry.dismissed else None if is_said else entry.waiting
        return f"({note}) {detail(entry)}" if note else detail(entry)

    if sys.stdout.isatty() and Console().width < _WIDE:
        for e in entries:
            head = Text.assemble(f"{e.handle}  ", (f"{e.status:9}", _STYLES.get(e.status, "")))
            Console().print(head, Text(f" {e.job} {_cell(e.target)}\n  {_cell(noted(e))}"))
        return
    print_table(
        ("handle", "job", "target", "status", "created", "detail"),
        ((e.handle, e.job, e.target, e.status, e.created_at, noted(e)) for e in entries),
    )


def print_failures(groups: Sequence[jobshape.FailureGroup]) -> None:
    if sys.stdout.isatty() and Console().width < _WIDE:
        for g in groups:
            sizes = f"{count(g.runs, 'run')}, {count(g.targets, 'target')}"
            say(f"{g.key}  {g.job}  {sizes}\n  last {_cell(g.last_at)} in {g.handle}")
            say(f"  {_cell(g.error)}")
        return
    print_table(
        ("key", "job", "runs", "targets", "last", "handle", "error"),
        (
            (g.key, g.job, f"{g.runs:,}", f"{g.targets:,}", g.last_at, g.handle, g.error)
            for g in groups
        ),
    )


def _print_tracebacks(run: jobshape.Run) -> None:
    """Print each distinct traceback once, starting with those that ended a target."""
    found: dict[str, list[str]] = {}
    attempts = [(each.target, attempt) for each in run.assignments for attempt in each.attempts]
    for target, attempt in sorted(attempts, key=lambda pair: pair[1].outcome != "failed"):
        if attempt.traceback:
            of = "" if target is None else f" of {_cell(target)}"
            found.setdefault(attempt.traceback, []).append(f"{attempt.number}{of}")
    for traceback, (first, *others) in list(found.items())[:_MAX_TRACEBACKS]:
        say(f"\nAttempt {first}" + f", and {count(len(others), 'other')}" * bool(others) + ":")
        say("\n".join(f"  {printable(line)}" for line in traceback.rstrip().split("\n")))
    if (rest := len(found) - _MAX_TRACEBACKS) > 0:
        say(f"\nFor {count(rest, 'more traceback')}, see --json.")


def _status(run: jobshape.Run) -> str:
    notes = {
        "interrupted": run.interrupted,
        "cancelling": run.cancelling,
        "dismissed": run.dismissed,
    }
    return " ".join([run.status, *(f"({note})" for note, is_so in notes.items() if is_so)])


def _record_counts(run: jobshape.Run) -> str | None:
    sent = f"{run.withheld:,} would be" if run.dry_run else f"{run.published:,}"
    has_any = run.published or run.unchanged or run.withheld
    return f"{sent} published, {run.unchanged:,} unchanged" if has_any else None


def _some_handles(handles: Sequence[str]) -> str:
    rest = len(handles) - _MAX_HANDLES
    return " ".join(handles[:_MAX_HANDLES]) + (f" and {rest:,} more (see --json)" * (rest > 0))


def _print_attempts(run: jobshape.Run) -> None:
    rows = [
        (
            each.target,
            attempt.number,
            attempt.started_at,
            attempt.outcome,
            attempt.host,
            attempt.pid,
        )
        for each in run.assignments
        for attempt in each.attempts
    ]
    if rows:
        print_table(("target", "attempt", "started", "outcome", "host", "pid"), rows)
        say("")


def print_run(run: jobshape.Run, events: Sequence[jobshape.Event]) -> None:
    facts = {
        "run": run.handle,
        "job": f"{run.job}, version {run.version}",
        "status": _status(run),
        "waiting": _WAITING.get(run.waiting),
        "held by": _some_handles(run.held_by),
        "read from": "the archive" if run.archived else None,
        "stranded": run.stranded,
        "remedy": FINISHED_REMEDY if run.stranded and run.ended_at else None,
        "trigger": ", ".join(
            filter(None, [run.trigger, "force-full" * run.force_full, "dry run" * run.dry_run])
        ),
        "schedule": run.schedule,
        "overrode": run.overrode,
        "records": _record_counts(run),
        "scope": run.scope,
        "priority": run.priority,
        "due": run.run_at if run.status == "pending" else None,
        "start by": run.expires_at,
        "after": _some_handles(run.after),
        "when": _CONDITIONS.get(run.when),
        "waits for": count(run.waiting_for, "run")
        if run.waiting_for and not run.ended_at
        else None,
        "retry of": run.retry_of,
        "retried as": run.retried_as,
        "input": _compact(run.input),
    }
    say("".join(f"{label:11}{_cell(value)}\n" for label, value in facts.items() if value))
    print_table(
        ("target", "status", "attempts", "progress", "result", "reason"),
        (
            (a.target, a.status, len(a.attempts), a.progress, _compact(a.result), a.reason)
            for a in run.assignments
        ),
    )
    say("")
    _print_attempts(run)
    print_table(
        ("at", "target", "event", "reason"), ((e.at, e.target, e.kind, e.reason) for e in events)
    )
    _print_tracebacks(run)


def print_stranded(groups: Sequence[jobshape.Stranded]) -> None:
    for heading, is_unknown in (("stranded", False), ("unknown here", True)):
        if chosen := [each for each in groups if each.is_unknown == is_unknown]:
            say("")
            print_table(
                ("job", "version", heading, "unfinished", "handle", "reason"),
                (
                    (g.job, g.version, f"{g.runs:,}", f"{g.unfinished:,}", g.handle, g.reason)
                    for g in chosen
                ),
            )


def print_callbacks(callbacks: Sequence[jobshape.Callback]) -> None:
    """Print how far each callback is behind, and what to do about it."""
    print_table(
        ("callback", "waiting", "retrying", "failed", "last error"),
        (
            (c.name, f"{c.waiting:,}", f"{c.retrying:,}", f"{c.failed:,}", c.last_error)
            for c in callbacks
        ),
    )
    for each in callbacks:
        name = printable(each.name)
        if each.retrying:
            say(
                f"{name} is being retried for up to a day, next at {_cell(each.next_try)}; "
                f"fix its error, and run `jobshape callbacks try-now {shlex.quote(name)}`."
            )
        elif each.waiting:
            say(f"{name} is behind; if it stays so, run a worker that has this callback.")
        if each.failed:
            say(f"{name} has failed events; {failed_events_remedy(each.name)}.")


def failed_events_remedy(callback: str) -> str:
    """Name the commands that deal with a callback's failed events, ready to paste."""
    name = printable(shlex.quote(callback))
    return f"run `jobshape callbacks replay {name}` or `jobshape callbacks discard {name}`"


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    return Progress(*columns, console=Console(stderr=True))


def follow(app: jobshape.App, run: jobshape.Run) -> None:
    """Show a progress bar until the run ends."""
    with progress_bar() as bar:
        task = bar.add_task("")
        latest: jobshape.Run | None = run
        while latest is not None:
            running = next((each for each in latest.assignments if each.status == "running"), None)
            done: float = sum(
                each.status not in ("pending", "running") for each in latest.assignments
            )
            label = str(latest.status)
            if running and running.target is not None:
                label += f" {_cell(running.target)}"
            if running and running.progress:
                label += f" {_cell(running.progress)}"
                done += max(
                    0, min(running.progress.done / (running.progress.total or float("inf")), 1)
                )
            bar.update(task, description=label, completed=done, total=len(latest.assignments))
            if latest.ended_at:
                return
            try:
                latest = app.wait(run.handle, 0.25, scope=run.scope)
            except TimeoutError:
                latest = app.get(run.handle, scope=run.scope)


def migration_lines(done: jobshape.Migrated) -> list[str]:
    """Return a line for each change that a migration made."""
    lines = ["migrated jobshape's own tables"] if done.runtime and not done.created else []
    lines += [f"created {table}" for table in done.created]
    lines += [f"altered {table}" for table in done.altered]
    if done.moved:
        lines.append(f"moved newly declared keys to their columns in {count(done.moved, 'row')}")
    return lines
