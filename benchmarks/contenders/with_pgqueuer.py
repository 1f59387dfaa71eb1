"""On asyncpg and uvloop, with its durable tables."""

import json
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from benchmarks.contenders import CONCURRENCY
from benchmarks.schemas import order


def drain(url: str, number: int, batch: int) -> float:
    return float(uvloop.run(_drain(url, number, batch)))


async def _drain(url: str, number: int, batch: int) -> float:
    connection = await asyncpg.connect(url)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    payloads = [json.dumps(order(each)).encode() for each in range(number)]
    await queries.enqueue(["order"] * number, payloads, [0] * number)

    async def nothing(job: object) -> None:
        pass

    manager = QueueManager(queries)
    manager.entrypoint("order")(nothing)
    start = time.perf_counter()
    await manager.run(
        batch_size=batch,
        mode=QueueExecutionMode.drain,
        max_concurrent_tasks=max(CONCURRENCY, 2 * batch),  # It needs room for two batches.
    )
    taken = time.perf_counter() - start
    assert await connection.fetchval("SELECT count(*) FROM pgqueuer") == 0
    await connection.close()
    return number / taken
