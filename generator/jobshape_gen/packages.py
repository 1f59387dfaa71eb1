"""Imports a project's own code, and generated packages that are not on `sys.path`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from jobshape.codegen import import_object, open_package

from jobshape_gen.output import apply_changes, find_changes
from jobshape_gen.project import Project, render
from jobshape_gen.settings import Settings

__all__ = ["generated_temporarily", "import_object", "open_package"]


@contextmanager
def generated_temporarily(project: Project) -> Iterator[Settings]:
    """Generate a project into a temporary folder, and yield the settings that point to it."""
    with TemporaryDirectory() as folder:
        settings = Settings(Path(folder))
        apply_changes(find_changes(settings, render(replace(project, settings=settings))))
        yield settings
