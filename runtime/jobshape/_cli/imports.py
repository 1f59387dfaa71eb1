"""Imports a project's own code, and generated packages that are not on `sys.path`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import count
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jobshape
from jobshape._cli.diagnostics import file_error
from jobshape._cli.settings import AppSettings
from jobshape._cli.terminal import fail

if TYPE_CHECKING:
    from jobshape._queue.rules.upgrading import Steps

_NUMBERS = count()


def import_object(settings: AppSettings, module: str, attribute: str) -> object:
    """Import `module:attribute` from the project, or raise DiagnosticError."""
    sys.path[:0] = map(str, (Path.cwd(), settings.root, settings.root / "src"))
    try:
        return attrgetter(attribute)(import_module(module))
    except Exception as error:  # noqa: BLE001 - Importing runs the user's code.
        message = f"cannot be imported: {type(error).__name__}: {error}"
        missing = error.name if isinstance(error, ImportError) else None
        if settings.out.name in (missing or "").split(".") and not _is_generated(settings):
            message += f"; {how_to_generate(settings)}"
        raise file_error(f"{module}:{attribute}", message) from None


def how_to_generate(settings: AppSettings) -> str:
    """Return the remedy for a project whose jobs have no Python code."""
    first = "" if "python" in settings.outputs else 'add "python" to `outputs`, and '
    return f"{first}run `jobshape generate`"


def _is_generated(settings: AppSettings) -> bool:
    return (settings.root / settings.out / "jobs.py").is_file()


def open_package(folder: Path) -> Callable[[str], ModuleType]:
    """Return a function that imports modules such as "jobs" from the package in `folder`."""
    spec = ModuleSpec(f"_jobshape_generated_{next(_NUMBERS)}", None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[spec.name] = module_from_spec(spec)
    return lambda name: import_module(f"{spec.name}.{name}")


def generated_jobs(settings: AppSettings) -> dict[str, jobshape.Job[Any, Any]]:
    """Import the project's generated jobs, by name. Return none if nothing is generated yet."""
    if not _is_generated(settings):
        return {}
    module = open_package(settings.root / settings.out)("jobs")
    return {job.name: job for job in (getattr(module, each) for each in module.__all__)}


def import_app(settings: AppSettings, reference: str) -> jobshape.App:
    """Import the App that `module:attribute` names. The attribute defaults to `app`."""
    module, _, attribute = reference.partition(":")
    found = import_object(settings, module, attribute or "app")
    if not isinstance(found, jobshape.App):
        fail(f"{reference} is a {type(found).__name__}, not a jobshape App")
    return found


def unhandled_jobs(app: jobshape.App) -> list[str]:
    """Return the names of the imported jobs for which an App has no handler."""
    return app._unhandled()


def upgrade_steps(app: jobshape.App) -> Steps:
    """Return an App's upgrade steps and conversions."""
    return app._catalog.steps
