"""jobshape's runtime beside pgqueuer, procrastinate and huey. Default settings come first."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import databases
from benchmarks.contenders import (
    CONCURRENCY,
    with_features,
    with_huey,
    with_jobshape,
    with_pgqueuer,
    with_procrastinate,
)
from benchmarks.measure import Result, in_own_process, reported_medians
from benchmarks.schemas import SHORT_ORDER, generate

ROUNDS, JOBS, FEW_JOBS, MANY_JOBS = 3, 10_000, 1000, 100_000
TUNED = f"async, {CONCURRENCY} slots"


def _turn(
    empty: databases.Empty, function: Callable[..., float], *more: Any
) -> Callable[[], float]:
    return databases.on_empty(empty, partial(in_own_process, function), *more)


def _beside(name: str, ours: float, peer: str, theirs: float, floor: float | None) -> Result:
    figures = f"{ours:,.0f}/s; {peer} {theirs:,.0f}/s"
    return Result(name, figures, ours / theirs, floor, is_floor=True)


def run(folder: Path) -> Iterator[Result]:
    package, sqlite = generate(folder, order=SHORT_ORDER), databases.sqlite(folder)
    with databases.postgresql() as postgresql:
        yield from _drains(postgresql, sqlite, package)
        yield from _enqueues(postgresql, package)

    url = sqlite()
    in_own_process(with_jobshape.enqueue_batches, url, MANY_JOBS, package)
    early, peak = in_own_process(with_jobshape.memory, url, MANY_JOBS, package)
    figures = f"{early:.0f} MB after {MANY_JOBS // 10:,}"
    yield Result(f"worker memory over {MANY_JOBS:,} jobs", figures, peak, 150, " MB")


def _drains(
    postgresql: databases.Empty, sqlite: databases.Empty, package: Path
) -> Iterator[Result]:
    plain, pgqueuer, procrastinate, tuned = reported_medians(
        _turn(postgresql, with_features.drain, JOBS),
        _turn(postgresql, with_pgqueuer.drain, JOBS),
        _turn(postgresql, with_procrastinate.drain, FEW_JOBS),
        _turn(postgresql, with_jobshape.drain, JOBS, package),
        rounds=ROUNDS,
    )
    plain_on_sqlite, huey, tuned_on_sqlite = reported_medians(
        _turn(sqlite, with_features.drain, JOBS),
        _turn(sqlite, with_huey.drain, JOBS),
        _turn(sqlite, with_jobshape.drain, JOBS, package),
        rounds=ROUNDS,
    )
    yield _beside("PostgreSQL drain, default settings", plain, "pgqueuer", pgqueuer, 1)
    yield _beside("PostgreSQL drain, default settings", plain, "procrastinate", procrastinate, None)
    yield _beside("SQLite drain, default settings", plain_on_sqlite, "huey", huey, 1.3)
    yield _beside(f"PostgreSQL drain, {TUNED}", tuned, "pgqueuer", pgqueuer, 1.5)
    yield _beside(f"SQLite drain, {TUNED}", tuned_on_sqlite, "huey", huey, 1.3)


def _enqueues(empty: databases.Empty, package: Path) -> Iterator[Result]:
    def with_both(measure: str, number: int) -> list[float]:
        return reported_medians(
            _turn(empty, getattr(with_jobshape, measure), number, package),
            _turn(empty, getattr(with_procrastinate, measure), number),
            rounds=ROUNDS,
        )

    ours, theirs = with_both("enqueue_each", FEW_JOBS)
    yield _beside("PostgreSQL single enqueue", ours, "procrastinate", theirs, 1)
    ours, theirs = with_both("enqueue_batches", JOBS)
    yield _beside("PostgreSQL batch enqueue", ours, "procrastinate", theirs, 1)
    ours, theirs = with_both("latency", 40)
    figures = f"{ours:.1f} ms; procrastinate {theirs:.1f} ms"
    yield Result("PostgreSQL idle enqueue-to-start", figures, ours / theirs, 2)
