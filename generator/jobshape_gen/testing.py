"""For a project's own tests: pin each job's field vocabulary with syrupy."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from jobshape_gen.load.sources import job_files
from jobshape_gen.names import job_name
from jobshape_gen.output import find_changes
from jobshape_gen.project import load_project, render
from jobshape_gen.settings import find_settings
from jobshape_gen.vocabulary.table import Vocabularies

__all__ = ["Generated", "TextSnapshot"]


class TextSnapshot(SingleFileSnapshotExtension):
    """Stores each snapshot as a text file of its own, which reads well in a pull request."""

    file_extension = "txt"
    _write_mode = WriteMode.TEXT


class Generated:
    """The generated files of the project that holds `path`, such as a test's `__file__`."""

    def __init__(self, path: str | Path):
        self._settings = find_settings(Path(path))
        self.job_names = [job_name(file.name) for file in job_files(self._settings)]

    def stale_diff(self) -> str:
        """What `jobshape check` would print. It is empty if the files are current."""
        files = render(load_project(self._settings))
        return "".join(change.diff() for change in find_changes(self._settings, files))

    def vocabulary(self, job: str) -> str:
        """One line for each field. Raises AssertionError if the files disagree on one."""
        return self._vocabularies.of(job)

    @cached_property
    def _vocabularies(self) -> Vocabularies:
        return Vocabularies(self._settings)
