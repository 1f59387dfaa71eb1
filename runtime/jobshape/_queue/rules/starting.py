"""Decides which of the due runs a worker may start.

`store/admission/` has the part of this decision that the database must make.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from jobshape._queue.rules.lifecycle import Policy, RunState

ISOLATION_SECONDS = 10.0  # How long a worker first leaves slots idle for a suspect.


@dataclass(frozen=True, eq=False)
class Capabilities:
    """The jobs and schema revisions that one worker can run."""

    policies: Mapping[str, Policy]  # The handlers' options, by job.
    current: frozenset[str]  # The digests of the revisions that the handlers can read.
    outdated: frozenset[str] = frozenset()  # Runs with these digests need an upgrade first.
    ignore_delays: bool = False

    @property
    def digests(self) -> frozenset[str]:
        return self.current | self.outdated


def is_suspect(run: RunState, max_crashes: int) -> bool:
    """Return whether one more crash would fail the run. Such a run is called a suspect."""
    return run.crashes >= max(1, max_crashes - 1)


def choose(
    due: Sequence[RunState],
    held: Sequence[tuple[RunState, float]],
    capabilities: Capabilities,
) -> list[RunState]:
    """Return the due runs that a worker may start now.

    A suspect starts alone, so that another crash can be blamed on it. The worker leaves slots idle
    for that only briefly: it does not wait for long attempts to end, and it fills its other slots
    once the suspect has survived for a while.

    Args:
        due: The runs that are next, in queue order.
        held: Each run that the worker is running, with the age of its attempt in seconds.
        capabilities: What the worker can run. No run overtakes one that needs an upgrade.
    """
    policies = capabilities.policies
    if not {run.digest for run in due} <= capabilities.current:
        due = list(takewhile(lambda run: run.digest in capabilities.current, due))
    if len(held) == 1:
        [(run, age)] = held
        if is_suspect(run, run.max_crashes) and age < _isolation_seconds(run):
            return []
    suspects = [
        run for run in due if run.crashes and is_suspect(run, policies[run.job].max_crashes)
    ]
    if not suspects or any(age >= ISOLATION_SECONDS for _, age in held):
        return list(due)
    if held or due[0] is not suspects[0]:
        return list(due[: due.index(suspects[0])])
    first = min(suspects, key=lambda run: run.isolations)
    return [first._replace(isolations=first.isolations + 1)]


def in_turns(queued: Sequence[tuple[int, str]]) -> list[int]:
    """Return the indexes of (priority, scope) pairs, ordered so that the scopes take turns."""
    seen, keys = Counter[tuple[int, str]](), []
    for priority, scope in queued:
        seen[priority, scope] += 1
        keys.append((-priority, seen[priority, scope]))
    return sorted(range(len(queued)), key=keys.__getitem__)


def _isolation_seconds(run: RunState) -> float:
    """Isolate a run for longer each time, so that one that kills its worker late is still found."""
    return ISOLATION_SECONDS * 4.0 ** min(run.isolations - 1, 20)
