"""The two steps of generation: load a project, then render it as a map from path to text."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from jobshape_gen.baselines.files import load_baselines
from jobshape_gen.baselines.git import checked_out
from jobshape_gen.compare.jobs import compare
from jobshape_gen.describe.job import describe
from jobshape_gen.describe.secrets import with_secrets_of
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, Refused
from jobshape_gen.emit.client import emit_client
from jobshape_gen.emit.jobs import emit_jobs
from jobshape_gen.emit.models import emit_models, emit_schema
from jobshape_gen.emit.openapi import emit_openapi
from jobshape_gen.emit.tables import emit_ddl, emit_table
from jobshape_gen.emit.typescript import emit_typescript
from jobshape_gen.load.sources import job_files, load_sources
from jobshape_gen.settings import Settings
from jobshape_gen.stamp import stamped


@dataclass(frozen=True)
class Project:
    settings: Settings
    jobs: tuple[JobDescription, ...]
    baselines: tuple[JobDescription, ...]  # By job, oldest version first.
    warnings: tuple[Diagnostic, ...]

    def baseline_of(self, job: JobDescription) -> JobDescription | None:
        """That of its own version, or else the latest."""
        own = [each for each in self.baselines if each.name == job.name]
        return max(own, key=lambda each: (each.version == job.version, each.version), default=None)


def load_project(settings: Settings, only: str | None = None) -> Project:
    """Raises Refused, with every fault and warning of every schema, if there is any fault."""
    found: list[Diagnostic] = []
    jobs = []
    for source in load_sources(settings, found, only):
        try:
            jobs.append(describe(source, found))
        except Refused as refused:
            found += refused.diagnostics
    baselines = tuple(load_baselines(settings, found))
    if not all(each.is_warning for each in found):
        raise Refused(*found)
    placed = tuple(_with_history(job, baselines) for job in jobs)
    return Project(settings, placed, baselines, tuple(sorted(set(found))))


def jobs_at(settings: Settings, reference: str) -> tuple[JobDescription, ...]:
    """As they are at a git reference."""
    with checked_out(settings, reference) as there:
        return load_project(there).jobs if job_files(there) else ()


def _with_history(job: JobDescription, baselines: tuple[JobDescription, ...]) -> JobDescription:
    """As `accept` will leave it. It knows earlier revisions only if it is proved to read them."""
    own = [each for each in baselines if each.name == job.name]
    older = [each for each in own if each.version < job.version]
    job = replace(
        job,
        older=tuple(with_secrets_of([*older[n:], job], each) for n, each in enumerate(older, 1)),
    )
    for accepted in (each for each in own if each.version == job.version):
        if accepted.digests[-1:] == job.digests:
            return replace(job, digests=accepted.digests)
        if not compare(accepted, job).needs_version:
            return replace(job, digests=accepted.digests + job.digests)
    return job


def render(project: Project) -> dict[PurePosixPath, str]:
    """Every generated file, by its path from the project's root."""
    settings = project.settings
    texts = {
        "__init__.py": '"""Models, tables and jobs, generated from the JSON Schemas."""\n',
        "jobs.py": emit_jobs(project.jobs),
        "client.ts": emit_client(project.jobs),
    }
    for job in project.jobs:
        texts |= {f"{job.module}/{name}": text for name, text in _package(job, "").items()}
        texts[f"{job.module}/types.ts"] = emit_typescript(job)
        for older in job.older:
            package = _package(older, f", as it was in version {older.version}")
            texts |= {f"{job.module}/v{older.version}/{k}": text for k, text in package.items()}

    files = {}
    for name, text in texts.items():
        path = PurePosixPath(name)
        folder = settings.typescript_folder if path.suffix == ".ts" else settings.out
        files[folder / path] = stamped(path, text)
    return files | {settings.out / "openapi.json": emit_openapi(project.jobs)}


def _package(job: JobDescription, when: str) -> dict[str, str]:
    return {
        "__init__.py": f'"""The {job.name} job{when}."""\n',
        "models.py": emit_models(job),
        "schema.py": emit_schema(job),
        "table.py": emit_table(job),
        **{f"{dialect}.sql": text for dialect, text in emit_ddl(job).items()},
    }
