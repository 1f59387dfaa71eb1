"""The two steps of generation: load a project, then render it as a map from path to text."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePosixPath

from jobshape_gen.describe.job import describe
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, Refused
from jobshape_gen.emit.jobs import emit_jobs
from jobshape_gen.emit.models import emit_models, emit_schema
from jobshape_gen.emit.openapi import emit_openapi
from jobshape_gen.emit.tables import emit_ddl, emit_table
from jobshape_gen.emit.typescript import emit_typescript
from jobshape_gen.load.sources import load_sources
from jobshape_gen.settings import Settings
from jobshape_gen.stamp import stamp, stamped


@dataclass(frozen=True)
class Project:
    settings: Settings
    jobs: tuple[JobDescription, ...]
    warnings: tuple[Diagnostic, ...]


def load_project(settings: Settings, only: str | None = None) -> Project:
    """Raises Refused, with every fault and warning of every schema, if there is any fault."""
    found: list[Diagnostic] = []
    jobs = []
    for source in load_sources(settings, found, only):
        try:
            jobs.append(describe(source, found))
        except Refused as refused:
            found += refused.diagnostics
    if not all(each.is_warning for each in found):
        raise Refused(*found)
    return Project(settings, tuple(jobs), tuple(sorted(set(found))))


def render(project: Project) -> dict[PurePosixPath, str]:
    """Every generated file, by its path from the project's root."""
    settings = project.settings
    texts = {
        "__init__.py": '"""Models, tables and jobs, generated from the JSON Schemas."""\n',
        "jobs.py": emit_jobs(project.jobs),
    }
    for job in project.jobs:
        texts |= {
            f"{job.module}/__init__.py": f'"""The {job.name} job."""\n',
            f"{job.module}/models.py": emit_models(job),
            f"{job.module}/schema.py": emit_schema(job),
            f"{job.module}/table.py": emit_table(job),
            f"{job.module}/types.ts": emit_typescript(job),
        }
        texts |= {f"{job.module}/{name}.sql": text for name, text in emit_ddl(job).items()}

    files = {}
    for name, text in texts.items():
        path = PurePosixPath(name)
        folder = settings.typescript_folder if path.suffix == ".ts" else settings.out
        files[folder / path] = stamped(path, text)
    openapi = PurePosixPath("openapi.json")
    return files | {settings.out / openapi: emit_openapi(project.jobs, stamp(openapi))}
