"""A JSON or YAML file as plain values, with the place in the text that each came from."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jobshape.model._faults import Path as Steps

from jobshape_gen.diagnostics import Diagnostic, refuse
from jobshape_gen.load.json_syntax import parse_json
from jobshape_gen.load.parsed import MAX_SCHEMA_BYTES, Position
from jobshape_gen.load.yaml_syntax import parse_yaml
from jobshape_gen.settings import read_text, shown

SUFFIXES = (".json", ".yaml", ".yml")


@dataclass(eq=False)
class Document:
    uri: str
    label: str
    value: Any
    locate: Callable[[Steps], Position] = lambda steps: (1, 1)
    faults: list[Diagnostic] = field(default_factory=list)  # Those that still left a value.


class Place(NamedTuple):
    document: Document
    steps: Steps = ()

    def __truediv__(self, step: str | int) -> Place:
        return Place(self.document, (*self.steps, step))

    def below(self, steps: Steps) -> Place:
        return Place(self.document, (*self.steps, *steps))

    @property
    def value(self) -> Any:
        found = self.document.value
        for step in self.steps:
            found = found[step]
        return found

    def fault(self, message: str) -> Diagnostic:
        return Diagnostic(self.document.label, *self.document.locate(self.steps), message)

    def warning(self, message: str) -> Diagnostic:
        return Diagnostic(self.document.label, *self.document.locate(self.steps), message, True)


def read_document(path: Path) -> Document:
    """Raises Refused if the file gives no value at all."""
    label = shown(path)
    # UTF-32 takes four bytes a character, and the same text must get the same answer.
    text = read_text(path) if path.stat().st_size <= 4 * MAX_SCHEMA_BYTES + 4 else None
    if text is None or len(text.encode()) > MAX_SCHEMA_BYTES:
        raise refuse(label, "the schema is past the limit of 5 MB; split it into smaller jobs")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise refuse(label, f"the file is empty; start with {json.dumps({'type': 'object'})}")
    parse = parse_yaml if path.suffix.lower() in (".yaml", ".yml") else parse_json
    return Document(path.as_uri(), label, *parse(text, label))
