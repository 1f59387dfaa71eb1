"""A claim behind 100,000 runs that may not start yet, beside a claim with none."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jobshape import App, Job
from jobshape._queue.rules.lifecycle import Outcome
from jobshape_gen.packages import open_package
from support.runs import Hand

from benchmarks import databases
from benchmarks.backlog import multiply, vacuum
from benchmarks.measure import Result, reported_medians
from benchmarks.schemas import SHORT_ORDER, generate, order

BLOCKED, SCOPES, SLOTS, ROUNDS = 100_000, 10_000, 10, 60
LIMITED = {**SHORT_ORDER, "x-job": {"concurrency": {"by": ["customer"], "limit": 1}}}


def _enqueue(app: App, job: Job[Any, Any], **options: Any) -> str:
    return app.enqueue(job, order(0), **options)[0].handle


def _by_one_key(app: App, job: Job[Any, Any]) -> None:
    multiply(app, job, _enqueue(app, job), BLOCKED)
    holder = Hand(app, "holder", [job])
    while app._store.has_due(holder.capabilities):  # The first claims park the key's runs.
        holder.claim(SLOTS)


def _by_dependencies(app: App, job: Job[Any, Any]) -> None:
    first = _enqueue(app, job)
    Hand(app, "holder", [job]).claim()
    multiply(app, job, _enqueue(app, job, after=[first]), BLOCKED)


def _in_many_scopes(app: App, job: Job[Any, Any]) -> None:
    scope = f"'tenant ' || (i - i / {SCOPES} * {SCOPES})"
    multiply(app, job, _enqueue(app, job), BLOCKED, scope=scope)


def _timed_claim(app: App, job: Job[Any, Any]) -> Callable[[], float]:
    app.enqueue_many(job, [order(number + 1) for number in range(SLOTS * ROUNDS)])
    vacuum(app)
    hand = Hand(app, jobs=[job])

    def claim() -> float:
        start = time.perf_counter()
        claimed = hand.claim(SLOTS)
        taken = time.perf_counter() - start
        assert len(claimed) == SLOTS
        hand.exchange(outcomes=dict.fromkeys(claimed, Outcome("delivered")))
        return taken

    return claim


def run(folder: Path) -> Iterator[Result]:
    jobs = open_package(generate(folder, plain=SHORT_ORDER, limited=LIMITED))("jobs")
    cases = [
        ("blocked by one key", jobs.limited, _by_one_key),
        ("blocked by dependencies", jobs.plain, _by_dependencies),
        ("in 10,000 scopes", jobs.plain, _in_many_scopes),
    ]
    for name in ("SQLite", "PostgreSQL"):
        with ExitStack() as servers:
            empties = [databases.sqlite(folder)] * 2
            if name == "PostgreSQL":
                empties = [servers.enter_context(databases.postgresql()) for _ in empties]
            for case, job, fill in cases:
                with ExitStack() as stack:
                    apps = [App(empty()) for empty in empties]
                    for app in apps:
                        stack.callback(app.close)
                    fill(apps[1], job)
                    claims = [_timed_claim(app, job) for app in apps]
                    few, many = reported_medians(*claims, rounds=ROUNDS)
                figures = f"{many * 1000:.2f} ms; with none {few * 1000:.2f} ms"
                yield Result(f"{name}, claim, 100,000 {case}", figures, many / few, 1.5)
