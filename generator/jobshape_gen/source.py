"""A loaded job: what `load` hands to `describe`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from jobshape.model._schema import without_prose
from jsonschema_rs import canonical

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Place


@dataclass(frozen=True)
class Source:
    name: str
    options: Mapping[str, Any]  # The well-formed members of x-job.
    document: dict[str, Any]  # Self-contained, in draft 2020-12.
    origins: Mapping[str, Place]  # Where the subschema at each pointer was written.
    is_whole: bool  # False if faulty keywords were left out, which may have loosened types.
    max_input_bytes: int
    earlier: tuple[str, ...] = ()  # The digests of the revisions before it, if it is a baseline.

    def digest(self) -> str:
        """Baselines and databases store it, so what goes into it must never change."""
        options = self.options
        stored = options.get("version", 1), options.get("targets"), sorted(options.get("index", []))
        text = canonical.json.to_string([self.name, *stored, without_prose(self.document)])
        return sha256(text.encode()).hexdigest()[:16]
