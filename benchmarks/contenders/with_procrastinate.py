import logging
import threading
from collections.abc import Callable
from typing import Any

import procrastinate

from benchmarks.contenders import BATCH, idle_latency, rate
from benchmarks.schemas import order

SLOTS = 10  # As many as jobshape has by default. procrastinate's own default is one.

logging.getLogger("procrastinate").setLevel(logging.ERROR)


def _open(
    url: str, note: Callable[[], object] = tuple, *, to_work: bool = False
) -> tuple[Any, Any]:
    kind = procrastinate.PsycopgConnector if to_work else procrastinate.SyncPsycopgConnector
    app = procrastinate.App(connector=kind(conninfo=url))

    async def nothing(**given: Any) -> None:
        note()

    if not to_work:
        app.open().schema_manager.apply_schema()
    return app, app.task(name="order")(nothing)


def enqueue_each(url: str, number: int) -> float:
    (app, task), orders = _open(url), list(map(order, range(number)))
    with app:
        return rate(number, lambda: [task.defer(**each) for each in orders])


def enqueue_batches(url: str, number: int) -> float:
    (app, task), orders = _open(url), list(map(order, range(BATCH)))
    with app:
        return rate(number, lambda: [task.batch_defer(*orders) for _ in range(number // BATCH)])


def drain(url: str, number: int) -> float:
    enqueue_batches(url, number)
    done: list[None] = []
    app, _ = _open(url, lambda: done.append(None), to_work=True)
    measured = rate(number, lambda: app.run_worker(concurrency=SLOTS, wait=False))
    assert len(done) == number
    return measured


def latency(url: str, number: int) -> float:
    started = threading.Event()
    (producer, task), (app, _) = _open(url), _open(url, started.set, to_work=True)
    options = {"concurrency": SLOTS, "install_signal_handlers": False}
    threading.Thread(target=app.run_worker, kwargs=options, daemon=True).start()
    with producer:
        return idle_latency(number, lambda: task.defer(**order(0)), started)
