"""Emits jobs.py, which defines a typed `Job` object for each job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jobshape_gen.description import JobDescription, Scalar
from jobshape_gen.emit.layout import Code, Group, prefixed
from jobshape_gen.emit.models import SCALARS
from jobshape_gen.emit.python_text import call, docstring, lay_out, literal, string
from jobshape_gen.emit.templating import render_template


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
    exported = lay_out(prefixed("__all__ = ", literal([job.module for job in jobs])))
    return render_template("jobs.py", entries=entries, exported=exported)


def _definition(job: JobDescription) -> Code:
    target = " | ".join(SCALARS[v.kind] for v in job.target_shape if isinstance(v, Scalar))
    options = _options(job, job.input_name, f"_{job.module}_storage")
    if job.older:
        storages = {each.version: f"_{job.module}_storage_v{each.version}" for each in job.older}
        older = (
            call("Job", **_options(each, f"{storages[each.version]}.model", storages[each.version]))
            for each in job.older
        )
        # This tuple never fits on one line, so it always gets the trailing comma that a single item
        # needs.
        options["older"] = Group("(", older, ")")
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
    """Return a sort key that puts job2 before job10, as linters do when they sort imports."""
    runs = re.findall("([0-9]+)|(.)", name)
    return [("0", int(digits)) if digits else (letter, 0) for digits, letter in runs]
