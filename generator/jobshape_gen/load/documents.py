"""Reads a JSON or YAML file into plain values, and finds where each value was written."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jobshape.codegen import Path as Steps

from jobshape_gen.diagnostics import Diagnostic, file_error
from jobshape_gen.load.json_syntax import parse_json
from jobshape_gen.load.parsed import MAX_SCHEMA_BYTES, Position
from jobshape_gen.settings import display_path, read_text

SUFFIXES = (".json", ".yaml", ".yml")


@dataclass(eq=False)
class Document:
    """A parsed file. `label` is its name in messages."""

    uri: str
    label: str
    value: Any
    locate: Callable[[Steps], Position] = lambda steps: (1, 1)
    # These errors, such as duplicate keys, did not stop the file from being parsed.
    errors: list[Diagnostic] = field(default_factory=list)


class Location(NamedTuple):
    """The position of a value in a document, as the keys and indexes that lead to it."""

    document: Document
    steps: Steps = ()

    def __truediv__(self, step: str | int) -> Location:
        return Location(self.document, (*self.steps, step))

    def below(self, steps: Steps) -> Location:
        return Location(self.document, (*self.steps, *steps))

    @property
    def value(self) -> Any:
        found = self.document.value
        for step in self.steps:
            found = found[step]
        return found

    @property
    def position(self) -> str:
        """The file, line and column, for a message about another location."""
        return ":".join(map(str, (self.document.label, *self.document.locate(self.steps))))

    def error(self, message: str) -> Diagnostic:
        return Diagnostic(self.document.label, *self.document.locate(self.steps), message)

    def warning(self, message: str) -> Diagnostic:
        return Diagnostic(self.document.label, *self.document.locate(self.steps), message, True)


def read_document(path: Path) -> Document:
    """Read and parse a schema file, or raise DiagnosticError if it cannot be parsed."""
    label = display_path(path)
    # The limit applies to the text as UTF-8, whatever the file's encoding. UTF-32 can take four
    # times as many bytes.
    text = read_text(path) if path.stat().st_size <= 4 * MAX_SCHEMA_BYTES + 4 else None
    if text is None or len(text.encode()) > MAX_SCHEMA_BYTES:
        raise file_error(label, "the schema is past the limit of 5 MB; split it into smaller jobs")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise file_error(label, f"the file is empty; start with {json.dumps({'type': 'object'})}")
    if text.lstrip().startswith("```"):
        raise file_error(label, "the schema is in a Markdown code fence; remove the ``` lines")
    if path.suffix.lower() not in (".yaml", ".yml"):
        return Document(path.as_uri(), label, *parse_json(text, label))
    from jobshape_gen.load.yaml_syntax import parse_yaml  # The YAML library is slow to import.

    return Document(path.as_uri(), label, *parse_yaml(text, label))
