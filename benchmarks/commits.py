"""Starts processes that import jobshape from this checkout, or from another commit."""

import multiprocessing
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

REPOSITORY = Path(__file__).parent.parent
_FOLDERS = ("runtime", "generator")

Drain = Callable[[str, int, str], float]
"""Takes a database's URL, a number of jobs and a feature, and returns the jobs a second."""


@contextmanager
def draining(commit: str | None = None) -> Iterator[Drain]:
    """Yield `with_features.drain`, run by one process with a commit's code or this checkout's."""
    spawning = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawning) as process:
        tree = _unpack(commit, Path(folder)) if commit else REPOSITORY
        yield lambda *arguments: process.submit(_drain, tree, *arguments).result()


def _unpack(commit: str, folder: Path) -> Path:
    command = ["git", "archive", commit, *_FOLDERS]
    archive = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def _drain(tree: Path, url: str, number: int, feature: str) -> float:
    if "jobshape" not in sys.modules:
        sys.path[:0] = [str(tree / each) for each in _FOLDERS]
    import jobshape

    from benchmarks.contenders import with_features

    assert Path(jobshape.__file__).is_relative_to(tree)
    return with_features.drain(url, number, feature)
