"""A drain that uses each feature with default settings, as a share of the rate of plain jobs.

With JOBSHAPE_BENCH_COMMIT, each drain is also compared with the same one on that commit.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import databases
from benchmarks.commits import draining
from benchmarks.contenders.with_features import FEATURES
from benchmarks.measure import NO_SLOWER, Result, reported_medians

ROUNDS, JOBS = 3, 2000
LEAST_SHARE = 0.4


def run(folder: Path) -> Iterator[Result]:
    commit = os.environ.get("JOBSHAPE_BENCH_COMMIT")
    with ExitStack() as stack:
        postgresql = stack.enter_context(databases.postgresql())
        drains = [stack.enter_context(draining(each)) for each in dict.fromkeys([None, commit])]
        for name, empty in (("SQLite", databases.sqlite(folder)), ("PostgreSQL", postgresql)):
            turns = {
                (feature, is_earlier): databases.on_empty(empty, drain, JOBS, feature)
                for feature in FEATURES
                for is_earlier, drain in enumerate(drains)
            }
            rates = dict(zip(turns, reported_medians(*turns.values(), rounds=ROUNDS), strict=True))
            for feature in FEATURES:
                title, now = f"{name} drain, {feature}", rates[feature, False]
                share = now / rates["plain jobs", False]
                yield Result(title, f"{now:,.0f}/s", share, LEAST_SHARE, is_floor=True)
                if earlier := rates.get((feature, True)):
                    figures = f"{earlier:,.0f}/s"
                    yield Result(
                        f"  beside {commit}", figures, now / earlier, NO_SLOWER, is_floor=True
                    )
