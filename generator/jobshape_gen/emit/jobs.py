"""jobs.py: the typed name of each job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jobshape_gen.description import JobDescription, Scalar
from jobshape_gen.emit.layout import Code, Group, after
from jobshape_gen.emit.models import SCALARS
from jobshape_gen.emit.python_text import call, docstring, lay_out, literal, string
from jobshape_gen.emit.templating import fill


def emit_jobs(jobs: Sequence[JobDescription]) -> str:
    jobs = sorted(jobs, key=lambda job: _natural_order(job.module))
    entries = [
        {
            "job": job,
            "definition": lay_out(_definition(job)),
            "docstring": docstring(job.table.comment),
        }
        for job in jobs
    ]
    exported = lay_out(after("__all__ = ", literal([job.module for job in jobs])))
    return fill("jobs.py", entries=entries, exported=exported)


def _definition(job: JobDescription) -> Code:
    target = " | ".join(SCALARS[v.kind] for v in job.target_shape if isinstance(v, Scalar))
    options = _options(job, job.input_name, f"_{job.module}_storage")
    if job.older:
        storages = {each.version: f"_{job.module}_storage_v{each.version}" for each in job.older}
        older = (
            call("Job", **_options(each, f"{storages[each.version]}.model", storages[each.version]))
            for each in job.older
        )
        options["older"] = Group("(", older, ")")  # Never short enough to lose its comma.
    return call(f"{job.module}: Job[{job.input_name}, {target}] = Job", **options)


def _options(job: JobDescription, model: str, storage: str) -> dict[str, Code]:
    optional = {"targets": job.targets, "coalesce": job.coalesce}
    return {
        "name": string(job.name),
        "version": str(job.version),
        "model": model,
        "storage": storage,
        "digests": literal(job.digests),
        **{key: string(value) for key, value in optional.items() if value is not None},
    }


def _natural_order(name: str) -> list[tuple[str, int]]:
    """As linters sort imports: job2 before job10."""
    runs = re.findall("([0-9]+)|(.)", name)
    return [("0", int(digits)) if digits else (letter, 0) for digits, letter in runs]
