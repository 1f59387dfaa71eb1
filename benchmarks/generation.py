"""`jobshape generate` beside `datamodel-codegen`, and beside itself with ten times the fields."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from jobshape_gen.project import load_project, render
from jobshape_gen.settings import Settings

from benchmarks.measure import Result, medians
from benchmarks.schemas import with_fields, write_project

BIN = Path(sys.executable).parent
# From a small process: a child's peak counts the memory of the one that forked it.
PEAK = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(folder: Path) -> Iterator[Result]:
    root = write_project(folder / "fifty", {f"job{n}": with_fields(12 + n % 13) for n in range(50)})

    # Both commands get cached bytecode, as pip gives an installed package. Otherwise an editable
    # install under PYTHONDONTWRITEBYTECODE would be the only one to compile its source each time.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    run_command = partial(subprocess.run, cwd=root, env=os.environ | bytecode, check=True)

    def afresh(*command: str | Path) -> str:
        shutil.rmtree(root / "generated", ignore_errors=True)
        return str(run_command(command, capture_output=True, text=True).stdout)

    generate = (BIN / "jobshape", "generate")
    peer = (
        BIN / "datamodel-codegen",
        *("--input", "schema", "--input-file-type", "jsonschema", "--output", "generated"),
        *("--output-model-type", "pydantic_v2.BaseModel"),
    )
    ours, theirs = medians(partial(afresh, *generate), partial(afresh, *peer), rounds=5)
    figures = f"{ours:.2f} s; datamodel-codegen's models {theirs:.2f} s"
    yield Result("generate everything, 50 schemas", figures, ours / theirs, 0.75)

    peak = int(afresh(sys.executable, "-c", PEAK, *generate))
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    yield Result("its peak memory", "", megabytes, 300, " MB")

    def generate_in_process(settings: Settings) -> None:  # Start-up time would flatter the ratio.
        render(load_project(settings))

    projects = [write_project(folder / str(n), {"job": with_fields(n)}) for n in (100, 1000)]
    small, large = medians(*(partial(generate_in_process, Settings(p)) for p in projects), rounds=9)
    figures = f"{large * 1000:.0f} ms for 1,000; {small * 1000:.0f} ms for 100"
    yield Result("generate ten times the fields", figures, large / small, 12)
