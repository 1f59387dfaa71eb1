"""Helpers for a project's own tests, which snapshot each job's field vocabulary with syrupy."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from jobshape_gen.load.job_files import job_files
from jobshape_gen.names import job_name
from jobshape_gen.output import find_changes
from jobshape_gen.project import load_project, render
from jobshape_gen.settings import find_settings
from jobshape_gen.vocabulary.snapshot import SHARED_SNAPSHOT, Vocabularies, has_shared_types

__all__ = ["Generated", "TextSnapshot"]


class TextSnapshot(SingleFileSnapshotExtension):
    """A syrupy extension that stores each snapshot as a text file, for readable pull requests."""

    file_extension = "txt"
    _write_mode = WriteMode.TEXT


class Generated:
    """Reads and checks a project's generated files.

    Args:
        path: Any path inside the project, such as a test's `__file__`.

    Attributes:
        job_names: The name of each snapshot: the project's jobs, and then `_shared` if the
            generated code has shared types.
    """

    def __init__(self, path: str | Path):
        self._settings = find_settings(Path(path))
        self.job_names = [job_name(file.name) for file in job_files(self._settings)]
        if has_shared_types(self._settings.root / self._settings.out):
            self.job_names.append(SHARED_SNAPSHOT)

    def stale_diff(self) -> str:
        """Compare the generated files with the schemas, as `jobshape check` does.

        Returns:
            A unified diff of the files that are out of date, or an empty string if none is.

        Raises:
            DiagnosticError: A schema or baseline has an error.
        """
        files = render(load_project(self._settings))
        return "".join(change.diff() for change in find_changes(self._settings, files))

    def vocabulary(self, job: str) -> str:
        """Describe a job's fields as the generated files define them.

        Args:
            job: One of `job_names`. The shared types are listed only under `_shared`.

        Returns:
            A text table with each field's default, its rules, and its Python, column and
            TypeScript types.

        Raises:
            AssertionError: The job has not been generated, or its files disagree about a field.
        """
        return (
            self._vocabularies.of_shared() if job == SHARED_SNAPSHOT else self._vocabularies.of(job)
        )

    @cached_property
    def _vocabularies(self) -> Vocabularies:
        return Vocabularies(self._settings)
