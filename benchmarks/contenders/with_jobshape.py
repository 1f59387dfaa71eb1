"""jobshape with an async handler. Its drains use CONCURRENCY slots."""

import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

from jobshape import ALL_SCOPES, App, Job
from jobshape_gen.packages import open_package

from benchmarks.contenders import BATCH, CONCURRENCY, idle_latency, rate
from benchmarks.measure import peak_megabytes
from benchmarks.schemas import order


def _open(url: str, package: Path, note: Callable[[], object] = tuple) -> tuple[App, Job[Any, Any]]:
    app, job = App(url), open_package(package)("jobs").order

    @app.handler(job)
    async def nothing(given: Any, ctx: Any) -> None:
        note()

    app.migrate(job)
    return app, job


def enqueue_each(url: str, number: int, package: Path) -> float:
    (app, job), orders = _open(url, package), list(map(order, range(number)))
    return rate(number, lambda: [app.enqueue(job, each) for each in orders])


def enqueue_batches(url: str, number: int, package: Path) -> float:
    (app, job), orders = _open(url, package), list(map(order, range(BATCH)))
    return rate(
        number, lambda: [len(app.enqueue_many(job, orders)) for _ in range(number // BATCH)]
    )


def drain(url: str, number: int, package: Path) -> float:
    enqueue_batches(url, number, package)
    app, _ = _open(url, package)
    measured = rate(number, lambda: app.work(until_idle=True, concurrency=CONCURRENCY))
    assert app.counts()["delivered"] == number
    return measured


def drain_follow_ups(url: str, number: int, package: Path) -> float:
    """Drain runs that each follow a different run, which has already been delivered."""
    app, job = _open(url, package)
    earlier = app.enqueue_many(job, list(map(order, range(number))))
    app.work(until_idle=True, concurrency=CONCURRENCY)
    for index, [each] in enumerate(earlier):
        app.enqueue(job, order(index), after=each.handle)
    measured = rate(number, lambda: app.work(until_idle=True, concurrency=CONCURRENCY))
    assert app.counts()["delivered"] == 2 * number
    return measured


def drain_more(url: str, number: int, package: Path, scopes: int) -> float:
    """Add to a queue that has been used, spreading the jobs over some scopes, and drain it."""
    (app, job), orders = _open(url, package), list(map(order, range(BATCH // scopes)))
    before = app.counts(scope=ALL_SCOPES)["delivered"]
    for _ in range(number // BATCH):
        for scope in range(scopes):
            app.enqueue_many(job, orders, scope=str(scope or ""))
    measured = rate(number, lambda: app.work(until_idle=True, concurrency=CONCURRENCY))
    assert app.counts(scope=ALL_SCOPES)["delivered"] == before + number
    return measured


def drain_with_workers(url: str, number: int, package: Path, workers: int) -> float:
    """Drain with several worker processes, which start together once all have loaded."""
    enqueue_batches(url, number, package)
    spawning = multiprocessing.get_context("spawn")
    barrier = spawning.Barrier(workers + 1)
    processes = [
        spawning.Process(target=_work, args=(url, package, barrier)) for _ in range(workers)
    ]
    for each in processes:
        each.start()
    barrier.wait()
    measured = rate(number, barrier.wait)
    for each in processes:
        each.join()
    assert _open(url, package)[0].counts()["delivered"] == number
    return measured


def _work(url: str, package: Path, barrier: Barrier) -> None:
    app, _ = _open(url, package)
    barrier.wait()
    app.work(until_idle=True, concurrency=CONCURRENCY)
    barrier.wait()


def latency(url: str, number: int, package: Path) -> float:
    started = threading.Event()
    (producer, job), (app, _) = _open(url, package), _open(url, package, started.set)
    threading.Thread(target=app.work, daemon=True).start()
    return idle_latency(number, lambda: producer.enqueue(job, order(0)), started)


def memory(url: str, number: int, package: Path) -> tuple[float, float]:
    """The worker's peak after a tenth of a queue that is already filled, and after all of it."""
    left, early = iter(range(number)), list[float]()

    def note() -> None:
        if next(left) == number // 10:
            early.append(peak_megabytes())

    app, _ = _open(url, package, note)
    app.work(until_idle=True, concurrency=CONCURRENCY)
    assert next(left, None) is None
    return early[0], peak_megabytes()
