"""What the runtime's commands need from the generator. They import this module only then.

The emitters and the solver are slow to import, and a `migrate` with nothing to do needs neither.
"""

from __future__ import annotations

import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from jobshape import Job
from jobshape.codegen import without_prose

from jobshape_gen.cli.terminal import say
from jobshape_gen.diagnostics import DiagnosticError
from jobshape_gen.inputs import Validate, check_file, check_text
from jobshape_gen.load.sources import load_sources
from jobshape_gen.names import job_name
from jobshape_gen.settings import find_settings

__all__ = [
    "has_text_at",
    "is_compatible",
    "is_output_stale",
    "job_name",
    "read_inputs",
    "versions_at",
]

T = TypeVar("T")


def is_output_stale(jobs: Iterable[Job[Any, Any]]) -> bool:
    """Return whether the schemas have changed in a way that the generated jobs' tables may lack.

    The result is False if the schemas cannot be loaded, since a deployed image may have none.
    """
    with suppress(DiagnosticError):
        generated = {job.name: job.digest for job in jobs}
        if all(
            generated.get(e.name) == e.digest() for e in load_sources(find_settings(), [], None)
        ):
            return False
        from jobshape_gen.output import find_changes
        from jobshape_gen.project import load_project, render

        # Describing a schema can change its digest, as by dropping an invalid default.
        project = load_project(find_settings())
        outputs = tuple(each for each in project.settings.outputs if each == "python")
        settings = replace(project.settings, outputs=outputs, emitters=())
        files = render(replace(project, settings=settings))
        return any(change.new for change in find_changes(project.settings, files))
    return False


def is_compatible(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Return whether `jobshape diff` calls the change from `old` to `new` compatible."""
    from jobshape_gen.compare import compatibility

    return compatibility.is_compatible(new, old)


def versions_at(reference: str) -> dict[tuple[str, int], dict[str, Any]]:
    """Describe each job version that the project had at a git reference, by name and version."""
    from jobshape_gen.project import jobs_at

    return {
        (each.name, each.version): {
            "digests": each.digests,
            "schema": without_prose(each.input.document),
            "targets": each.targets,
            "layout": each.table,
        }
        for job in jobs_at(find_settings(), reference)
        for each in job.versions
    }


def has_text_at(reference: str, text: str) -> bool:
    """Return whether any file of the project has this text at a git reference."""
    if reference.startswith("-"):
        return False
    command = ["git", "grep", "--quiet", "--fixed-strings", "-e", text, reference, "--"]
    done = subprocess.run(command, cwd=find_settings().root, capture_output=True, check=False)
    return done.returncode == 0


def read_inputs(validate: Validate[T], arguments: Sequence[str], limit: int) -> list[T]:
    """Validate inputs that are given as JSON text or as file names, and print any warnings.

    `limit` is the size of the largest input in bytes.

    Raises:
        DiagnosticError: An input is invalid. Every error of every input is listed.
    """
    checked = [
        each
        for argument in arguments
        for each in (
            [check_text(validate, limit, argument, "<argument>")]
            if argument.lstrip().startswith(("{", "["))
            else check_file(validate, argument, limit)
        )
    ]
    diagnostics = [each for _, found in checked for each in found]
    inputs = [each for each, _ in checked if each is not None]
    if len(inputs) < len(checked):
        raise DiagnosticError(*diagnostics)
    for warning in diagnostics:
        say(warning, aside=True)
    return inputs
