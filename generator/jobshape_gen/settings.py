"""The `[tool.jobshape]` table of the nearest pyproject.toml."""

from __future__ import annotations

import json
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from jobshape.model._schema import MAX_INPUT_BYTES

from jobshape_gen.diagnostics import Diagnostic, Refused, did_you_mean, quote, refuse

_KINDS = {"schema": str, "out": str, "typescript_out": str, "app": str, "max_input_bytes": int}


@dataclass(frozen=True)
class Settings:
    root: Path  # The folders below are relative to it.
    schema: PurePosixPath = PurePosixPath("schema")
    out: PurePosixPath = PurePosixPath("generated")
    typescript_out: PurePosixPath | None = None
    app: str | None = None
    max_input_bytes: int = MAX_INPUT_BYTES

    @property
    def baseline_folder(self) -> Path:
        return self.root / self.schema / "baseline"

    @property
    def typescript_folder(self) -> PurePosixPath:
        return self.typescript_out or self.out


def shown(path: Path) -> str:
    """A path as the user would type it from where they are."""
    return Path(os.path.relpath(path)).as_posix()


def read_text(path: Path) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise refuse(shown(path), f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        column = error.start - data.rfind(b"\n", 0, error.start)
        message = f"is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise Refused(Diagnostic(shown(path), line, column, message)) from None


def find_settings(start: Path | None = None) -> Settings:
    """The project is `start` if it has a schema/, else the nearest folder with a pyproject.toml."""
    start = (start or Path.cwd()).resolve()
    upwards = (start, *start.parents)
    with_schemas = [folder for folder in upwards if (folder / "schema").is_dir()]
    with_settings = [folder for folder in upwards if (folder / "pyproject.toml").is_file()]
    nearest = [start] if start in with_schemas else with_settings or with_schemas or [start]
    return read_settings(nearest[0])


def read_pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        at = re.search(r" \(at line (\d+), column (\d+)\)", str(error))
        line, column = (int(at[1]), int(at[2])) if at else (1, 1)
        message = f"{str(error).partition(' (at ')[0]}; correct the TOML"
        raise Refused(Diagnostic(shown(path), line, column, message)) from None


def read_settings(root: Path) -> Settings:
    path = root / "pyproject.toml"
    tools = read_pyproject(root).get("tool", {})
    table = tools.get("jobshape", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise refuse(shown(path), "tool.jobshape is not a table; write it as [tool.jobshape]")

    def fault(key: str, message: str) -> Diagnostic:
        text = read_text(path)
        found = re.compile(rf"^\s*?{re.escape(key)}\s*=", re.MULTILINE).search(
            text, max(text.find("[tool.jobshape]"), 0)
        )
        return Diagnostic(
            shown(path), text.count("\n", 0, found.end() if found else 0) + 1, 1, message
        )

    faults, values = [], dict[str, Any]()
    for key, value in table.items():
        if key not in _KINDS:
            remedy = did_you_mean(key, _KINDS, f"the settings are {', '.join(_KINDS)}")
            faults.append(fault(key, f"{quote(key)} is not a setting; {remedy}"))
        elif type(value) is not _KINDS[key] or not value or (type(value) is int and value < 0):
            wanted = "a positive integer" if _KINDS[key] is int else "a string that is not empty"
            faults.append(fault(key, f"{key} should be {wanted}"))
        elif not str(value).isprintable():
            faults.append(fault(key, f"{key} has a control character; write paths with /"))
        elif key in ("schema", "out", "typescript_out"):
            folder = os.path.relpath(root / str(value).replace("\\", "/"), root)
            values[key] = PurePosixPath(Path(folder).as_posix())
        else:
            values[key] = value
    settings = Settings(root, **values)
    if settings.out in (settings.schema, PurePosixPath()):
        faults.append(fault("out", 'out needs a folder of its own, such as "generated"'))
    if faults:
        raise Refused(*faults)
    return settings
