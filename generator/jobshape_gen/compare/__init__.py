"""Compares two revisions of a job: whether stored inputs stay valid, and what changed.

`solver/` decides compatibility, and `changes/` puts the differences into words.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobshape_gen.compare.jobs import Comparison
    from jobshape_gen.description import JobDescription


def compare(old: JobDescription, new: JobDescription) -> Comparison:
    """Compare two revisions of a job. The solver is slow to import, so it loads on first use."""
    from jobshape_gen.compare import jobs

    return jobs.compare(old, new)
