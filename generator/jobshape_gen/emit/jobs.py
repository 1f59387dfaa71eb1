"""jobs.py: the typed name of each job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jobshape_gen.description import JobDescription, Scalar
from jobshape_gen.emit.layout import after
from jobshape_gen.emit.models import SCALARS
from jobshape_gen.emit.python_text import docstring, lay_out, literal, string
from jobshape_gen.emit.templating import fill


def emit_jobs(jobs: Sequence[JobDescription]) -> str:
    jobs = sorted(jobs, key=lambda job: _natural_order(job.module))
    entries = [
        {
            "job": job,
            "target": " | ".join(
                SCALARS[v.kind] for v in job.target_shape if isinstance(v, Scalar)
            ),
            "targets": None if job.targets is None else string(job.targets),
            "docstring": docstring(job.table.comment),
        }
        for job in jobs
    ]
    exported = lay_out(after("__all__ = ", literal([job.module for job in jobs])))
    return fill("jobs.py", entries=entries, exported=exported)


def _natural_order(name: str) -> list[tuple[str, int]]:
    """As linters sort imports: job2 before job10."""
    runs = re.findall("([0-9]+)|(.)", name)
    return [("0", int(digits)) if digits else (letter, 0) for digits, letter in runs]
