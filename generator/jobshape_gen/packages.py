"""Imports a project's own code, and generated packages wherever they lie."""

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

from jobshape_gen.diagnostics import refuse
from jobshape_gen.output import apply_changes, find_changes
from jobshape_gen.project import Project, render
from jobshape_gen.settings import Settings

_NUMBERS = count()


def import_object(settings: Settings, module: str, attribute: str) -> object:
    sys.path[:0] = map(str, (Path.cwd(), settings.root, settings.root / "src"))
    try:
        return attrgetter(attribute)(import_module(module))
    except Exception as error:  # noqa: BLE001 - Importing runs the user's code.
        message = f"cannot be imported: {type(error).__name__}: {error}"
        raise refuse(f"{module}:{attribute}", message) from None


def open_package(folder: Path) -> Callable[[str], ModuleType]:
    """Returns a function that imports its modules by their relative names, such as "jobs"."""
    spec = ModuleSpec(f"_jobshape_generated_{next(_NUMBERS)}", None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[spec.name] = module_from_spec(spec)
    return lambda name: import_module(f"{spec.name}.{name}")


@contextmanager
def generated_aside(project: Project) -> Iterator[Settings]:
    """The project's output in a temporary folder, with the settings that find it there."""
    with TemporaryDirectory() as folder:
        settings = Settings(Path(folder))
        apply_changes(find_changes(settings, render(replace(project, settings=settings))))
        yield settings
