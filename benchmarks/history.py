"""A drain of jobs that use no result, dependency or limit, beside the same drain on the release.

JOBSHAPE_BENCH_COMMIT names another commit to compare with.
"""

import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path

from support.release import COMMITS

from benchmarks import databases
from benchmarks.measure import Result, reported_medians

ROUNDS, JOBS = 7, 10_000
FLOOR = 0.95  # This leaves room for the noise between runs.
REPOSITORY = Path(__file__).parent.parent

# Each commit runs this in its own tree, with its own generator and runtime.
DRAIN = """
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders.with_jobshape import drain
from benchmarks.schemas import SHORT_ORDER, generate

with TemporaryDirectory() as folder:
    print(drain(sys.argv[1], int(sys.argv[2]), generate(Path(folder), order=SHORT_ORDER)))
"""


def _unpack(commit: str, folder: Path) -> Path:
    command = ["git", "archive", commit, "runtime", "generator", "benchmarks"]
    archive = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def _drain(tree: Path, empty: Callable[[], str]) -> float:
    paths = os.pathsep.join(str(tree / each) for each in ("runtime", "generator"))
    command = [sys.executable, "-c", DRAIN, empty(), str(JOBS)]
    return float(subprocess.check_output(command, cwd=tree, env=os.environ | {"PYTHONPATH": paths}))


def run(folder: Path) -> Iterator[Result]:
    commit = os.environ.get("JOBSHAPE_BENCH_COMMIT", COMMITS["0.1.0"])
    trees = REPOSITORY, _unpack(commit, folder / "earlier")
    with databases.postgresql() as postgresql:
        for name, empty in (("SQLite", databases.sqlite(folder)), ("PostgreSQL", postgresql)):
            turns = [partial(_drain, tree, empty) for tree in trees]
            now, earlier = reported_medians(*turns, rounds=ROUNDS)
            figures = f"{now:,.0f}/s; at {commit} {earlier:,.0f}/s"
            yield Result(
                f"{name} drain of plain jobs", figures, now / earlier, FLOOR, is_floor=True
            )
