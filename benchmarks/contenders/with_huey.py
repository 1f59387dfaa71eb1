"""huey with its default of one thread, which is also its fastest, and with fsync turned on.

It deletes a task before running it, and here stores no result.
"""

import itertools
import threading

from huey import SqliteHuey

from benchmarks.contenders import rate
from benchmarks.schemas import order


def drain(url: str, number: int) -> float:
    huey = SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=True, results=False)
    done, finished = itertools.count(1), threading.Event()

    def nothing(given: object) -> None:
        if next(done) == number:
            finished.set()

    task = huey.task()(nothing)
    for each in range(number):
        task(order(each))
    consumer = huey.create_consumer(periodic=False)

    def work() -> None:
        consumer.start()
        finished.wait()

    measured = rate(number, work)
    consumer.stop(graceful=True)
    return measured
