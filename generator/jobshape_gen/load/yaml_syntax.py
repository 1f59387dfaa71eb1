"""Parses YAML 1.2 into JSON values. Dates, keys and words such as `no` stay strings."""

from __future__ import annotations

import re
import warnings
from itertools import chain
from typing import Any

from jobshape.codegen import MAX_DEPTH
from jobshape.codegen import Path as Steps
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, error_at, file_error
from jobshape_gen.load.parsed import (
    MAX_SCHEMA_BYTES,
    TOO_DEEP,
    Parsed,
    Position,
    duplicate_key,
    nearest_position,
    scalar_error,
)

_TAG = "tag:yaml.org,2002:"
_CONSTRUCTED = {_TAG + name for name in ("null", "bool", "int", "float")}
_TEXT = {_TAG + name for name in ("str", "timestamp", "value", "merge")}
_REMEDIES = {
    "'\\t'": "YAML cannot mix tabs with spaces here; replace the tab with spaces",
    "another document": "a second YAML document starts here; give each job a file of its own",
    "unknown escape": "in double quotes a backslash starts an escape; use single quotes",
}


def parse_yaml(text: str, label: str) -> Parsed:
    """Parse YAML text, or raise DiagnosticError with errors under the file name `label`."""
    # YAML forbids indenting with tabs, but a file indented only with tabs is unambiguous.
    if not re.search(r"^ +[^\s#]", text, re.MULTILINE):
        text = re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), text, flags=re.MULTILINE)
    yaml = YAML(typ="safe", pure=True)
    try:
        # ruamel warns when an anchor's name is reused, which is legal.
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(text)
        if root is not None and _expanded_size(root, {}) > MAX_SCHEMA_BYTES:
            raise file_error(label, "aliases expand the schema past the limit of 5 MB; use $ref")
    except MarkedYAMLError as error:
        mark = error.problem_mark
        message = f"invalid YAML: {error.problem}; correct the syntax here"
        for symptom, remedy in _REMEDIES.items():
            if symptom in str(error.problem):
                message = remedy
        # After a colon, the parser notices the mistake only on the next line.
        if "\u00a0" in "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]):
            message += ", and replace the no-break space on or just above this line with a space"
        raise DiagnosticError(Diagnostic(label, mark.line + 1, mark.column + 1, message)) from None
    except ReaderError as error:
        message = "YAML does not allow this control character; remove it"
        raise DiagnosticError(error_at(label, text, error.position, message)) from None
    except (YAMLError, ValueError, AssertionError) as error:
        raise file_error(label, f"invalid YAML: {str(error).splitlines()[0]}; correct it") from None
    except RecursionError:  # An alias that contains itself also ends up here.
        raise file_error(label, TOO_DEEP) from None
    reader = _Reader(yaml, label)
    value = None if root is None else reader.read(root, ())
    return Parsed(value, lambda steps: nearest_position(reader.positions, steps), reader.errors)


def _expanded_size(node: Node, known: dict[int, int]) -> int:
    """Estimate a node's size as JSON, which aliases can make far larger than the file."""
    if isinstance(node, ScalarNode):
        return len(node.value) + 1
    if id(node) not in known:
        parts = node.value if isinstance(node, SequenceNode) else chain.from_iterable(node.value)
        known[id(node)] = 2 + sum(_expanded_size(part, known) for part in parts)
    return known[id(node)]


def _position(node: Node) -> Position:
    return node.start_mark.line + 1, node.start_mark.column + 1


class _Reader:
    """Converts YAML nodes to JSON values, and records the position of each."""

    def __init__(self, yaml: YAML, label: str):
        self._yaml, self._label = yaml, label
        self.positions: dict[Steps, Position] = {}
        self.errors: list[Diagnostic] = []

    def _error(self, node: Node, message: str) -> DiagnosticError:
        return DiagnosticError(*self.errors, Diagnostic(self._label, *_position(node), message))

    def read(self, node: Node, steps: Steps, merges: int = 0) -> Any:
        self.positions.setdefault(steps, _position(node))
        if isinstance(node, ScalarNode):
            return self._scalar(node, constructed=node.tag in _CONSTRUCTED)
        if len(steps) + merges >= MAX_DEPTH:
            raise self._error(node, TOO_DEEP)
        if isinstance(node, SequenceNode):
            return [self.read(item, (*steps, index)) for index, item in enumerate(node.value)]

        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        seen: dict[str, Position] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self._error(key_node, "a key must be text; put it in quotes")
            if key_node.tag == _TAG + "merge":
                sources = value_node.value if isinstance(value_node, SequenceNode) else [value_node]
                if not all(isinstance(source, MappingNode) for source in sources):
                    raise self._error(key_node, "<< merges only mappings; give it an alias of one")
                for source in sources:
                    merged = self.read(source, steps, merges + 1) | merged
                continue
            key, here = self._scalar(key_node, constructed=False), _position(key_node)
            if key in seen:
                self.errors.append(Diagnostic(self._label, *here, duplicate_key(key, seen[key])))
            seen.setdefault(key, here)
            self.positions[(*steps, key)] = here
            own[key] = self.read(value_node, (*steps, key))
        return merged | own

    def _scalar(self, node: ScalarNode, *, constructed: bool) -> Any:
        if node.tag not in _CONSTRUCTED | _TEXT:
            raise self._error(node, f"JSON has no {node.tag} values; remove the tag")
        try:
            if constructed:
                value = self._yaml.constructor.construct_object(node)
            else:  # The round trip joins a surrogate pair written as two escapes, as JSON does.
                pairs = node.value.encode("utf-16", "surrogatepass")
                value = pairs.decode("utf-16", "surrogatepass")
        except (ValueError, KeyError, IndexError):
            raise self._error(node, "this value cannot be read; put it in quotes") from None
        if message := scalar_error(value):
            raise self._error(node, message)
        return value
