"""Connects a project's schema files to the metaschema, in the settings that editors read."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from jobshape_gen.settings import Settings

METASCHEMA = ".jobshape.json"  # A hidden file is never taken for a job.
EDITOR_SETTINGS = Path(".vscode", "settings.json")

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\S')


def address_from(folder: Path, settings: Settings) -> str:
    """Return the relative address of the project's metaschema, as seen from a folder."""
    path = Path(os.path.relpath(settings.schema_folder / METASCHEMA, folder)).as_posix()
    return path if path.startswith("../") else f"./{path}"


def with_associations(text: str, settings: Settings) -> str | None:
    """Add the metaschema to the text of VS Code's settings, keeping its comments and layout.

    Returns:
        The new text, or None if the settings are not in the form that VS Code reads.
    """
    address = address_from(settings.root, settings)
    entries: dict[str, Any] = {
        "json.schemas": [{"fileMatch": _patterns(settings, "json"), "url": address}],
        "yaml.schemas": {address: _patterns(settings, "yaml") + _patterns(settings, "yml")},
    }
    if METASCHEMA in _without_comments(text):
        return text
    if not _without_comments(text).strip():
        text += "\n" * bool(text) + "{\n}\n"
    for key, value in reversed(entries.items()):
        tokens = list(_TOKEN.finditer(_without_comments(text)))
        written, start = json.dumps(value, ensure_ascii=False), _value_of(key, tokens)
        opening, entry = (written[0], written[1:-1]) if start else ("{", f'"{key}": {written}')
        if start + 1 >= len(tokens) or tokens[start][0] != opening:
            return None
        comma = "," * (tokens[start + 1][0] not in ("]", "}"))
        line = ("\r\n" if "\r\n" in text else "\n") + "  " * (2 if start else 1) + entry + comma
        text = text[: tokens[start].end()] + line + text[tokens[start].end() :]
    return text


def _patterns(settings: Settings, suffix: str) -> list[str]:
    """List the globs of the schema files that have one suffix, from the project's root."""
    # At the root, most files are not schemas, so only those named in the usual way are matched.
    if settings.schema == PurePosixPath():
        return [f"*.schema.{suffix}"]
    return [f"/{settings.schema}/**/*.{suffix}"]


def _without_comments(text: str) -> str:
    """Replace comments with spaces, so that everything else keeps its position."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text)


def _value_of(key: str, tokens: list[re.Match[str]]) -> int:
    """Return the index of the first token of a top-level key's value, or 0 if there is none."""
    depth = 0
    for index, token in enumerate(tokens[:-1]):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth == 1 and token[0] == f'"{key}"' and tokens[index + 1][0] == ":":
            return index + 2
    return 0
