"""Emits each job's job.py with its typed `Job` object, and jobs.py, which offers them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from jobshape_gen.description import JobDescription, Scalar
from jobshape_gen.emit.layout import Code, Group, prefixed
from jobshape_gen.emit.models import SCALARS
from jobshape_gen.emit.python_text import (
    call,
    docstring,
    import_statement,
    lay_out,
    literal,
    natural_order,
    string,
)
from jobshape_gen.emit.templating import render_template


def emit_jobs(jobs: Sequence[JobDescription]) -> str:
    """Return jobs.py, which changes only when a job is added or removed."""
    modules = sorted((job.module for job in jobs), key=natural_order)
    renamed = {job.module: job.name for job in jobs if job.module != job.name}
    arguments = ["__name__", *([literal(renamed)] if renamed else [])]
    return render_template(
        "jobs.py",
        exported=lay_out(prefixed("__all__ = ", literal(modules))),
        imports=[import_statement(f".{each}.job", [each], "    ") for each in modules],
        call=lay_out(call("__getattr__, __dir__ = _import_lazily", *arguments), "    "),
    )


def emit_job(job: JobDescription) -> str:
    """Return one job's job.py, which defines its `Job`."""
    return render_template(
        "job.py",
        job=job,
        limits=sorted({type(e).__name__ for each in job.versions for e in each.limits.values()}),
        types=import_statement(".models", [job.input_name, *_result_types(job)]),
        definition=lay_out(_definition(job)),
        docstring=docstring(job.table.comment),
    )


def _result_types(job: JobDescription) -> list[str]:
    return [job.result.name, job.result.like_name] if job.result else []


def _definition(job: JobDescription) -> Code:
    target = " | ".join(SCALARS[v.kind] for v in job.target_shape if isinstance(v, Scalar))
    options = _options(job, job.input_name, "")
    if job.older:
        older = (
            call("Job", **_options(each, f"_storage{suffix}.model", suffix))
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
        "storage": f"_storage{suffix}",
        "digests": literal(job.digests),
        **{key: string(value) for key, value in optional.items() if value is not None},
    }
    for name, limit in job.limits.items():
        arguments = {key: literal(value) for key, value in asdict(limit).items()}
        options[name] = call(type(limit).__name__, **arguments)
    if job.result:
        options["result"] = f"_result{suffix}"
    for name, derived in (("input_upgrade", job.upgrade), ("result_upgrade", job.result_upgrade)):
        if derived.rules:
            options[name] = literal([list(place) for place in derived.rules])
    return options
