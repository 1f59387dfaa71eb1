"""The jobs that an App knows: each by its name, and each revision by its digest."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jobshape._job import IMPORTED, Job
from jobshape._queue.rules import upgrading
from jobshape.model import Model


class Catalog:
    """Finds the version of a job that can read a stored input, and the steps that upgrade it."""

    def __init__(self) -> None:
        self.jobs: ChainMap[str, Job[Any, Any]] = ChainMap({}, IMPORTED)
        self._steps: dict[str, dict[int, upgrading.Step]] = {}  # By job and source version.
        self._conversions: dict[tuple[str, int], upgrading.Conversion] = {}
        self._inherited: dict[str, set[str]] = {}
        # Each digest for which `reader` found no version, paired with its job's current digest.
        self.misses: set[tuple[str, str]] = set()

    def register(self, job: object) -> Job[Any, Any]:
        """Register a job and return it. A newer version that is already known stays current."""
        if not isinstance(job, Job):
            raise TypeError(f"expected a job from the generated jobs.py, not {job!r}")
        known = self.jobs.get(job.name)
        if known is None or not any(each is job for each in known.older):
            self.jobs[job.name] = job
        return job

    def named_or_all(self, jobs: Sequence[Job[Any, Any]]) -> list[Job[Any, Any]]:
        """Register and return the given jobs, or return every known job if none is given."""
        return list(map(self.register, jobs) if jobs else self.jobs.values())

    def add_step(self, job: Job[Any, Any], from_version: int, step: Callable[..., Any]) -> None:
        if self._steps.setdefault(job.name, {}).setdefault(from_version, step) != step:
            raise ValueError(f"{job.name} already has a step from version {from_version}")

    def add_conversion(self, definition: str, from_version: int, step: Callable[..., Any]) -> None:
        if self._conversions.setdefault((definition, from_version), step) != step:
            raise ValueError(f"{definition} already has a conversion from version {from_version}")

    @property
    def has_steps(self) -> bool:
        return bool(self._steps or self._conversions)

    def steps_of(self, job: str) -> upgrading.Steps:
        return upgrading.Steps(self._steps.get(job, {}), self._conversions)

    def inherit(self, version: Job[Any, Any], digests: Iterable[str]) -> None:
        """Record earlier revisions that a database has proved `version` able to read."""
        self._inherited[version.digest] = {*self._inherited.get(version.digest, ()), *digests}

    def digests(self, *versions: Job[Any, Any]) -> frozenset[str]:
        """Return the digests of all revisions whose inputs these versions can read in full."""
        inherited = (self._inherited.get(each.digest, ()) for each in versions)
        return frozenset().union(*inherited, *(each.digests for each in versions))

    def older_digests(self, jobs: Iterable[Job[Any, Any]]) -> frozenset[str]:
        """Return the digests of the revisions that need an upgrade to reach these jobs."""
        return self.digests(*(each for job in jobs for each in job.older))

    def all_digests(self) -> frozenset[str]:
        return self.digests(*(each for job in self.jobs.values() for each in job.versions))

    def reader(self, name: str, digest: str) -> Job[Any, Any] | None:
        """Return the version that can read a run's whole input, or None if there is none."""
        versions = self.jobs[name].versions if name in self.jobs else ()
        found = next((each for each in versions if digest in self.digests(each)), None)
        if versions and found is None:
            self.misses.add((digest, versions[-1].digest))
        return found

    def upgraded(self, version: Job[Any, Any], model: Model) -> Model:
        """Return an input of `version` in the job's current version, or raise UpgradeError."""
        job = self.jobs[version.name]
        return upgrading.upgrade(job, self.steps_of(job.name), version, model)
