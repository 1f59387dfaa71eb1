"""The built-in emitters, which have the same interface as a team's own.

Each takes the project, and returns the text of its files by their paths relative to `out`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from jobshape_gen.description import JobDescription
from jobshape_gen.emit.all_versions import emit_all_versions, emit_all_versions_sql
from jobshape_gen.emit.client import emit_client
from jobshape_gen.emit.jobs import emit_job, emit_jobs
from jobshape_gen.emit.json_schema import emit_json_schema
from jobshape_gen.emit.models import (
    emit_models,
    emit_schema,
    emit_shared_models,
    emit_shared_schema,
)
from jobshape_gen.emit.openapi import emit_openapi
from jobshape_gen.emit.tables import emit_ddl, emit_table
from jobshape_gen.emit.typescript import emit_shared_typescript, emit_typescript
from jobshape_gen.names import SHARED, SHARED_SCHEMA
from jobshape_gen.stamp import stamped

if TYPE_CHECKING:
    from jobshape_gen.project import Project


def python(project: Project) -> dict[str, str]:
    """Emit the package of models, tables and jobs."""
    texts = {
        "__init__.py": '"""Models, tables and jobs, generated from the JSON Schemas."""\n',
        "jobs.py": emit_jobs(project.jobs),
    }
    for folder, job, is_older in _versions(project):
        when = f", as it was in version {job.version}" if is_older else ""
        texts[f"{folder}/__init__.py"] = f'"""The {job.name} job{when}."""\n'
        texts[f"{folder}/models.py"] = emit_models(job, is_older=is_older)
        texts[f"{folder}/schema.py"] = emit_schema(job, project.shared, is_older=is_older)
        texts[f"{folder}/table.py"] = emit_table(job)
    texts |= {f"{job.module}/job.py": emit_job(job) for job in project.jobs}
    texts |= {f"{job.module}/all_versions.py": emit_all_versions(job) for job in project.jobs}
    if project.shared.types:
        texts[f"{SHARED}/__init__.py"] = emit_shared_models(project.shared)
        texts[f"{SHARED}/{SHARED_SCHEMA}.py"] = emit_shared_schema(project.shared)
    return _stamped(texts)


def sql(dialect: str, project: Project) -> dict[str, str]:
    """Emit the DDL of each version's table, and the query over them all, for one database."""
    texts = {f"{at}/{dialect}.sql": emit_ddl(job, dialect) for at, job, _ in _versions(project)}
    for job in project.jobs:
        texts[f"{job.module}/all_versions.{dialect}.sql"] = emit_all_versions_sql(job, dialect)
    return _stamped(texts)


def typescript(project: Project) -> dict[str, str]:
    """Emit the types and the client, into `typescript_out` if that is set."""
    texts = {"client.ts": emit_client(project.jobs), **typescript_files(project)}
    folder = project.settings.root.absolute() / project.settings.typescript_folder
    return {(folder / name).as_posix(): text for name, text in _stamped(texts).items()}


def typescript_files(project: Project) -> dict[str, str]:
    """Return the files that declare the jobs' TypeScript types and the shared ones."""
    texts = {f"{job.module}/types.ts": emit_typescript(job, project.shared) for job in project.jobs}
    if project.shared.types:
        texts[f"{SHARED}.ts"] = emit_shared_typescript(project.shared)
    return texts


def openapi(project: Project) -> dict[str, str]:
    """Emit the document that describes the HTTP API."""
    return {"openapi.json": emit_openapi(project.jobs)}


def schema(project: Project) -> dict[str, str]:
    """Emit the self-contained schema of each job's input, and of its result if it has one."""
    documents = {f"{job.module}/schema.json": job.input.document for job in project.jobs}
    for job in project.jobs:
        if job.result:
            documents[f"{job.module}/result.schema.json"] = job.result.document
    return {path: emit_json_schema(each, PurePosixPath(path)) for path, each in documents.items()}


# Each emitter, by its name in the `outputs` setting.
BUILT_IN: Mapping[str, Callable[[Project], Mapping[str, str]]] = {
    "python": python,
    "postgresql": partial(sql, "postgresql"),
    "sqlite": partial(sql, "sqlite"),
    "typescript": typescript,
    "openapi": openapi,
    "schema": schema,
}


def _versions(project: Project) -> Iterator[tuple[str, JobDescription, bool]]:
    """Yield each version of each job, with its folder and whether it is an older one."""
    for job in project.jobs:
        yield job.module, job, False
        for older in job.older:
            yield f"{job.module}/v{older.version}", older, True


def _stamped(texts: Mapping[str, str]) -> dict[str, str]:
    return {name: stamped(name, text) for name, text in texts.items()}
