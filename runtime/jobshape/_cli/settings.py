"""Reads the settings from the `[tool.jobshape]` table of the nearest pyproject.toml."""

from __future__ import annotations

import json
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from jobshape._cli.diagnostics import Diagnostic, DiagnosticError, did_you_mean, file_error, quote
from jobshape.model._schema import MAX_INPUT_BYTES

_KINDS = {
    "schema": str,
    "out": str,
    "typescript_out": str,
    "app": str,
    "draft": str,
    "max_input_bytes": int,
}


@dataclass(frozen=True)
class Settings:
    """A project's root folder and its `[tool.jobshape]` settings."""

    root: Path  # `schema`, `out` and `typescript_out` are relative to this folder.
    schema: PurePosixPath = PurePosixPath("schema")
    out: PurePosixPath = PurePosixPath("generated")
    typescript_out: PurePosixPath | None = None
    app: str | None = None
    draft: str | None = None  # The draft to assume for a `$schema` that is not a known one.
    max_input_bytes: int = MAX_INPUT_BYTES

    @property
    def baseline_folder(self) -> Path:
        return self.root / self.schema / "baseline"

    @property
    def typescript_folder(self) -> PurePosixPath:
        return self.typescript_out or self.out


def display_path(path: Path) -> str:
    """Format a path for a message, relative to the current directory."""
    return _relative(path, Path())


def _relative(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # On Windows, no relative path leads to another drive.
        return path.absolute().as_posix()


def read_text(path: Path) -> str:
    """Read a UTF-8, UTF-16 or UTF-32 file, with or without a byte order mark.

    Raises:
        DiagnosticError: The file cannot be read or decoded.
    """
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise file_error(display_path(path), f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        column = error.start - data.rfind(b"\n", 0, error.start)
        message = f"is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise DiagnosticError(Diagnostic(display_path(path), line, column, message)) from None


def find_settings(start: Path | None = None) -> Settings:
    """Find the project that contains `start`, or the current directory, and read its settings.

    The root is `start` itself if it has a schema/ folder. Otherwise it is the nearest folder
    upwards with a pyproject.toml, or failing that with a schema/ folder.
    """
    start = (start or Path.cwd()).resolve()
    upwards = (start, *start.parents)
    with_schemas = [folder for folder in upwards if (folder / "schema").is_dir()]
    with_settings = [folder for folder in upwards if (folder / "pyproject.toml").is_file()]
    nearest = [start] if start in with_schemas else with_settings or with_schemas or [start]
    return read_settings(nearest[0])


def read_pyproject(root: Path) -> dict[str, Any]:
    """Parse the pyproject.toml in `root`, or return an empty table if there is none."""
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        at = re.search(r" \(at line (\d+), column (\d+)\)", str(error))
        line, column = (int(at[1]), int(at[2])) if at else (1, 1)
        message = f"{str(error).partition(' (at ')[0]}; correct the TOML"
        raise DiagnosticError(Diagnostic(display_path(path), line, column, message)) from None


def read_settings(root: Path) -> Settings:
    """Read the settings of the project at `root`, or raise DiagnosticError if any is invalid."""
    path = root / "pyproject.toml"
    tools = read_pyproject(root).get("tool", {})
    table = tools.get("jobshape", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise file_error(
            display_path(path), "tool.jobshape is not a table; write it as [tool.jobshape]"
        )

    def error(key: str, message: str) -> Diagnostic:
        text = read_text(path)
        found = re.compile(rf"^\s*?{re.escape(key)}\s*=", re.MULTILINE).search(
            text, max(text.find("[tool.jobshape]"), 0)
        )
        return Diagnostic(
            display_path(path), text.count("\n", 0, found.end() if found else 0) + 1, 1, message
        )

    errors, values = [], dict[str, Any]()
    for key, value in table.items():
        if key not in _KINDS:
            remedy = did_you_mean(key, _KINDS, f"the settings are {', '.join(_KINDS)}")
            errors.append(error(key, f"{quote(key)} is not a setting; {remedy}"))
        elif type(value) is not _KINDS[key] or not value or (type(value) is int and value < 0):
            wanted = "a positive integer" if _KINDS[key] is int else "a string that is not empty"
            errors.append(error(key, f"{key} should be {wanted}"))
        elif not str(value).isprintable():
            errors.append(error(key, f"{key} has a control character; write paths with /"))
        elif key in ("schema", "out", "typescript_out"):
            values[key] = PurePosixPath(_relative(root / str(value).replace("\\", "/"), root))
        else:
            values[key] = value
    settings = Settings(root, **values)
    if settings.out in (settings.schema, PurePosixPath()):
        errors.append(error("out", 'out needs a folder of its own, such as "generated"'))
    if errors:
        raise DiagnosticError(*errors)
    return settings
