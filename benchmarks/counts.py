"""Counts of 1,000,000 runs, beside 100,000. A tenth wait, and the rest ended in the last day."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.testclient import TestClient
from jobshape import App, Job
from jobshape._queue.store.db import tables
from jobshape._queue.store.migrate.formats import counting_all
from jobshape.http import mount
from jobshape_gen.packages import open_package
from support.runs import Hand

from benchmarks import databases
from benchmarks.backlog import multiply, vacuum
from benchmarks.measure import Result, medians
from benchmarks.schemas import SHORT_ORDER, generate, order

SIZES, ROUNDS = (100_000, 1_000_000), 30
SECONDS_AGO = {
    "sqlite": "strftime('%Y-%m-%d %H:%M:%f000+00:00', 'now', (-({})) || ' seconds')",
    "postgresql": "now() - ({}) * interval '1 second'",
}


def _fill(app: App, job: Job[Any, Any], size: int) -> None:
    ended, waiting = size * 9 // 10, size // 10
    [delivered] = app.enqueue(job, order(0))
    Hand(app, jobs=[job]).attempt("delivered")
    ended_at = SECONDS_AGO[app.engine.name].format(f"86400 - i * 86400.0 / {ended}")
    multiply(app, job, delivered.handle, ended - 1, ended_at=ended_at)
    multiply(app, job, app.enqueue(job, order(0))[0].handle, waiting - 1)
    with app.engine.begin() as connection:  # The copies were made behind the counts' back.
        connection.execute(tables.counts.delete())
        connection.execute(tables.count_changes.delete())
        for statement in counting_all(app._store.database.dialect):
            connection.exec_driver_sql(statement)
    vacuum(app)
    assert [(each.status, each.runs) for each in app.summary().tallies] == [
        ("delivered", ended),
        ("pending", waiting),
    ]


def _measures(app: App, client: TestClient) -> dict[str, Callable[[], object]]:
    return {
        "summary()": app.summary,
        "counts()": app.counts,
        "/metrics": lambda: client.get("/metrics").raise_for_status(),
        "the view's runs": lambda: client.get("/queue").raise_for_status(),
        "the view's overview": lambda: client.get("/queue/overview").raise_for_status(),
    }


def run(folder: Path) -> Iterator[Result]:
    job = open_package(generate(folder, order=SHORT_ORDER))("jobs").order
    for name in ("SQLite", "PostgreSQL"):
        with ExitStack() as stack:
            files, sides = databases.sqlite(folder), []
            for size in SIZES:
                empty = files if name == "SQLite" else stack.enter_context(databases.postgresql())
                app, api = stack.enter_context(closing(App(empty()))), FastAPI()
                _fill(app, job, size)
                mount(api, app, authorize=lambda request: "")
                sides.append(_measures(app, stack.enter_context(TestClient(api))))
            for measure in sides[0]:
                few, many = medians(*(side[measure] for side in sides), rounds=ROUNDS)
                figures = f"{many * 1000:.1f} ms; with 100,000 {few * 1000:.1f} ms"
                yield Result(f"{name}, 1,000,000 runs: {measure}", figures, many / few, 2)
