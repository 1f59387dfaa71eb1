"""The generator's commands on a project of many jobs, beside `datamodel-codegen` writing models.

Every time is CPU time, and the least of several runs.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from jobshape_gen.project import load_project, render
from jobshape_gen.settings import Settings

from benchmarks.measure import Result, medians
from benchmarks.schemas import with_fields, write_project
from benchmarks.shop import write_shop

BIN = Path(sys.executable).parent
ROUNDS = 3
PEER = (
    *("datamodel-codegen", "--input", "schema", "--input-file-type", "jsonschema"),
    *("--output", "peer", "--output-model-type", "pydantic_v2.BaseModel"),
)
IMPORT_ONE = ("python", "-c", "from generated.jobs import job0")
# From a small process: a child's peak counts the memory of the one that forked it.
PEAK = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Shop:
    """A seeded project in which commands are run and timed."""

    def __init__(self, folder: Path, jobs: int):
        self.root = write_shop(folder / f"shop{jobs}", jobs)
        # Each command gets cached bytecode, as pip gives an installed package. Otherwise only an
        # editable install would compile its source each time, under PYTHONDONTWRITEBYTECODE.
        self._variables = os.environ | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        }
        self._edits = 0

    def run(self, *command: str) -> str:
        return subprocess.check_output(
            command, cwd=self.root, env=self._variables, stderr=subprocess.STDOUT, text=True
        )

    def seconds(self, *command: str, before: Callable[[], object] = lambda: None) -> float:
        """Time a command, calling `before` ahead of each run. The first run is not counted."""
        times = []
        for _ in range(ROUNDS + 1):
            before()
            start = _childrens_seconds()
            self.run(*command)
            times.append(_childrens_seconds() - start)
        return min(times[1:])

    def remove(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def add_a_field(self) -> None:
        self._edits += 1
        path = self.root / "schema" / "job0.json"
        schema = json.loads(path.read_text())
        schema["properties"][f"added{self._edits}"] = {"type": "string"}
        path.write_text(json.dumps(schema, indent=2))

    def lines(self, folder: str) -> int:
        files = (each for each in (self.root / folder).rglob("*") if each.is_file())
        return sum(each.read_bytes().count(b"\n") for each in files)


def _childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(folder: Path) -> Iterator[Result]:
    alone = Shop(folder, 1)
    alone.run("jobshape", "generate")
    for jobs in (30, 300, 1000):
        for each in _commands(Shop(folder, jobs), alone):
            # The limits are for 300 jobs. The other sizes show how the times grow.
            limit = each.limit if jobs == 300 else None
            yield each._replace(name=f"{jobs:,} jobs: {each.name}", limit=limit)

    shop = Shop(folder, 100)
    generating = shop.seconds("jobshape", "generate", before=partial(shop.remove, "generated"))
    migrating = shop.seconds("jobshape", "migrate")
    figures = f"{migrating:.2f} s; generate {generating:.2f} s"
    yield Result("100 jobs: migrate with nothing to do", figures, migrating / generating, 1)

    def generate_in_process(settings: Settings) -> None:  # Start-up time would flatter the ratio.
        render(load_project(settings))

    projects = [write_project(folder / str(n), {"job": with_fields(n)}) for n in (100, 1000)]
    small, large = medians(*(partial(generate_in_process, Settings(p)) for p in projects), rounds=9)
    figures = f"{large * 1000:.0f} ms for 1,000; {small * 1000:.0f} ms for 100"
    yield Result("generate ten times the fields", figures, large / small, 12)


def _commands(shop: Shop, alone: Shop) -> Iterator[Result]:
    peer = shop.seconds(*PEER, before=partial(shop.remove, "peer"))

    def beside_peer(name: str, seconds: float, limit: float) -> Result:
        return Result(name, f"{seconds:.2f} s; the peer {peer:.2f} s", seconds / peer, limit)

    afresh = partial(shop.remove, "generated")
    generating = shop.seconds("jobshape", "generate", before=afresh)
    yield beside_peer("generate, no baselines", generating, 0.5)
    ours, theirs = shop.lines("generated"), shop.lines("peer")
    yield Result("lines written", f"{ours:,}; the peer {theirs:,}", ours / theirs, 12)
    quicker = shop.seconds(*PEER, "--formatters", "builtin", before=partial(shop.remove, "peer"))
    figures = f"{generating:.2f} s; the peer {quicker:.2f} s"
    yield Result("beside the peer's builtin formatter", figures, generating / quicker, None)
    peak = int(shop.run("python", "-c", PEAK, "jobshape", "generate"))
    yield Result(
        "peak memory", "", peak / 1e6 * (1 if sys.platform == "darwin" else 1024), 300, " MB"
    )

    one, only = shop.seconds(*IMPORT_ONE), alone.seconds(*IMPORT_ONE)
    yield Result("import one job", f"{one:.2f} s; of one in all {only:.2f} s", one / only, 1.3)

    shop.run("jobshape", "init")
    yield beside_peer(
        "make accept, after an edit", shop.seconds("make", "accept", before=shop.add_a_field), 1.5
    )
    yield beside_peer("check", shop.seconds("jobshape", "check"), 0.5)
    yield beside_peer(
        "generate, after an edit",
        shop.seconds("jobshape", "generate", before=shop.add_a_field),
        0.5,
    )
