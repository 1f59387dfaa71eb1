"""A loaded job: what `load` hands to `describe`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
