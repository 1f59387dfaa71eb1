"""Renders an exported package as a map from path to text."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any

from jobshape_gen.description import JobDescription, SharedDescription
from jobshape_gen.emit.client import emit_client
from jobshape_gen.emit.models import (
    emit_models,
    emit_schema,
    emit_shared_models,
    emit_shared_schema,
)
from jobshape_gen.emit.outputs import typescript_files
from jobshape_gen.emit.python_text import string
from jobshape_gen.emit.templating import render_template
from jobshape_gen.export.package import Package
from jobshape_gen.export.typed_dicts import emit_shared_typed_dicts, emit_typed_dicts
from jobshape_gen.names import SHARED, SHARED_SCHEMA
from jobshape_gen.project import Project

# The corpus gives the same results from both ends of these ranges. jobshape itself needs a newer
# jsonschema-rs, but only to compare schemas.
MODEL_REQUIREMENTS = ("jsonschema-rs>=0.63.2,<0.69", "pydantic>=2.11,<3")
_TYPED_DICT_REQUIREMENTS = ("typing-extensions>=4.13",)  # It added `extra_items`.
_SUPPORT = "_model"  # No job's module starts with an underscore.


def render_export(project: Project, package: Package) -> dict[PurePosixPath, str]:
    """Return the text of every exported file, by its path from the export's folder."""
    texts = _python_files(project, package) | _npm_files(project, package)
    return {PurePosixPath(name): text for name, text in texts.items()}


def _python_files(project: Project, package: Package) -> dict[str, str]:
    kind = "TypedDicts" if package.types_only else "Pydantic models"
    summary = f"{kind} for background jobs, generated from their JSON Schemas."
    modules = {
        "__init__.py": f'"""{summary}"""\n\n__version__ = "{package.version}"\n',
        "py.typed": "",
    }
    if not package.types_only:
        modules |= {
            f"{_SUPPORT}/{each.name}": each.read_text(encoding="utf-8")
            for each in files("jobshape.model").iterdir()
            if each.name.endswith(".py")
        }
    for job in project.jobs:
        modules |= _job_files(job, project.shared, job.module, package)
        for older in job.older:
            modules |= _job_files(older, project.shared, f"{job.module}/v{older.version}", package)
    if project.shared.types:
        # A job called `shared` keeps its constants, which follow its docstring.
        constants = modules.get(f"{SHARED}/__init__.py", "").partition("\n")[2]
        modules |= _shared_files(project.shared, package)
        modules[f"{SHARED}/__init__.py"] += constants
    pyproject = render_template(
        "export/pyproject.toml",
        package=package,
        summary=summary,
        requirements=_TYPED_DICT_REQUIREMENTS if package.types_only else MODEL_REQUIREMENTS,
    )
    return {"pyproject.toml": pyproject} | {f"{package.name}/{k}": v for k, v in modules.items()}


def _shared_files(shared: SharedDescription, package: Package) -> dict[str, str]:
    if package.types_only:
        return {f"{SHARED}/__init__.py": emit_shared_typed_dicts(shared)}
    return {
        f"{SHARED}/__init__.py": emit_shared_models(shared, f"..{_SUPPORT}"),
        f"{SHARED}/{SHARED_SCHEMA}.py": emit_shared_schema(shared, f"..{_SUPPORT}"),
    }


def _job_files(
    job: JobDescription, shared: SharedDescription, folder: str, package: Package
) -> dict[str, str]:
    texts = {
        "__init__.py": f'"""Version {job.version} of the {job.name} job."""\n\n'
        f"NAME = {string(job.name)}\nVERSION = {job.version}\n"
    }
    is_older = "/" in folder
    if package.types_only:
        texts["models.py"] = emit_typed_dicts(job, is_older=is_older)
    else:
        support = "." * (2 + is_older) + _SUPPORT
        texts["models.py"] = emit_models(job, support, is_older=is_older)
        texts["schema.py"] = emit_schema(job, shared, support, is_older=is_older)
    return {f"{folder}/{name}": text for name, text in texts.items()}


def _npm_files(project: Project, package: Package) -> dict[str, str]:
    files = {"client.ts": emit_client(project.jobs), **typescript_files(project)}
    modules = {name.removesuffix(".ts"): text for name, text in files.items()}
    sources = {f"typescript/{name}.ts": text for name, text in modules.items()}
    entries = {
        name: {"types": f"./lib/{name}.d.ts", "default": f"./lib/{name}.js"} for name in modules
    }
    manifest = {
        "name": package.npm_name,
        "version": package.version,
        "description": "Types and an HTTP client for background jobs.",
        "type": "module",
        "sideEffects": False,
        "main": entries["client"]["default"],
        "types": entries["client"]["types"],
        "exports": {".": entries["client"]} | {f"./{k}": v for k, v in entries.items()},
        # Naming each file keeps what was once built for a removed job out of the package.
        "files": [path.removeprefix("./") for each in entries.values() for path in each.values()],
        # `npm exec` fetches the compiler if it is missing, so no `npm install` has to come first.
        "scripts": {"prepare": "npm exec --yes --package=typescript -- tsc"},
    }
    options = {
        "strict": True,
        "target": "es2022",
        "module": "nodenext",
        "types": [],
        "declaration": True,
        "rootDir": "typescript",
        "outDir": "lib",
    }
    return sources | {
        "package.json": _json(manifest),
        "tsconfig.json": _json({"compilerOptions": options, "files": list(sources)}),
    }


def _json(value: dict[str, Any]) -> str:
    return json.dumps(value, indent=2) + "\n"
