"""A store with 1,000,000 finished and 100,000 waiting runs, beside a near-empty one."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from jobshape import App, Job
from jobshape._queue.store.db import tables
from jobshape_gen.packages import open_package
from support.runs import Hand

from benchmarks import databases
from benchmarks.measure import Result, medians
from benchmarks.schemas import SHORT_ORDER, generate, order

FINISHED, WAITING, ROUNDS = 1_000_000, 100_000, 100
FANNED = {**SHORT_ORDER, "required": ["tags"], "x-job": {"targets": "tags", "coalesce": "live"}}


def multiply(app: App, job: Job[Any, Any], handle: str, number: int, **changed: str) -> None:
    """Copies a run with its input, targets and events in SQL; the API would take minutes.

    `changed` has SQL for the columns that differ between the copies, which are numbered by `i`.
    """
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {number})"
    copied = f"'{handle[:22]}' || (1000000000 + i)"
    with app.engine.begin() as connection:
        for table in (
            tables.runs,
            tables.targets,
            tables.events,
            tables.dependencies,
            job.storage.table,
        ):
            key = "_handle" if table is job.storage.table else "handle"
            names = [f'"{c.name}"' for c in table.c if c is not table.autoincrement_column]
            fresh = {f'"{key}"': copied, '"match_key"': "match_key || i"}
            fresh |= {f'"{name}"': sql for name, sql in changed.items()}
            connection.exec_driver_sql(
                f"{numbers} INSERT INTO {table.name} ({', '.join(names)})"
                f" SELECT {', '.join(fresh.get(name, name) for name in names)}"
                f" FROM n CROSS JOIN {table.name} WHERE {key} = '{handle}'"
            )


def vacuum(app: App) -> None:
    """Do what PostgreSQL's autovacuum would have done over time."""
    if app.engine.name == "postgresql":
        with app.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(sa.text("VACUUM ANALYZE"))
            connection.execute(sa.text("CHECKPOINT"))


def _measures(app: App, jobs: Any, *, is_full: bool) -> dict[str, Callable[[], object]]:
    numbers, job = itertools.count(), jobs.order

    def ask(which: Job[Any, Any], **options: Any) -> str:
        return app.enqueue(which, order(next(numbers)) | {"tags": ["a"]}, **options)[0].handle

    hand, finished = Hand(app, jobs=[job]), ask(job)
    hand.attempt("delivered")
    multiply(app, job, finished, FINISHED if is_full else 100)
    if is_full:  # Two thirds come before the runs that are claimed, and may not be taken.
        multiply(app, job, ask(job, priority=9, debounce=timedelta(days=1)), WAITING // 3)
        multiply(app, jobs.other, ask(jobs.other, priority=9), WAITING // 3)
        multiply(app, job, ask(job, priority=-1), WAITING // 3)
    for _ in range(ROUNDS + 101):  # So that a full page is still pending after the claims.
        ask(job)
    vacuum(app)
    return {
        "claim and finish": lambda: hand.attempt("delivered"),
        "coalescing enqueue": lambda: app.enqueue(job, order(10**9)),
        "list page": lambda: app.list(),
        "page of pending runs": lambda: app.list(status="pending"),
        "page of failed runs": lambda: app.list(status="failed"),
    }


def run(folder: Path) -> Iterator[Result]:
    jobs = open_package(generate(folder, order=FANNED, other=FANNED))("jobs")
    for name in ("SQLite", "PostgreSQL"):
        with ExitStack() as stack:
            files, sides = databases.sqlite(folder), []
            for is_full in (False, True):
                empty = files if name == "SQLite" else stack.enter_context(databases.postgresql())
                app = App(empty())
                stack.callback(app.close)
                sides.append(_measures(app, jobs, is_full=is_full))
            for measure in sides[0]:
                few, many = medians(*(side[measure] for side in sides), rounds=ROUNDS)
                figures = f"{many * 1000:.2f} ms; near-empty {few * 1000:.2f} ms"
                yield Result(f"{name}, 1,100,000 runs: {measure}", figures, many / few, 1.5)
