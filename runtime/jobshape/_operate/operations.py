"""The table of operations, from which OpenAPI, the HTTP routes and the view's buttons are made.

A new operation needs a row of `OPERATIONS`, and its function in `http/_api.py`. A row of `ACTIONS`
gives two operations, a command and the view's bulk page, which all call the App's method.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Action(NamedTuple):
    """A change to runs, by handle or by filter. The App has a method of the same name."""

    summary: str
    done: str  # The past tense, for reports.
    statuses: tuple[str, ...]  # The action changes no run that has another status.
    left: str  # Why a run that was named may be left as it was.
    details: str  # What a person should know before confirming it for many runs.
    returns: str = "Changed"
    errors: tuple[int, ...] = ()


class Operation(NamedTuple):
    """One request of the HTTP API. One with `{job}` in its route exists for each job."""

    name: str
    route: str  # The method and the path.
    summary: str
    returns: str  # The name of the response's schema, or else "text" or "events".
    takes: tuple[str, ...] = ()  # Its groups of parameters, from `openapi/_parameters.py`.
    errors: tuple[int, ...] = ()  # Its statuses besides 401, 403, 422 and 503.
    page: str | None = None  # If the view has a plain button for it, the page that this leads to.
    job: str | None = None

    @property
    def id(self) -> str:
        return self.name if self.job is None else f"{self.name}_{self.job}"

    @property
    def method(self) -> str:
        return self.route.split()[0].lower()

    @property
    def path(self) -> str:
        return self.route.split()[1].replace("{job}", self.job or "")


_UNDELIVERED = ("failed", "cancelled", "degraded")
_RUN = "/runs/{handle}"

ACTIONS = {
    "retry": Action(
        "Make a new run of an ended run's undelivered targets",
        "Retried",
        _UNDELIVERED,
        "unfinished or delivered",
        "Each run's undelivered targets get a new run. Runs that are dismissed, already retried or "
        "unreadable here are left out, as are those whose input cannot be upgraded, whose schedule "
        "is retired or whose predecessor was pruned.",
        "Accepted",
        (409,),
    ),
    "dismiss": Action(
        "Mark an undelivered run as dealt with, so that a retry by filter skips it",
        "Dismissed",
        _UNDELIVERED,
        "unfinished, delivered or already dismissed",
        "Each run that ended undelivered is marked as dealt with. It keeps its ending, and "
        "“Retry all” skips it.",
    ),
    "cancel": Action(
        "Cancel a run: its waiting targets end at once, and a running one is told to stop",
        "Cancelled",
        ("pending", "running"),
        "already ended or being cancelled",
        "Each run that has not ended is cancelled, and a target that is running is asked to stop. "
        "The count includes the follow-ups that are cancelled with them, since they could never "
        "start.",
    ),
}

SCHEDULE_OPTIONS = {
    "backfill": "Required for a retired schedule, and refused otherwise.",
    "force_full": "Publish every record, whatever the ledger or source_unchanged says.",
    "dry_run": "Run the handler, but publish nothing.",
}

# A fixed path must come before any template that would match it. The name of a schedule or a
# callback goes in the query, since it may hold a slash.
OPERATIONS = (
    Operation("enqueue", "POST /jobs/{job}", "Enqueue {job}", "Accepted", ("enqueueing", "after")),
    Operation("follow_up", "POST /jobs/{job}/follow-up",
              "Enqueue {job} after more runs than a URL can name", "Accepted", ("enqueueing",)),
    Operation("pause_job", "POST /jobs/{job}/pause",
              "Pause {job} in every scope, for an operator", "Paused", page="/overview"),
    Operation("resume_job", "POST /jobs/{job}/resume",
              "Resume {job} in every scope, for an operator", "Paused", page="/overview"),
    Operation("list_runs", "GET /runs", "List runs", "Page", ("filters", "paging")),
    *(Operation(f"{verb}_runs", f"POST /runs/{verb}",
                f"{verb.title()} runs by a filter; with none, 403",
                action.returns, ("filters", "dry_run"), action.errors)
      for verb, action in ACTIONS.items()),
    Operation("list_failures", "GET /failures",
              "Group failures by job and error", "Failures", ("filters", "groups")),
    Operation("get_run", f"GET {_RUN}", "Read a run", "Run", ("handle",), (404,)),
    *(Operation(f"{verb}_run", f"POST {_RUN}/{verb}",
                action.summary, action.returns, ("handle",), (404, *action.errors), _RUN)
      for verb, action in ACTIONS.items()),
    Operation("run_now", f"POST {_RUN}/run-now",
              "End a run's delay or backoff", "Changed", ("handle",), (404,)),
    Operation("follow_run", f"GET {_RUN}/events",
              "Follow a run: a snapshot, each of its events with progress between, then done",
              "events", ("handle", "last_event"), (404,)),
    Operation("get_overview", "GET /overview",
              "Read each job's depth and endings", "Overview", ("hours",)),
    Operation("list_workers", "GET /workers", "List the live workers, for an operator", "Workers"),
    Operation("list_callbacks", "GET /callbacks",
              "List the callbacks, for an operator", "Callbacks"),
    Operation("list_schedules", "GET /schedules", "List the schedules", "Schedules"),
    Operation("try_callback_now", "POST /callbacks/try-now",
              "End the backoff of a callback's retrying events",
              "Replayed", ("name",), (404,), "/overview"),
    Operation("replay_callback", "POST /callbacks/replay",
              "Try a callback's failed events again", "Replayed", ("name",), (404,), "/overview"),
    Operation("run_schedule", "POST /schedules/run",
              "Enqueue a schedule's input now", "Accepted",
              ("name", "schedule", "key"), (404, 409)),
    Operation("pause_schedule", "POST /schedules/pause",
              "Pause a schedule", "Paused", ("name",), (404,), "/schedules"),
    Operation("resume_schedule", "POST /schedules/resume",
              "Resume a schedule", "Paused", ("name",), (404,), "/schedules"),
    Operation("health", "GET /healthz", "Check that the database is reachable", "text"),
    Operation("metrics", "GET /metrics", "Measure the queue, for Prometheus", "text"),
)  # fmt: skip


def operations(jobs: Iterable[str], *, read_only: bool) -> Iterator[Operation]:
    """Yield what a server of these jobs offers: each job's own operations, and then the others."""
    offered = [each for each in OPERATIONS if each.method == "get" or not read_only]
    for job in jobs:
        yield from (each._replace(job=job) for each in offered if "{job}" in each.route)
    yield from (each for each in offered if "{job}" not in each.route)
