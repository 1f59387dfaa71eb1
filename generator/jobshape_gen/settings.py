"""Reads and checks the settings in the `[tool.jobshape]` table of the nearest pyproject.toml."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from jobshape.codegen import MAX_INPUT_BYTES, OUTPUTS, AppSettings, chosen_app, find_root

from jobshape_gen.diagnostics import (
    Diagnostic,
    DiagnosticError,
    did_you_mean,
    error_at,
    file_error,
    quote,
)

_KINDS = {
    "schema": str,
    "jobs": list,
    "out": str,
    "typescript_out": str,
    "outputs": list,
    "emitters": list,
    "app": str,
    "draft": str,
    "max_input_bytes": int,
    "vocabulary": dict,
}
_WANTED = {
    str: "a string that is not empty",
    int: "a positive integer",
    dict: "a table; write it as [tool.jobshape.vocabulary]",
}
_WANTED_LISTS = {
    "jobs": 'a list of patterns, such as ["*", "billing/*"]',
    "outputs": 'a list of names, such as ["python", "postgresql"]',
    "emitters": 'a list of functions, such as ["acme.codegen:go"]',
}


@dataclass(frozen=True)
class Settings(AppSettings):
    """A project's root folder and its `[tool.jobshape]` settings."""

    # `schema` and `typescript_out` are relative to `root`.
    schema: PurePosixPath = PurePosixPath("schema")
    typescript_out: PurePosixPath | None = None
    draft: str | None = None  # The draft to assume for a `$schema` that is not a known one.
    max_input_bytes: int = MAX_INPUT_BYTES
    jobs: tuple[str, ...] = ("*",)  # Patterns for the job files, relative to `schema`.
    # The address of each pinned term's definition, relative to `schema`.
    vocabulary: Mapping[str, str] = field(default_factory=dict, hash=False)
    emitters: tuple[str, ...] = ()  # The team's own, each as `module:function`.

    @property
    def schema_folder(self) -> Path:
        return Path(os.path.normpath(self.root / self.schema))

    @property
    def baseline_folder(self) -> Path:
        return self.root / self.schema / "baseline"

    @property
    def typescript_folder(self) -> PurePosixPath:
        return self.typescript_out or self.out

    @property
    def output_folders(self) -> tuple[PurePosixPath, ...]:
        return self.out, self.typescript_folder

    def error(self, message: str, *keys: str, item: str | None = None) -> Diagnostic:
        """Return an error located at a setting in pyproject.toml, or at one item of its list."""
        path = self.root / "pyproject.toml"
        text = read_text(path) if path.is_file() else ""
        # tomllib gives no positions, so search for each key in turn, after the table's header.
        code = re.sub(r"(?m)^[ \t]*#.*", lambda comment: " " * len(comment[0]), text)
        searches = [rf"""(?m)(?:^|[.{{,])[ \t]*(["']?{re.escape(k)}["']?)\s*[=.\]]""" for k in keys]
        if item is not None:
            searches.append(rf"""(["']{re.escape(item)}["'])""")
        offset = max(code.find("[tool.jobshape]"), 0)
        if keys[:1] == ("vocabulary",):  # Its own table may come before [tool.jobshape].
            offset = max(code.find("[tool.jobshape"), 0)
        for search in searches:
            if found := re.compile(search).search(code, offset):
                offset = found.start(1)
        return error_at(display_path(path), text, offset, message)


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
    """Find the project that contains `start`, or the current directory, and read its settings."""
    settings = read_settings(find_root(start))
    return replace(settings, app=chosen_app.get() or settings.app)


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

    error = Settings(root).error
    errors, values = [], dict[str, Any]()
    for key, value in table.items():
        if key not in _KINDS:
            remedy = did_you_mean(key, _KINDS, f"the settings are {', '.join(_KINDS)}")
            errors.append(error(f"{quote(key)} is not a setting; {remedy}", key))
        elif not _has_kind(value, _KINDS[key]) or (key == "jobs" and not value):
            wanted = _WANTED_LISTS.get(key) or _WANTED[_KINDS[key]]
            errors.append(error(f"{key} should be {wanted}", key))
        elif key in _WANTED_LISTS:
            for item in value:
                if message := _item_problem(key, item):
                    errors.append(error(message, key, item=item))
            values[key] = tuple(dict.fromkeys(value))
        elif key == "vocabulary":
            errors += (error(message, key, term) for term, message in _pin_problems(value))
            values[key] = value
        elif not str(value).isprintable():
            errors.append(error(f"{key} has a control character; write paths with /", key))
        elif key in ("schema", "out", "typescript_out"):
            values[key] = PurePosixPath(_relative(root / value.replace("\\", "/"), root))
        else:
            values[key] = value
    settings = Settings(root, **values)
    if settings.out in (settings.schema, PurePosixPath()):
        errors.append(error('out needs a folder of its own, such as "generated"', "out"))
    if errors:
        raise DiagnosticError(*errors)
    return settings


def _has_kind(value: Any, kind: type) -> bool:
    if isinstance(value, list):
        return kind is list and all(isinstance(each, str) for each in value)
    if isinstance(value, int):
        return type(value) is kind and value > 0
    return type(value) is kind and value != ""


def _item_problem(key: str, item: str) -> str | None:
    """Say what is wrong with one item of a setting's list, or return None if nothing is."""
    if key == "jobs" and (problem := _pattern_problem(item)):
        return f"the pattern {quote(item)} {problem}"
    if key == "outputs" and item not in OUTPUTS:
        remedy = did_you_mean(item, OUTPUTS, f"the outputs are {', '.join(OUTPUTS)}")
        return f"{quote(item)} is not an output; {remedy}"
    if key == "emitters" and not re.fullmatch(r"\w[\w.]*:\w[\w.]*", item):
        return f'the emitter {quote(item)} should be MODULE:FUNCTION, such as "acme.codegen:go"'
    return None


def _pattern_problem(pattern: str) -> str | None:
    """Say what is wrong with a pattern in `jobs`, or return None if nothing is."""
    path = PurePosixPath(pattern)
    if "\\" in pattern or not pattern.isprintable():
        return "has a backslash or a control character; write paths with /"
    if not path.parts or ".." in path.parts or re.match("/|[A-Za-z]:", pattern):
        return 'is not inside the schema folder; write it relative to that, like "billing/*"'
    if pattern.startswith("!"):
        return "cannot exclude files; list only the folders or files that are jobs"
    if any("**" in part and part != "**" for part in path.parts):
        return 'has ** inside a name; ** stands for any folders, as in "billing/**/*.yaml"'
    return None


def _pin_problems(pins: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each term of `vocabulary` whose value is not an address, with a message."""
    for term, address in pins.items():
        if not (isinstance(address, str) and address and address.isprintable()):
            example = 'customer_id = "shared/customer_id.yaml"'
            yield term, f"{quote(term)} should be the path of a definition, as in {example}"
