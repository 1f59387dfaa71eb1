"""A PostgreSQL drain after 100,000 jobs, with and without an unrelated open transaction."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psycopg

from benchmarks import databases
from benchmarks.contenders.with_jobshape import drain_more
from benchmarks.measure import Result, in_own_process, reported_medians
from benchmarks.schemas import SHORT_ORDER, generate

ROUNDS, EARLIER, JOBS = 3, 100_000, 10_000


def run(folder: Path) -> Iterator[Result]:
    package = generate(folder, order=SHORT_ORDER)
    for scopes, name, limit in ((1, "one scope", 2), (10, "ten scopes", None)):
        # An open transaction holds back a whole server, so each side has its own.
        with databases.postgresql() as first, databases.postgresql() as second:
            urls = first(), second()
            with psycopg.connect(urls[0]) as unrelated:
                unrelated.execute("SELECT pg_current_xact_id()")
                for url in urls:
                    in_own_process(drain_more, url, EARLIER, package, scopes)
                held, free = reported_medians(
                    *(
                        partial(in_own_process, drain_more, url, JOBS, package, scopes)
                        for url in urls
                    ),
                    rounds=ROUNDS,
                )
        figures = f"{held:,.0f}/s; with none open {free:,.0f}/s"
        yield Result(f"Drain time under an open transaction, {name}", figures, free / held, limit)
