"""The fields of one form, made either from a value or from what a browser submitted.

A field's dropdown is named after its path, such as `input/list/0`, and chooses its editor. That
editor's control, or its own fields, are named below the field's name and the editor's key.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Any
from urllib.parse import quote

from jobshape.http._view.form.shapes import Editor, Shape, spelled
from jobshape.http._view.form.texts import is_one_line, to_text

MAX_FIELDS = 10_000
_MAX_FILLED_FIELDS = 2000  # Rows past this many fields are filled in as JSON.
_MAX_FILLED_ROWS = 100

Controls = Mapping[str, str]


class TooManyFields(Exception):
    """A submitted form has more than MAX_FIELDS fields."""


@dataclass
class Panel:
    """One editor of a field, with what it holds."""

    name: str
    editor: Editor
    text: str = ""
    properties: dict[str, Field] = field(default_factory=dict)
    rows: list[Field] = field(default_factory=list)


@dataclass
class Field:
    """One value in a form. Only its `chosen` panel counts, and only that one is visible."""

    name: str
    shape: Shape
    panels: list[Panel]
    chosen: Panel
    key: str = ""  # A row of an object has the key that was typed beside it.
    is_new: bool = False  # The field is a row that was just added.
    was_cleared: bool = False  # The field held a secret, which has to be entered again.
    errors: list[str] = field(default_factory=list)

    def walk(self) -> Iterator[Field]:
        """Yield this field and all fields within it, including those that are not visible."""
        yield self
        for panel in self.panels:
            for each in (*panel.properties.values(), *panel.rows):
                yield from each.walk()


def _below(panel: str, name: str) -> str:
    return f"{panel}/.{quote(name, safe='')}"  # The dot tells a property from a row's number.


class Filler:
    """Works out the controls that a browser would submit for a value.

    Args:
        placeholders: The texts that stand for secrets in the value.
    """

    def __init__(self, placeholders: Collection[str]):
        self._placeholders, self._room = placeholders, _MAX_FILLED_FIELDS

    def controls(self, name: str, shape: Shape, value: Any) -> dict[str, str]:
        """Return the controls of the first editor that can hold the value exactly."""
        if isinstance(value, str) and value in self._placeholders:
            return {name: "unchanged", f"{name}/unchanged": value}
        for editor in sorted(shape.editors, key=lambda each: each.kind == "json"):
            if (found := self._panel(f"{name}/{editor.key}", editor, value)) is not None:
                return {name: editor.key} | found
        raise AssertionError("every shape has a JSON editor")

    def _panel(self, name: str, editor: Editor, value: Any) -> dict[str, str] | None:
        if editor.kind == "fixed":
            return {} if type(value) is type(editor.value) and value == editor.value else None
        if editor.kind == "list":
            return self._rows(name, editor, value) if value and isinstance(value, list) else None
        if editor.kind == "object":
            return self._object(name, editor, value) if isinstance(value, dict) else None
        return None if (text := to_text(editor, value)) is None else {name: text}

    def _object(self, name: str, editor: Editor, value: dict[str, Any]) -> dict[str, str] | None:
        others = [key for key in value if key not in editor.properties and key not in editor.tags]
        has_tags = all(
            k in value and spelled(value[k]) == spelled(v) for k, v in editor.tags.items()
        )
        if not (value and has_tags and all(map(is_one_line, others))):
            return None
        if (found := self._rows(name, editor, [value[key] for key in others])) is None:
            return None
        found |= {f"{name}/{number}:key": key for number, key in enumerate(others)}
        for key, shape in editor.properties.items():
            if key in value:
                found |= self.controls(_below(name, key), shape, value[key])
        return found

    def _rows(self, name: str, editor: Editor, values: list[Any]) -> dict[str, str] | None:
        if editor.row is None:
            return None if values else {}
        if len(values) > _MAX_FILLED_ROWS or len(values) * editor.row.size > self._room:
            return None
        self._room -= len(values) * editor.row.size
        found: dict[str, str] = {}
        for number, value in enumerate(values):
            found |= self.controls(f"{name}/{number}", editor.row, value)
        return found


class Builder:
    """Arranges controls into fields. The control `add` names a panel that gets one more row."""

    def __init__(self, controls: Controls):
        self._controls, self._count = controls, 0

    def field(self, name: str, shape: Shape) -> Field:
        self._count += 1
        if self._count > MAX_FIELDS:
            raise TooManyFields
        controls, editors = self._controls, shape.editors
        if (placeholder := controls.get(f"{name}/unchanged")) is not None:
            editors = (Editor("fixed", "unchanged", "Unchanged", value=placeholder), *editors)
            shape = replace(shape, is_secret=True)
        panels = [self._panel(f"{name}/{each.key}", each) for each in editors]
        chosen = next((each for each in panels if each.editor.key == controls.get(name)), panels[0])
        key, was_cleared = controls.get(f"{name}:key", ""), f"{name}:cleared" in controls
        return Field(name, shape, panels, chosen, key, was_cleared=was_cleared)

    def _panel(self, name: str, editor: Editor) -> Panel:
        panel = Panel(name, editor, self._controls.get(name, "").replace("\r\n", "\n"))
        for key, shape in editor.properties.items():
            panel.properties[key] = self.field(_below(name, key), shape)
        if editor.row:
            names = takewhile(self._controls.__contains__, (f"{name}/{n}" for n in count()))
            panel.rows = [self.field(each, editor.row) for each in names]
            is_added = self._controls.get("add") == name
            if is_added or not (panel.rows or editor.properties or editor.tags):
                panel.rows.append(self.field(f"{name}/{len(panel.rows)}", editor.row))
                panel.rows[-1].is_new = is_added
        return panel
