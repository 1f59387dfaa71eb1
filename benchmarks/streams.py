"""500 open streams, a busy worker and a restart of the server, beside the time to enqueue."""

import asyncio
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from jobshape import App, Context

from benchmarks import databases
from benchmarks.measure import Result
from generated.jobs import translate
from generated.translate.models import TranslateInput

STREAMS, LOCALES = 500, ["de", "fr", "it", "es"]

app = App()  # The server's and the worker's.


@app.handler(translate)
async def take_a_while(job: TranslateInput, ctx: Context[str]) -> None:
    """3.5 to 6.5 s a target, so that no run has ended when the server restarts."""
    for step in range(5):
        ctx.progress(step, total=5)
        await asyncio.sleep(0.7 + 0.6 * int(job.document_id) / STREAMS)


def run(folder: Path) -> Iterator[Result]:
    yield from _measure("SQLite", databases.sqlite(folder)())
    with databases.postgresql() as empty:
        yield from _measure("PostgreSQL", empty())


def _measure(name: str, url: str) -> Iterator[Result]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        mine = stack.enter_context(closing(App(url)))
        common = {"collection": "pages", "source_locale": "en", "target_locales": LOCALES}
        inputs = [common | {"document_id": str(number)} for number in range(STREAMS)]
        handles = [answer[0].handle for answer in mine.enqueue_many(translate, inputs)]
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        with _server(url, port):
            idle = _enqueue_times(port, _for_seconds(5))[20:]
            following = pool.submit(_follow_all, port, handles)
            time.sleep(5)
            stack.enter_context(_command(url, "worker", "--concurrency", str(STREAMS)))
            _wait_for(lambda: mine.run_counts()["running"] > 0)
            busy = _enqueue_times(port, _for_seconds(8))
        with _server(url, port):  # The streams' reconnections fall within these times.
            busy += _enqueue_times(port, lambda: not following.done())
        followed = following.result()
        logged = [[event.sequence for event in mine.events(handle)] for handle in handles]

    wrong = sum(ids != log for (ids, _), log in zip(followed, logged, strict=True))
    resumed = sum(connections > 1 for _, connections in followed)
    figures = f"{sum(map(len, logged)):,} events; {resumed} of {STREAMS} streams resumed"
    yield Result(f"{name} streams that missed or repeated one", figures, wrong, 0, "")
    for label, index, limit in (("median", 9, 2), ("95th percentile", 18, None)):
        quiet, loaded = (statistics.quantiles(each, n=20)[index] * 1000 for each in (idle, busy))
        figures = f"{loaded:.1f} ms; idle {quiet:.1f} ms"
        yield Result(f"{name} enqueue under streams, {label}", figures, loaded / quiet, limit)


@contextmanager
def _command(url: str, *arguments: str) -> Iterator[None]:
    command = [sys.executable, "-m", "jobshape", *arguments, "--app", f"{__name__}:app"]
    variables = {k: v for k, v in os.environ.items() if k != "JOBSHAPE_TOKEN"}
    variables["JOBSHAPE_DATABASE_URL"] = url
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def _server(url: str, port: int) -> Iterator[None]:
    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with _command(url, "serve", "--port", str(port)):
        _wait_for(is_listening)
        yield


def _for_seconds(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


def _wait_for(condition: Callable[[], bool]) -> None:
    has_time = _for_seconds(30)
    while not condition():
        if not has_time():
            raise TimeoutError("the server or the worker did not start")
        time.sleep(0.05)


def _enqueue_times(port: int, goes_on: Callable[[], bool]) -> list[float]:
    """Of a job that the worker has no handler for, so that they add nothing to its load."""
    times, body = [], json.dumps({"source": "benchmark"}).encode()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while goes_on():
            start = time.perf_counter()
            connection.request("POST", "/jobs/harvest", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
            times.append(time.perf_counter() - start)
            if response.status != 202:
                raise RuntimeError(answer)
            time.sleep(0.02)
    return times


def _follow_all(port: int, handles: list[str]) -> list[tuple[list[int], int]]:
    async def together() -> list[tuple[list[int], int]]:
        return await asyncio.gather(*(_follow(port, handle) for handle in handles))

    return asyncio.run(together())


async def _follow(port: int, handle: str) -> tuple[list[int], int]:
    """The ids that it got, and over how many connections. It reconnects as an EventSource does."""
    ids, connections = list[int](), 0
    with suppress(TimeoutError):  # What it lacks by then counts as missed.
        async with asyncio.timeout(120):
            while True:
                with suppress(OSError):
                    reader, writer = await asyncio.open_connection("127.0.0.1", port)
                    connections += 1
                    with closing(writer):
                        if await _read_to_done(reader, writer, handle, ids):
                            break
                await asyncio.sleep(1)
    return ids, connections


async def _read_to_done(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handle: str, ids: list[int]
) -> bool:
    """In HTTP/1.0, whose body has no chunks to take apart."""
    headers = f"Host: localhost\r\nLast-Event-ID: {ids[-1] if ids else ''}\r\n"
    writer.write(f"GET /runs/{handle}/events HTTP/1.0\r\n{headers}\r\n".encode())
    async for line in reader:
        if line.startswith(b"id: "):
            ids.append(int(line[4:]))
        elif line == b"event: done\n":
            return True
    return False
