"""A job's loaded schema, which the `load` stage passes to the `describe` stage."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from jobshape.codegen import without_prose
from jsonschema_rs import canonical

from jobshape_gen.description import Rename, SharedUse

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

# Upgrades are derived from these keywords. Like all that start with `x-`, they change no digest.
RENAMED_FROM = "x-renamed-from"
SHARED_VERSION = "x-shared-version"
LIMITS = ("concurrency", "rate")  # The options of `x-job` that have a `by` and a `limit`.


@dataclass(frozen=True)
class Source:
    """One job's bundled schema and options, with the positions needed to report errors.

    Attributes:
        options: The valid members of `x-job`.
        document: The schema as one self-contained 2020-12 document.
        origins: Where each subschema was written, by its JSON pointer in `document`.
        is_complete: False if invalid keywords were left out, which may have widened the types.
        earlier: For a baseline, the digests of the revisions before it.
        renames: For a baseline, the accepted name of each type that does not have its provisional
            name. It is None for any other schema, whose names are still to be chosen.
        result: The schema in `x-job.result`, bundled on its own. It is no part of the digest.
        shared: For a baseline, the definitions that were shared, by their keys in `$defs`.
        before_2019: The origins whose draft has no `unevaluatedProperties`.
        property_renames: For a baseline, the renames that lead into it from the version before.
        derived_steps: For a baseline, the two versions of each derived upgrade up to its own.
    """

    name: str
    options: Mapping[str, Any]
    document: dict[str, Any]
    origins: Mapping[str, Location]
    is_complete: bool
    max_input_bytes: int
    earlier: tuple[str, ...] = ()
    renames: Mapping[str, str] | None = None
    result: Source | None = None
    shared: Mapping[str, SharedUse] = field(default_factory=dict)
    before_2019: Container[Location] = ()
    property_renames: tuple[Rename, ...] = ()
    derived_steps: tuple[tuple[int, int], ...] = ()

    @property
    def version(self) -> int:
        return int(self.options.get("version", 1))

    def limit_keys(self) -> Iterator[tuple[str, int, str]]:
        """Yield each property in a limit's `by`, as its option, its position and its name."""
        for option in LIMITS:
            for position, name in enumerate(self.options.get(option, {}).get("by", ())):
                yield option, position, name

    def digest(self) -> str:
        """Return the hash that identifies this revision of the job.

        Baselines and databases store the hash, so the way it is computed must never change.
        """
        options = self.options
        stored = options.get("version", 1), options.get("targets"), sorted(options.get("index", []))
        return digest_of([self.name, *stored, without_prose(self.document)])


def digest_of(value: Any) -> str:
    """Return a short hash of a JSON value, which does not depend on the order of its keys."""
    return sha256(canonical.json.to_string(value).encode()).hexdigest()[:16]
