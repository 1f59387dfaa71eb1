"""The drain with one, two and four workers, of follow-ups, and on Celery beside plain Celery."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from support.servers import redis_url

from benchmarks import databases
from benchmarks.contenders import with_celery, with_jobshape
from benchmarks.measure import Result, in_own_process, reported_medians
from benchmarks.schemas import SHORT_ORDER, generate

ROUNDS, JOBS, FOLLOW_UPS, CELERY_JOBS = 3, 20_000, 2000, 3000
WORKERS = (1, 2, 4)


def run(folder: Path) -> Iterator[Result]:
    package = generate(folder, order=SHORT_ORDER)

    def drain(empty: databases.Empty, workers: int) -> float:
        return with_jobshape.drain_with_workers(empty(), JOBS, package, workers)

    def drain_follow_ups(empty: databases.Empty) -> float:
        return in_own_process(with_jobshape.drain_follow_ups, empty(), FOLLOW_UPS, package)

    with databases.postgresql() as postgresql, redis_url() as broker:
        for name, empty in (("PostgreSQL", postgresql), ("SQLite", databases.sqlite(folder))):
            one, *more, follow_ups = reported_medians(
                *(partial(drain, empty, n) for n in WORKERS),
                partial(drain_follow_ups, empty),
                rounds=ROUNDS,
            )
            for workers, rate in zip(WORKERS[1:], more, strict=True):
                figures = f"{rate:,.0f}/s; one worker {one:,.0f}/s"
                yield Result(f"{name} drain, {workers} workers", figures, rate / one, None)
            figures = f"{follow_ups:,.0f}/s; other runs {one:,.0f}/s"
            yield Result(f"{name} drain of follow-ups", figures, follow_ups / one, None)

        def on_celery(url: str) -> float:
            return in_own_process(with_celery.drain, url, CELERY_JOBS, package, broker)

        ours, plain = reported_medians(
            lambda: on_celery(postgresql()), lambda: on_celery(""), rounds=ROUNDS
        )
        figures = f"{ours:,.0f}/s; plain Celery {plain:,.0f}/s"
        yield Result("Drain on Celery", figures, ours / plain, None)
