"""The command that gives an overview of a database."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from jobshape import ALL_SCOPES, Ending, Summary, WorkerInfo
from jobshape._cli import views
from jobshape._cli.options import AppName, AsJson, OnlyScope
from jobshape._cli.selection import option_value
from jobshape._cli.session import open_session
from jobshape._cli.terminal import count, say

commands = typer.Typer()

Endings = Mapping[str, Sequence[Mapping[Ending, int]]]

_BUCKETS = 12
_BARS, _ASCII_BARS = "·▁▂▃▄▅▆▇█", ".12345678"


@commands.command()
def status(
    app: AppName = None,
    scope: OnlyScope = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Chart endings since; else 24h.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each job's runs, wait and endings, the workers, and what is stranded, behind or hung."""
    within = ALL_SCOPES if scope is None else scope
    with open_session(app) as session:
        summary = session.app.summary(scope=within)
        start = option_value("since", since) if since else summary.at - timedelta(days=1)
        endings = session.app.endings(scope=within, since=start, buckets=_BUCKETS)
        paused, workers = session.app.paused(), session.app.workers()
    if as_json:
        more = {"since": start, "endings": endings, "paused": paused, "workers": workers}
        return views.print_json(vars(summary) | more)
    if summary.tallies:
        rows = ((each.job, each.version, each.status, f"{each.runs:,}") for each in summary.tallies)
        views.print_table(("job", "version", "status", "runs"), rows)
    else:
        say("No runs.")
    _print_depths(summary, paused)
    _print_endings(endings, start)
    if workers or summary.tallies:
        _print_workers(workers)
    views.print_stranded(summary.stranded)
    if remedy := next((each.remedy for each in summary.stranded if each.remedy), None):
        say(remedy)
    if behind := [c for c in summary.callbacks if c.waiting or c.retrying or c.failed]:
        say("")
        views.print_callbacks(behind)
    if summary.abandoned_threads:
        say(
            f"\n{count(summary.abandoned_threads, 'abandoned thread')} still running after a "
            "timeout; the workers' logs say which. Restart a worker to end its threads."
        )


def _print_depths(summary: Summary, paused: Sequence[str]) -> None:
    pending = [each for each in summary.tallies if each.status == "pending"]
    rows = []
    for job in sorted({*paused, *(each.job for each in pending)}):
        own = [each for each in pending if each.job == job]
        due = min((each.due_since for each in own if each.due_since), default=None)
        wait = due and timedelta(seconds=int((summary.at - due).total_seconds()))
        depth, unserved = sum(each.runs for each in own), sum(each.without_worker for each in own)
        no_worker = "no worker" if unserved == depth else f"no worker for {unserved:,}"
        held_by = ", ".join(["paused"] * (job in paused) + [no_worker] * (unserved > 0))
        rows.append((job, f"{depth:,}", wait, held_by or None))
    if rows:
        say("")
        views.print_table(("job", "depth", "oldest wait", "held by"), rows)


def _print_endings(endings: Endings, since: datetime) -> None:
    rows = [
        (job, ending, f"{sum(numbers):,}", _chart(numbers))
        for job, buckets in endings.items()
        for ending in buckets[0]
        if any(numbers := [each[ending] for each in buckets])
    ]
    if rows:
        say("")
        period = f"from {since.astimezone(UTC):%Y-%m-%d %H:%MZ} to now"
        views.print_table(("job", "ending", "runs", period), rows)


def _chart(numbers: Sequence[int]) -> str:
    bars = _BARS if views.prints_unicode() else _ASCII_BARS
    return "".join(bars[-(-number * (len(bars) - 1) // max(numbers))] for number in numbers)


def _print_workers(workers: Sequence[WorkerInfo]) -> None:
    if not workers:
        return say("\nNo live workers.")
    say("")
    views.print_table(
        ("worker", "pid", "running", "slots", "started", "jobs"),
        (
            (w.host, w.pid, w.running, w.slots, w.started_at, ", ".join(w.jobs) or None)
            for w in workers
        ),
    )
