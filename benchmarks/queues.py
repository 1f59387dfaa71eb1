"""jobshape's runtime beside pgqueuer, procrastinate and huey."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import databases
from benchmarks.contenders import with_huey, with_jobshape, with_pgqueuer, with_procrastinate
from benchmarks.measure import Result, in_own_process, reported_medians
from benchmarks.schemas import SHORT_ORDER, generate

ROUNDS, JOBS = 5, 20_000


def _turn(
    empty: databases.Empty, function: Callable[..., float], *more: Any
) -> Callable[[], float]:
    return lambda: in_own_process(function, empty(), *more)


def _beside(name: str, ours: float, peer: str, theirs: float, floor: float | None) -> Result:
    figures = f"{ours:,.0f}/s; {peer} {theirs:,.0f}/s"
    return Result(name, figures, ours / theirs, floor, is_floor=True)


def run(folder: Path) -> Iterator[Result]:
    package = generate(folder, order=SHORT_ORDER)
    with databases.postgresql() as empty:
        ours, by_ten, by_hundred, slow = reported_medians(
            _turn(empty, with_jobshape.drain, JOBS, package),
            _turn(empty, with_pgqueuer.drain, JOBS, 10),
            _turn(empty, with_pgqueuer.drain, JOBS, 100),
            _turn(empty, with_procrastinate.drain, JOBS // 10),
            rounds=ROUNDS,
        )
        yield _beside("PostgreSQL drain", ours, "pgqueuer, batch of 10,", by_ten, 1.5)
        yield _beside("PostgreSQL drain", ours, "pgqueuer, batch of 100,", by_hundred, 0.6)
        yield _beside("PostgreSQL drain", ours, "procrastinate", slow, 5)

        def with_both(measure: str, number: int) -> list[float]:
            return reported_medians(
                _turn(empty, getattr(with_jobshape, measure), number, package),
                _turn(empty, getattr(with_procrastinate, measure), number),
                rounds=ROUNDS,
            )

        ours, theirs = with_both("enqueue_each", JOBS // 10)
        yield _beside("PostgreSQL single enqueue", ours, "procrastinate", theirs, 1)
        ours, theirs = with_both("enqueue_batches", JOBS // 2)
        yield _beside("PostgreSQL batch enqueue", ours, "procrastinate", theirs, 1)
        ours, theirs = with_both("latency", 40)
        figures = f"{ours:.1f} ms; procrastinate {theirs:.1f} ms"
        yield Result("PostgreSQL idle enqueue-to-start", figures, ours / theirs, 2)

    empty, threads = databases.sqlite(folder), (1, 4)
    ours, *by_threads = reported_medians(
        _turn(empty, with_jobshape.drain, JOBS, package),
        *(_turn(empty, with_huey.drain, JOBS, each) for each in threads),
        rounds=ROUNDS,
    )
    theirs, best = max(zip(by_threads, threads, strict=True))
    yield _beside("SQLite drain", ours, f"huey at its best (threads: {best})", theirs, 1.3)

    url, many = empty(), 200_000
    in_own_process(with_jobshape.enqueue_batches, url, many, package)
    early, peak = in_own_process(with_jobshape.memory, url, many, package)
    yield Result(
        "worker memory over 200,000 jobs", f"{early:.0f} MB after 20,000", peak, 150, " MB"
    )
