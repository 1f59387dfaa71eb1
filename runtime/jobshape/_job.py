"""The typed name of a job, as `generated/jobs.py` offers it, and the jobs that a process knows.

Each of those is imported only when it is first used.
"""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, Never, TypedDict

from typing_extensions import TypeVar

from jobshape._records import Run
from jobshape.model import Concurrency, Model, Rate, Result

if TYPE_CHECKING:
    from jobshape.table import Storage


InputT = TypeVar("InputT", bound=Model)
TargetT = TypeVar("TargetT", bound=str | int | None)
ResultT = TypeVar("ResultT", default=Any)
# This is separate from ResultT because a job without a result schema has results of any type, and
# yet its handler returns none of them.
ReturnT_contra = TypeVar("ReturnT_contra", contravariant=True, default=Never)
RunT_co = TypeVar("RunT_co", covariant=True, default=Run)


class UpgradeRule(TypedDict, total=False):
    """What a derived upgrade does to a value. Its pointers lead into the previous version's schema.

    An upgrade has a group of rules for each place where something changes, starting with the root.
    """

    when: list[str]  # The rule is only for values to which all these subschemas apply.
    unless: list[str]  # It is not for values that any of these subschemas accepts.
    inside: dict[str, int]  # The place of the members or items that have each of these subschemas.
    rename: dict[str, str]  # The new name of each renamed property.
    convert: tuple[str, int]  # A shared definition, and the version to convert the value from.


class JobOf(Generic[RunT_co]):
    """A Job, named by the type of its runs, so that a call without a job returns a plain Run."""


@dataclass(frozen=True, kw_only=True)
class Job(JobOf[Run[InputT, ResultT | None]], Generic[InputT, TargetT, ResultT, ReturnT_contra]):
    """One version of a job. The generated jobs.py offers each, so you never construct one.

    The type arguments are the input, one target, the result as it is read, and what a handler may
    return as the result. The last two are optional, so `Job[TranslateInput, str]` fits a job with
    any result.

    Attributes:
        name: The job's name.
        version: The schema's `x-job.version`.
        model: The class of the job's input.
        storage: The job's table, with the conversions between inputs and rows.
        digests: The digest of each revision of this version, ending with the current one.
        targets: The wire name of the array that the job fans out over, if it has one.
        coalesce: The schema's `x-job.coalesce`.
        concurrency: The schema's `x-job.concurrency`.
        rate: The schema's `x-job.rate`.
        result: The schema's `x-job.result`, which validates and reads results.
        older: The earlier versions that have a baseline, oldest first.
        input_upgrade: What is derived of the upgrade of the previous version's inputs.
        result_upgrade: The same for its results.
    """

    name: str
    version: int
    model: type[InputT]
    storage: Storage[InputT] = field(repr=False)
    digests: tuple[str, ...]
    targets: str | None = None
    coalesce: Literal["waiting", "live"] | None = None
    concurrency: Concurrency | None = None
    rate: Rate | None = None
    result: Result[ResultT] | None = None
    older: tuple[Job[Any, Any], ...] = field(default=(), repr=False)
    input_upgrade: Sequence[Sequence[UpgradeRule]] = field(default=(), repr=False, compare=False)
    result_upgrade: Sequence[Sequence[UpgradeRule]] = field(default=(), repr=False, compare=False)

    @property
    def digest(self) -> str:
        """The digest of the schema's current revision."""
        return self.digests[-1]

    @property
    def schema(self) -> Mapping[str, Any]:
        """The input's schema, as one self-contained document in draft 2020-12."""
        return self.model.__schema__.schema.document

    @property
    def max_input_bytes(self) -> int:
        """The size limit of an input, in bytes of JSON."""
        return self.model.__schema__.schema.max_input_bytes

    @property
    def versions(self) -> tuple[Job[Any, Any], ...]:
        """Every version that has code, oldest first, ending with this one."""
        return (*self.older, self)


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
