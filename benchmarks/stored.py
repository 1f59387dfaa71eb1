"""Upgrading 100,000 stored inputs across a SIGKILL, and passing over 100,000 unchanged records."""

import io
import multiprocessing
import random
import time
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from jobshape import App, Context, Job
from jobshape_gen.cli.baselines import accept
from jobshape_gen.packages import open_package

from benchmarks import databases
from benchmarks.measure import Result, in_own_process, peak_megabytes
from benchmarks.schemas import SHORT_ORDER, generate, order

ROWS, STUCK = 100_000, 100


def _open(url: str, package: Path) -> tuple[App, Job[Any, Any]]:
    return App(url), open_package(package)("jobs").order


def _fill(url: str, package: Path) -> None:
    app, job = _open(url, package)
    for start in range(0, ROWS, 1000):
        app.enqueue_many(job.older[0], map(order, range(start, start + 1000)))
    app.migrate(job)


def _upgrade(url: str, package: Path) -> tuple[float, float]:
    app, job = _open(url, package)

    @app.upgrade(job, from_version=1)
    def rename(given: dict[str, Any]) -> dict[str, Any]:
        if given["quantity"] != 7:  # One in a thousand is left invalid.
            given["buyer"] = given.pop("customer")
        return given

    start = time.perf_counter()
    moved = app.upgrade_stored(job).moved
    return moved / (time.perf_counter() - start), peak_megabytes()


def _placed(engine: sa.Engine) -> tuple[int, ...]:
    """The rows of each table, and the runs that have exactly one."""
    once = "(SELECT _handle FROM order_v1 UNION ALL SELECT _handle FROM order_v2)"
    once = f"SELECT _handle FROM {once} AS u JOIN jobshape_runs ON handle = _handle"
    counts = ["order_v1", "order_v2", f"({once} GROUP BY _handle HAVING count(*) = 1) AS once"]
    query = "SELECT " + ", ".join(f"(SELECT count(*) FROM {each})" for each in counts)
    with engine.connect() as connection:
        return tuple(connection.exec_driver_sql(query).one())


def _upgrade_across_a_kill(url: str, package: Path) -> tuple[float, float, int]:
    in_own_process(_fill, url, package)
    app = App(url)
    doomed = multiprocessing.get_context("spawn").Process(target=_upgrade, args=(url, package))
    doomed.start()
    while doomed.is_alive() and app.counts(version=2)["pending"] < ROWS // 5:
        time.sleep(0.2)
    doomed.kill()
    doomed.join()
    left, moved, once = _placed(app.engine)
    assert (left + moved, once) == (ROWS, ROWS)
    rate, peak = in_own_process(_upgrade, url, package)
    assert _placed(app.engine) == (STUCK, ROWS - STUCK, ROWS)
    app.close()
    return rate, peak, moved


def _records(number: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """In another order each time, without holding them."""
    start = random.randrange(number)
    shuffled = ((start + step * 7919) % number for step in range(number))
    return ((f"order/{each}", order(each)) for each in shuffled)


def _pass(url: str, package: Path) -> tuple[float, float, float]:
    (app, job), early = _open(url, package), list[float]()
    app.adopt(job, _records(ROWS))

    @app.handler(job)
    def publish(given: Any, ctx: Context[None]) -> None:
        for number, (key, record) in enumerate(_records(ROWS)):
            ctx.publish(key, record, print)
            if number == ROWS // 10:
                early.append(peak_megabytes())

    [assignment] = app.enqueue(job, {})
    start = time.perf_counter()
    app.work(until_idle=True)
    seconds, run = time.perf_counter() - start, app.get(assignment.handle)
    assert run is not None and (run.published, run.unchanged) == (0, ROWS)
    return seconds, early[0], peak_megabytes()


def run(folder: Path) -> Iterator[Result]:
    generate(folder, order=SHORT_ORDER)
    with chdir(folder), redirect_stdout(io.StringIO()):
        accept()
    renamed = {"buyer" if k == "customer" else k: v for k, v in SHORT_ORDER["properties"].items()}
    second = {**SHORT_ORDER, "properties": renamed, "required": [], "x-job": {"version": 2}}
    package = generate(folder, order=second)
    with databases.postgresql() as server:
        for name, empty in (("SQLite", databases.sqlite(folder)), ("PostgreSQL", server)):
            rate, peak, killed_at = _upgrade_across_a_kill(empty(), package)
            figures = f"{rate:,.0f} rows/s; killed once at {killed_at:,}; {STUCK} stranded"
            yield Result(f"{name} upgrade of 100,000 rows", figures, peak, 200, " MB")
            seconds, early, peak = in_own_process(_pass, empty(), package)
            figures = f"{peak:.0f} MB; {early:.0f} MB after 10,000"
            yield Result(f"{name} pass over 100,000 unchanged records", figures, seconds, 10, " s")
