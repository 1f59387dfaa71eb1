"""A drain of plain jobs with default settings, beside the same drain on the latest release.

JOBSHAPE_BENCH_COMMIT names another commit to compare with.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from support.release import COMMITS

from benchmarks import databases
from benchmarks.commits import draining
from benchmarks.measure import NO_SLOWER, Result, reported_medians

ROUNDS, JOBS = 5, 5000


def run(folder: Path) -> Iterator[Result]:
    commit = os.environ.get("JOBSHAPE_BENCH_COMMIT", [*COMMITS.values()][-1])
    with databases.postgresql() as postgresql, draining() as ours, draining(commit) as theirs:
        for name, empty in (("SQLite", databases.sqlite(folder)), ("PostgreSQL", postgresql)):
            now, earlier = reported_medians(
                *(databases.on_empty(empty, drain, JOBS, "plain jobs") for drain in (ours, theirs)),
                rounds=ROUNDS,
            )
            figures = f"{now:,.0f}/s; at {commit} {earlier:,.0f}/s"
            yield Result(
                f"{name} drain of plain jobs", figures, now / earlier, NO_SLOWER, is_floor=True
            )
