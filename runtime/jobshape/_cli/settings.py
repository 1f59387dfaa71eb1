"""Finds a project, and its App in `[tool.jobshape]`. The generator reads the other settings."""

from __future__ import annotations

import json
import tomllib
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jobshape._cli.diagnostics import did_you_mean, quote
from jobshape._cli.terminal import fail

OUTPUTS = ("python", "postgresql", "sqlite", "typescript", "openapi", "schema")
SETTINGS = (
    "app", "draft", "emitters", "jobs", "max_input_bytes", "out", "outputs", "schema",
    "typescript_out", "vocabulary",
)  # fmt: skip
# Under `manage.py jobshape`, this takes the place of the setting `app`.
chosen_app: ContextVar[str | None] = ContextVar("jobshape_chosen_app", default=None)


@dataclass(frozen=True)
class AppSettings:
    """A project's root folder, and the settings with which a command finds its App and jobs."""

    root: Path
    out: PurePosixPath = PurePosixPath("generated")  # This is relative to `root`.
    app: str | None = None
    outputs: tuple[str, ...] = OUTPUTS  # The names of the built-in emitters to run.


def find_root(start: Path | None = None) -> Path:
    """Return the root folder of the project that contains `start`, or the current directory.

    The root is `start` itself if it has a schema/ folder. Otherwise it is the nearest folder
    upwards with a pyproject.toml, or failing that with a schema/ folder.
    """
    start = (start or Path.cwd()).resolve()
    upwards = (start, *start.parents)
    with_schemas = [folder for folder in upwards if (folder / "schema").is_dir()]
    with_settings = [folder for folder in upwards if (folder / "pyproject.toml").is_file()]
    return start if start in with_schemas else (with_settings or with_schemas or [start])[0]


def find_settings() -> AppSettings:
    """Find the project that contains the current directory, and read what the runtime needs."""
    path = (root := find_root()) / "pyproject.toml"
    data = path.read_bytes() if path.is_file() else b""
    try:
        tools = tomllib.loads(data.decode(json.detect_encoding(data))).get("tool", {})
        table = tools.get("jobshape", {})
        out, app = table.get("out", "generated"), table.get("app")
        is_valid = app != "" and out != "" and out.isprintable() and isinstance(app, str | None)
        outputs = tuple(table.get("outputs", OUTPUTS))
    except (AttributeError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        fail(f"{path} is not valid; run `jobshape generate`, which says why")
    # With a misspelled `app`, a command would go on to use the default database.
    if unknown := [each for each in table if each not in SETTINGS]:
        remedy = did_you_mean(unknown[0], SETTINGS, f"the settings are {', '.join(SETTINGS)}")
        fail(f"{path}: {quote(unknown[0])} is not a setting; {remedy}")
    return AppSettings(
        root, PurePosixPath(out.replace("\\", "/")), chosen_app.get() or app, outputs
    )
