"""pgqueuer with its default settings and durable tables, on asyncpg and uvloop."""

import json
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from benchmarks.schemas import order


def drain(url: str, number: int) -> float:
    return float(uvloop.run(_drain(url, number)))


async def _drain(url: str, number: int) -> float:
    connection = await asyncpg.connect(url)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    payloads: list[bytes | None] = [json.dumps(order(each)).encode() for each in range(number)]
    await queries.enqueue(["order"] * number, payloads, [0] * number)

    async def nothing(job: object) -> None:
        pass

    manager = QueueManager(queries)
    manager.entrypoint("order")(nothing)
    start = time.perf_counter()
    await manager.run(mode=QueueExecutionMode.drain)
    taken = time.perf_counter() - start
    assert await connection.fetchval("SELECT count(*) FROM pgqueuer") == 0
    await connection.close()
    return number / taken
