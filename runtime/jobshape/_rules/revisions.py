"""Where a process's schema stands beside the one that a database recorded for that version."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import jsonschema_rs

from jobshape._job import Job
from jobshape.model._schema import OLDER_DRAFT, without_prose
from jobshape.table import Layout
from jobshape.table._layout import obstacles


@dataclass(frozen=True)
class Revision:
    job: str
    version: int
    digests: tuple[str, ...]  # Its own is the last. One repeats if a change was undone.
    schema: Mapping[str, Any]
    targets: str | None
    layout: Layout

    @classmethod
    def of(cls, job: Job[Any, Any]) -> Revision:
        schema = without_prose(job.model.__schema__.schema.document)
        return cls(job.name, job.version, job.digests, schema, job.targets, job.storage.layout)

    def after(self, recorded: Revision) -> Revision:
        """With the recorded revisions among those that came before it."""
        earlier = [each for each in self.digests[:-1] if each not in recorded.digests]
        return replace(self, digests=(*recorded.digests, *earlier, self.digests[-1]))

    def up_to(self, digest: str) -> tuple[str, ...]:
        return self.digests[: len(self.digests) - self.digests[::-1].index(digest)]


def standing(mine: Revision, recorded: Revision) -> Literal["same", "older", "newer", "at odds"]:
    own, latest = mine.digests[-1], recorded.digests[-1]
    if own == latest:
        return "same"
    if own in recorded.digests and (
        latest not in mine.digests or recorded.digests[: len(mine.digests)] == mine.digests
    ):
        return "older"
    if mine.targets != recorded.targets or any(
        obstacles(recorded.layout.columns, mine.layout.columns)
    ):
        return "at odds"
    return "newer" if latest in mine.digests or _covers(mine.schema, recorded.schema) else "at odds"


def _covers(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """For a revision that no baseline lists, as one from a branch that was tried on staging."""
    if f'"{OLDER_DRAFT}"' in json.dumps(new):  # The proof would overlook it.
        return False
    try:
        wide, narrow = (
            jsonschema_rs.canonicalize(dict(each), validate_formats=True, offline=True)
            for each in (new, old)
        )
        return wide.covers(narrow) == jsonschema_rs.canonical.Containment.YES
    except ValueError:
        return False
