"""Set-ups in which a queue could stall, each beside a like one that is harmless, on PostgreSQL."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from jobshape import App, Job
from jobshape.model import Concurrency
from jobshape_gen.packages import open_package

from benchmarks import databases
from benchmarks.backlog import multiply, vacuum
from benchmarks.measure import Result, reported_medians
from benchmarks.schemas import SHORT_ORDER, generate, order

ROUNDS, WARM_UP, SECONDS, HANDLERS = 3, 1.0, 2.0, 100
AnyJob = Job[Any, Any]


def _starts(url: str, workers: Sequence[Sequence[AnyJob]], **policy: Any) -> list[Any]:
    """Run a default worker for each list of jobs, and return each start's time and input."""
    starts: list[Any] = []
    with ExitStack() as stack:
        for jobs in workers:
            app = stack.enter_context(closing(App(url)))
            for job in jobs:
                app.handler(job, **policy)(
                    lambda given, _: starts.append((time.monotonic(), given))
                )
            thread = threading.Thread(target=app.work)
            thread.start()
            stack.callback(thread.join)
            stack.callback(app.stop)
        while not starts:
            time.sleep(0.01)
        time.sleep(WARM_UP + SECONDS)
    return starts


def _rate(url: str, *workers: Sequence[AnyJob], **policy: Any) -> float:
    """Return the runs that start in a second, once the workers have settled down."""
    times = [at for at, _ in _starts(url, workers, **policy)]
    return max(1, sum(0 < at - times[0] - WARM_UP <= SECONDS for at in times)) / SECONDS


def _filled(empty: databases.Empty, job: AnyJob, number: int, **options: Any) -> tuple[App, str]:
    url = empty()
    app = App(url)
    multiply(app, job, app.enqueue(job, order(0), **options)[0].handle, number)
    vacuum(app)
    return app, url


def _limited(job: AnyJob, limit: int) -> AnyJob:
    return replace(job, concurrency=Concurrency(by=(), limit=limit))


def _tenants(empty: databases.Empty, job: AnyJob, limit: int) -> float:
    url, job = empty(), _limited(job, limit)
    with closing(App(url)) as app:
        for tenant in range(300):
            multiply(app, job, app.enqueue(job, order(0), scope=str(tenant))[0].handle, 119)
        vacuum(app)
    return _rate(url, [job])


def _deploy(empty: databases.Empty, job: AnyJob, limit: int) -> float:
    app, url = _filled(empty, _limited(job, 4), 40_000)
    app.close()
    return _rate(url, [_limited(job, 4)], [_limited(job, limit)])


def _handlers(empty: databases.Empty, jobs: Sequence[AnyJob], number: int) -> float:
    app, url = _filled(empty, jobs[0], 20_000)
    app.close()
    return _rate(url, jobs[:number], max_running=5)


def _open_transaction(empty: databases.Empty, job: AnyJob, names_first: bool) -> float:
    app, url = _filled(empty, job := _limited(job, 1), 5000)
    with closing(app), app.engine.connect() as connection:
        first = connection.exec_driver_sql("SELECT handle FROM jobshape_runs ORDER BY id").scalar()
        app.enqueue(job, order(0), after=first if names_first else None, connection=connection)
        return _rate(url, [job])


def _started_before_urgent(empty: databases.Empty, job: AnyJob) -> int:
    app, url = _filled(empty, job, 100_000, debounce=timedelta(hours=1))
    with closing(app), app.engine.begin() as connection:
        app.enqueue(job, order(1), priority=100, debounce=timedelta(hours=1))
        connection.exec_driver_sql("UPDATE jobshape_runs SET run_at = run_at - interval '2 hours'")
    quantities = [given.quantity for _, given in _starts(url, [[job]])]
    return quantities.index(2) if 2 in quantities else len(quantities)


def run(folder: Path) -> Iterator[Result]:
    names = [f"order{number}" for number in range(HANDLERS)]
    module = open_package(generate(folder, **dict.fromkeys(names, SHORT_ORDER)))("jobs")
    jobs = [getattr(module, name) for name in names]
    cases: list[tuple[str, Callable[..., float], Any, int, int, str]] = [
        ("300 tenants under a limit of 100", _tenants, jobs[0], 100, 200, "with 200"),
        ("A deploy from a limit of 4 to 5", _deploy, jobs[0], 5, 4, "with no change"),
        ("100 handlers with max_running", _handlers, jobs, HANDLERS, 1, "with one"),
        ("A key's first run is locked", _open_transaction, jobs[0], True, False, "unlocked"),
    ]
    with databases.postgresql() as empty:
        for name, measure, job, *values, other in cases:
            sides = (partial(measure, empty, job, each) for each in values)
            risky, harmless = reported_medians(*sides, rounds=ROUNDS)
            yield Result(name, f"{risky:,.0f}/s; {other} {harmless:,.0f}/s", harmless / risky, 1.3)
        # The handlers of one claim's ten runs may begin in any order.
        before = _started_before_urgent(empty, jobs[0])
        yield Result("Starts before an urgent run among 100,000", "", before, 9, unit="")
