"""The jobs that a process knows, each of which is imported only when it is first used."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobshape._job import Job


class ImportedJobs(UserDict[str, Any]):
    """Jobs by name. An entry may be a function that imports its job, until the job is looked up."""

    def __getitem__(self, name: str) -> Job[Any, Any]:
        entry: Job[Any, Any] | Callable[[], Job[Any, Any]] = self.data[name]
        return entry() if callable(entry) else entry

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.data))

    def clear(self) -> None:
        self.data.clear()  # The inherited method would import each job.


# Every job of each imported jobs.py, so that a process can read its inputs even without a handler.
IMPORTED = ImportedJobs()


def import_lazily(
    module: str, renamed: Mapping[str, str] | None = None
) -> tuple[Callable[[str], Job[Any, Any]], Callable[[], list[str]]]:
    """Make every job of a generated jobs.py known, and import each when it is first used.

    Only generated code calls this.

    Args:
        module: The name of the jobs.py, whose `__all__` lists the package of each job.
        renamed: The job's name for each package that Python did not let have that name.

    Returns:
        The module's `__getattr__` and `__dir__`.
    """
    namespace = vars(sys.modules[module])
    names = {each: (renamed or {}).get(each, each) for each in namespace["__all__"]}

    def load(package: str) -> Job[Any, Any]:
        if package not in names:
            raise AttributeError(f"module {module!r} has no attribute {package!r}")
        definer = import_module(f".{package}.job", namespace["__package__"])
        job: Job[Any, Any] = vars(definer)[package]
        # A jobs.py that was imported later may have a job of the same name, and then that counts.
        if IMPORTED.data.get(job.name) is loaders[package]:
            IMPORTED[job.name] = job
        namespace[package] = job
        return job

    loaders = {package: partial(load, package) for package in names}
    IMPORTED.update({name: loaders[package] for package, name in names.items()})
    return load, lambda: sorted({*namespace, *names})
