"""Emits jobs.py, which defines a typed `Job` object for each job."""

from __future__ import annotations

from collections.abc import Sequence

from jobshape_gen.description import JobDescription, Scalar
from jobshape_gen.emit.layout import WIDTH, Code, Group, prefixed
from jobshape_gen.emit.models import SCALARS
from jobshape_gen.emit.python_text import call, docstring, lay_out, literal, natural_order, string
from jobshape_gen.emit.templating import render_template


def emit_jobs(jobs: Sequence[JobDescription]) -> str:
    jobs = sorted(jobs, key=lambda job: natural_order(job.module))
    entries = [
        {
            "job": job,
            "types": _types_import(job),
            "definition": lay_out(_definition(job)),
            "docstring": docstring(job.table.comment),
        }
        for job in jobs
    ]
    exported = lay_out(prefixed("__all__ = ", literal([job.module for job in jobs])))
    has_limits = any(each.concurrency for job in jobs for each in job.versions)
    return render_template("jobs.py", entries=entries, exported=exported, has_limits=has_limits)


def _result_types(job: JobDescription) -> list[str]:
    return [job.result.name, job.result.like_name] if job.result else []


def _types_import(job: JobDescription) -> str:
    start, names = f"from .{job.module}.models import ", [job.input_name, *_result_types(job)]
    line = start + ", ".join(names)
    return line if len(line) <= WIDTH or not job.result else lay_out(Group(f"{start}(", names, ")"))


def _definition(job: JobDescription) -> Code:
    target = " | ".join(SCALARS[v.kind] for v in job.target_shape if isinstance(v, Scalar))
    options = _options(job, job.input_name, "")
    if job.older:
        older = (
            call("Job", **_options(each, f"_{job.module}_storage{suffix}.model", suffix))
            for each in job.older
            for suffix in [f"_v{each.version}"]
        )
        # This tuple never fits on one line, so it always gets the trailing comma that a single item
        # needs.
        options["older"] = Group("(", older, ")")
    arguments = ", ".join([job.input_name, target, *_result_types(job)])
    return call(f"{job.module}: Job[{arguments}] = Job", **options)


def _options(job: JobDescription, model: str, suffix: str) -> dict[str, Code]:
    """Return the arguments of one version's Job. `suffix` ends the names imported for it."""
    optional = {"targets": job.targets, "coalesce": job.coalesce}
    options: dict[str, Code] = {
        "name": string(job.name),
        "version": str(job.version),
        "model": model,
        "storage": f"_{job.module}_storage{suffix}",
        "digests": literal(job.digests),
        **{key: string(value) for key, value in optional.items() if value is not None},
    }
    if limit := job.concurrency:
        options["concurrency"] = call("Concurrency", by=literal(limit.by), limit=str(limit.limit))
    if job.result:
        options["result"] = f"_{job.module}_result{suffix}"
    return options
