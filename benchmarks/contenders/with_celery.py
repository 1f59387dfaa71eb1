"""The same Celery worker on Redis, running a plain task or a jobshape handler.

Each call appends a byte to a file. The first tenth of the calls is not timed, which leaves out the
worker's start.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from celery import Celery
from jobshape import App, Job
from jobshape.celery import attach
from jobshape_gen.packages import open_package

from benchmarks.contenders import rate
from benchmarks.schemas import order

PROCESSES = 4


def _note_call(*_: object) -> None:
    with Path(os.environ["BENCH_CALLS"]).open("ab") as calls:
        calls.write(b".")


def _open() -> tuple[Celery, tuple[App, Job[Any, Any]] | None]:
    celery = Celery("bench", broker=os.environ["BENCH_BROKER"])
    celery.task(name="nothing", acks_late=True)(_note_call)
    if not (url := os.environ["BENCH_DATABASE"]):
        return celery, None
    app, job = App(url), open_package(Path(os.environ["BENCH_PACKAGE"]))("jobs").order
    app.handler(job)(lambda given, ctx: _note_call())
    attach(celery, app)
    return celery, (app, job)


def drain(url: str, number: int, package: Path, broker: str) -> float:
    """Drain jobshape's runs from the database at `url`, or plain tasks if that is empty."""
    calls = package.parent / "calls"
    calls.write_bytes(b"")
    names = {"DATABASE": url, "PACKAGE": package, "BROKER": broker, "CALLS": calls}
    os.environ |= {f"BENCH_{name}": str(value) for name, value in names.items()}
    celery, attached = _open()
    celery.control.purge()
    for each in map(order, range(number)):
        if attached:
            attached[0].enqueue(attached[1], each)
        else:
            celery.send_task("nothing", [each])

    def wait_for(count: int) -> None:
        while calls.stat().st_size < count:
            assert worker.poll() is None
            time.sleep(0.005)

    quiet: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    command = [sys.executable, "-m", "celery", "--quiet", "-A", f"{__name__}:celery", "worker"]
    with subprocess.Popen([*command, "-c", str(PROCESSES)], **quiet) as worker:
        try:
            wait_for(number // 10)
            return rate(number - calls.stat().st_size, lambda: wait_for(number))
        finally:
            worker.terminate()


if "BENCH_BROKER" in os.environ:  # This is the worker's process.
    celery = _open()[0]
