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
        self.steps: dict[tuple[str, int], Callable[[Any], Any]] = {}  # See `upgrading.Steps`.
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
        return upgrading.upgrade(self.jobs[version.name], self.steps, version, model)
