"""Imports a project's own code, and generated packages that are not on `sys.path`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import count
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from jobshape_gen.diagnostics import file_error
from jobshape_gen.output import apply_changes, find_changes
from jobshape_gen.project import Project, render
from jobshape_gen.settings import Settings

_NUMBERS = count()


def import_object(settings: Settings, module: str, attribute: str) -> object:
    """Import `module:attribute` from the project, or raise DiagnosticError."""
    sys.path[:0] = map(str, (Path.cwd(), settings.root, settings.root / "src"))
    try:
        return attrgetter(attribute)(import_module(module))
    except Exception as error:  # noqa: BLE001 - Importing runs the user's code.
        message = f"cannot be imported: {type(error).__name__}: {error}"
        raise file_error(f"{module}:{attribute}", message) from None


def open_package(folder: Path) -> Callable[[str], ModuleType]:
    """Return a function that imports modules such as "jobs" from the package in `folder`."""
    spec = ModuleSpec(f"_jobshape_generated_{next(_NUMBERS)}", None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[spec.name] = module_from_spec(spec)
    return lambda name: import_module(f"{spec.name}.{name}")


@contextmanager
def generated_temporarily(project: Project) -> Iterator[Settings]:
    """Generate a project into a temporary folder, and yield the settings that point to it."""
    with TemporaryDirectory() as folder:
        settings = Settings(Path(folder))
        apply_changes(find_changes(settings, render(replace(project, settings=settings))))
        yield settings
