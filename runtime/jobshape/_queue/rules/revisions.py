"""Decides whether a process's schema is older or newer than the one that a database recorded."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import jsonschema_rs

from jobshape._job import Job
from jobshape.model._schema import OLDER_DRAFT, without_prose
from jobshape.table import Layout
from jobshape.table._layout import obstacles

Prover = Callable[[Mapping[str, Any], Mapping[str, Any]], bool]
"""A function that returns True if its first schema accepts every value that its second does."""


@dataclass(frozen=True)
class Revision:
    """One revision of a job's version, as a database records it."""

    job: str
    version: int
    digests: tuple[str, ...]  # Oldest first, ending with its own. Undoing a change repeats one.
    schema: Mapping[str, Any]
    targets: str | None
    layout: Layout

    @classmethod
    def of(cls, job: Job[Any, Any]) -> Revision:
        schema = without_prose(job.model.__schema__.schema.document)
        return cls(job.name, job.version, job.digests, schema, job.targets, job.storage.layout)

    def after(self, recorded: Revision) -> Revision:
        """Return this revision with the recorded digests added to its history."""
        earlier = [each for each in self.digests[:-1] if each not in recorded.digests]
        return replace(self, digests=(*recorded.digests, *earlier, self.digests[-1]))

    def up_to(self, digest: str) -> tuple[str, ...]:
        """Return the digests up to and including the last occurrence of `digest`."""
        return self.digests[: len(self.digests) - self.digests[::-1].index(digest)]


def covers(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Return True if jsonschema-rs proves that `new` accepts every value that `old` accepts.

    This is the only proof that the runtime can make alone. `jobshape diff` calls it too, so a
    change that passes here is compatible there.
    """
    # jsonschema-rs would ignore the rules of older drafts, which can make its proof wrong.
    if f'"{OLDER_DRAFT}"' in json.dumps([new, old]):
        return False
    try:
        wide, narrow = (
            jsonschema_rs.canonicalize(dict(each), validate_formats=True, offline=True)
            for each in (new, old)
        )
        return wide.covers(narrow) == jsonschema_rs.canonical.Containment.YES
    except ValueError:
        return False


def compare_revisions(
    mine: Revision, recorded: Revision, prove: Prover = covers
) -> Literal["same", "older", "newer", "incompatible"]:
    """Return how this process's revision relates to the one that the database recorded.

    The digests decide it if either revision lists the other. Otherwise, as for a job without
    baselines, `mine` is newer only if `prove` shows that it accepts all the recorded inputs.
    """
    own, latest = mine.digests[-1], recorded.digests[-1]
    if own == latest:
        return "same"
    if own in recorded.digests and (
        latest not in mine.digests or recorded.digests[: len(mine.digests)] == mine.digests
    ):
        return "older"
    blocked = any(obstacles(recorded.layout.columns, mine.layout.columns))
    if blocked or mine.targets != recorded.targets:
        return "incompatible"
    return (
        "newer" if latest in mine.digests or prove(mine.schema, recorded.schema) else "incompatible"
    )
