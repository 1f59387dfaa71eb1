"""Raises `x-job.version` in a schema file, and leaves every other byte as it is.

A serializer would lose the file's layout. So this module proposes small edits to the text, and
keeps the first whose result parses to the same value with the new version.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from jobshape.codegen import Path as Steps

from jobshape_gen.baselines.review import findings_of
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.load.documents import Location, read_document
from jobshape_gen.load.job_files import job_files
from jobshape_gen.load.json_syntax import parse_json
from jobshape_gen.names import job_name
from jobshape_gen.project import Project
from jobshape_gen.settings import Settings

_LINE_END = re.compile(r"\r\n|\r|\n")
_ALIAS = r"\*[^\s,\[\]{}]+"
_NUMBER_OR_ALIAS = re.compile(rf"\b[0-9][\w.+-]*|{_ALIAS}")
_EMPTY_OR_ALIAS = re.compile(rf"\{{(?=\s*\}})|{_ALIAS}")
_MAX_TRIES = 10  # A comment between a key and its value may hold what looks like a value.


def versions_needed(project: Project) -> dict[str, int]:
    """Return the next free version of each job that cannot be accepted at its present one."""
    refused = {
        each.path.name.partition(".")[0] for each in findings_of(project) if each.needs_rewrite
    }
    latest = {each.name: each.version for each in project.baselines}
    return {job.name: latest[job.name] + 1 for job in project.jobs if job.name in refused}


def bumped_files(settings: Settings, versions: Mapping[str, int]) -> dict[Path, bytes]:
    """Return the contents that give jobs these versions, by the real path of each job's file.

    Raises:
        DiagnosticError: A version cannot be changed without changing something else.
    """
    contents, errors = {}, list[Diagnostic]()
    for path in job_files(settings):
        if version := versions.get(job_name(path.name)):
            try:
                contents[path.resolve()] = _with_version(path, version)
            except DiagnosticError as error:
                errors += error.diagnostics
    if errors:
        raise DiagnosticError(*errors)
    return contents


def _with_version(path: Path, version: int) -> bytes:
    data = path.read_bytes()
    encoding: str = json.detect_encoding(data)
    text = data.decode(encoding)
    if encoding in ("utf-16", "utf-32"):  # These would write this machine's byte order.
        encoding += "-le" if data[0] == 0xFF else "-be"
    encoding = encoding.removesuffix("-sig")
    byte_order_mark = data.removesuffix(text.encode(encoding))

    schema = _SchemaText(path, text)
    value = schema.root.value
    wanted = value | {"x-job": value.get("x-job", {}) | {"version": version}}
    for edited in schema.edits(version):
        if schema.parses_to(edited, wanted):
            return byte_order_mark + edited.encode(encoding)
    message = "this version cannot be raised without changing something else, such as an alias"
    remedy = f"set x-job.version to {version} by hand"
    raise DiagnosticError(schema.root.below(("x-job", "version")).error(f"{message}; {remedy}"))


class _SchemaText:
    """The text of a job's file, with its own line endings."""

    def __init__(self, path: Path, text: str):
        self.root, self._text = Location(read_document(path)), text
        self._is_json = path.suffix.lower() == ".json"
        self._line_starts = [0, *(each.end() for each in _LINE_END.finditer(text))]

    def parses_to(self, text: str, wanted: Any) -> bool:
        from jobshape_gen.load.yaml_syntax import parse_yaml  # The YAML library is slow to import.

        try:
            parsed = (parse_json if self._is_json else parse_yaml)(_LINE_END.sub("\n", text), "")
        except DiagnosticError:
            return False
        return not parsed.errors and parsed.value == wanted

    def edits(self, version: int) -> Iterator[str]:
        """Yield texts that may have the new version, the tidiest first."""
        text, top = self._text, self.root.value
        member = f'"version": {version}' if self._is_json else f"version: {version}"
        if "x-job" not in top:
            name = '"x-job"' if self._is_json else "x-job"
            keys = sorted(top, key=lambda key: key.startswith("$"))
            yield from self._insertions(f"{name}: {{{member}}}", (), keys)
            return
        if "version" in top["x-job"]:
            numbers = _NUMBER_OR_ALIAS.finditer(text, self._offset(("x-job", "version")))
            for each in islice(numbers, _MAX_TRIES):
                yield f"{text[: each.start()]}{version}{text[each.end() :]}"
        yield from self._insertions(member, ("x-job",), top["x-job"])
        for each in islice(_EMPTY_OR_ALIAS.finditer(text, self._offset(("x-job",))), _MAX_TRIES):
            mapping = f"{{{member}" if each[0] == "{" else f"{{<<: {each[0]}, {member}}}"
            yield f"{text[: each.start()]}{mapping}{text[each.end() :]}"

    def _insertions(self, member: str, steps: Steps, keys: Iterable[str]) -> Iterator[str]:
        """Yield texts with a new member before one of an object's keys."""
        text = self._text
        offsets = [self._offset((*steps, key)) for key in keys]
        # A comment should stay directly above the key that it describes.
        offsets.sort(key=lambda at: _last_line(text[:at].rstrip()).lstrip().startswith("#"))
        for at in offsets[:_MAX_TRIES]:
            indent = _last_line(text[:at])
            if indent.strip():
                yield f"{text[:at]}{member}, {text[at:]}"
                continue
            line_end = _LINE_END.search(text, at) or _LINE_END.search(text)
            for comma in ("", ","):
                gap = comma + (line_end[0] if line_end else "\n") + indent
                yield f"{text[:at]}{member}{gap}{text[at:]}"

    def _offset(self, steps: Steps) -> int:
        """Return where the last key of a path starts in the text."""
        line, column = self.root.document.locate(steps)
        start = self._line_starts[line - 1]
        before = self._text[start : start + column - 1]
        # The YAML parser counts each tab of the indentation as two columns.
        tabs = 0 if self._is_json else len(before) - len(before.lstrip("\t"))
        return start + len(before) - tabs


def _last_line(text: str) -> str:
    return text[max(text.rfind("\n"), text.rfind("\r")) + 1 :]
