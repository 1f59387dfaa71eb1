"""The name and version of an exported package, and the options that shape it."""

from __future__ import annotations

import keyword
import re
import sys
from dataclasses import dataclass

from jobshape_gen.diagnostics import quote
from jobshape_gen.settings import Settings, read_pyproject

_NUMBER = "(?:0|[1-9][0-9]{0,8})"
_RELEASE = rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}"
# Both pip and npm accept a version of this form, and put it before the release itself.
_VERSION = re.compile(rf"{_RELEASE}(?:-(?:alpha|beta|rc|dev)\.{_NUMBER})?")
_PYTHON_NAME = re.compile(r"[a-z][a-z0-9]*(?:_[a-z0-9]+)*")
_NPM_NAME = re.compile(r"(?:@[a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]*")
# These are the export's other folders, and the packages that it would hide once installed.
_TAKEN = frozenset({
    "build", "dist", "lib", "node_modules", "typescript",
    "annotated_types", "jobshape", "jobshape_gen", "jsonschema_rs", "pydantic", "pydantic_core",
    "typing_extensions", "typing_inspection",
})  # fmt: skip


@dataclass(frozen=True)
class Package:
    """What to export. Creating one raises ValueError if pip or npm would reject it.

    Attributes:
        name: The name under which Python imports the package.
        npm_name: The name of the npm package.
        version: The version of both packages.
        types_only: Whether the Python classes are TypedDicts instead of Pydantic models.
    """

    name: str
    npm_name: str
    version: str
    types_only: bool = False

    def __post_init__(self) -> None:
        if not _PYTHON_NAME.fullmatch(self.name) or keyword.iskeyword(self.name):
            raise ValueError(
                f"--name {quote(self.name)} is not a name for a Python package; "
                "use lower-case words joined by underscores, such as acme_jobs"
            )
        if self.name in _TAKEN or self.name in sys.stdlib_module_names:
            raise ValueError(
                f"--name {quote(self.name)} belongs to another package or folder; "
                "choose one of your own, such as acme_jobs"
            )
        if not _NPM_NAME.fullmatch(self.npm_name):
            raise ValueError(
                f"--npm-name {quote(self.npm_name)} is not a name for an npm package; "
                "write one such as acme-jobs or @acme/jobs"
            )
        if not _VERSION.fullmatch(self.version):
            raise ValueError(
                f"--version {quote(self.version)} would not suit both pip and npm; "
                "write one such as 1.4.0 or 1.4.0-rc.1"
            )


def default_version(settings: Settings) -> str:
    """Return the project's own version if both pip and npm can use it, or else 0.1.0."""
    project = read_pyproject(settings.root).get("project")
    own = str(project.get("version", "")) if isinstance(project, dict) else ""
    padded = (own + ".0" * zeros for zeros in range(3))
    return next(filter(_VERSION.fullmatch, padded), "0.1.0")
