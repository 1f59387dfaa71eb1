"""The fields of one form, made either from a value or from what a browser submitted.

A field's dropdown is named after its path, such as `input/list/0`, and chooses its editor. That
editor's control, or its own fields, are named below the field's name and the editor's key.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Any
from urllib.parse import quote, unquote

from jobshape.http._view.form.shapes import Editor, Shape, spelled
from jobshape.http._view.form.texts import is_one_line, to_text

MAX_FIELDS = 10_000
_MAX_FILLED_FIELDS = 2000  # Rows past this many fields are filled in as JSON.
_MAX_FILLED_ROWS = 100
_TYPED_CONTROL = re.compile(r"input/.*(/(text|number|date|date-time|choice|json)|:key)")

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
    is_rewritten: bool = False  # The server has moved a value into the panel, or out of it.

    @property
    def fields(self) -> list[Field]:
        return [*self.properties.values(), *self.rows]

    @property
    def is_filled(self) -> bool:
        """Whether the panel holds anything that was entered, or that stands for a secret."""
        return bool(self.text.strip()) or any(
            each.key or each.chosen.is_filled or each.chosen.editor.kind == "fixed"
            for each in self.fields
        )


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
            for each in panel.fields:
                yield from each.walk()

    def rewrite(self, panel: Panel, controls: Controls) -> Panel:
        """Replace one of the panels with one that holds these controls, and return the new one."""
        new = replace(Builder(controls).panel(panel.name, panel.editor), is_rewritten=True)
        self.panels = [new if each is panel else each for each in self.panels]
        return new

    def blank(self, typed: Container[str]) -> None:
        """Remove the text of each of these controls, except in the panels that were rewritten."""
        self.key = "" if f"{self.name}:key" in typed else self.key
        for panel in (each for each in self.panels if not each.is_rewritten):
            panel.text = "" if panel.name in typed else panel.text
            for each in panel.fields:
                each.blank(typed)


def left_over(root: Field, controls: Controls) -> dict[str, str]:
    """Return a label for each control that holds text but has no place in the form, by name."""
    fields = list(root.walk())
    panels = [panel for each in fields for panel in each.panels]
    placed = {each.name for each in panels} | {f"{each.name}:key" for each in fields}
    emptied = tuple(f"{each.name}/" for each in panels if each.is_rewritten)
    return {
        name: _label(name)
        for name, text in controls.items()
        if text.strip() and name not in placed and not name.startswith(emptied)
        if _TYPED_CONTROL.fullmatch(name)
    }


def _label(control: str) -> str:
    """Return the path of a control's field as people write it, such as `hosts.0.name`."""
    steps = control.removesuffix(":key").split("/")[2::2]  # The other steps are editors' keys.
    return ".".join(unquote(each.removeprefix(".")) for each in steps)


def _below(panel: str, name: str) -> str:
    return f"{panel}/.{quote(name, safe='')}"  # The dot tells a property from a row's number.


class Filler:
    """Works out the controls that a browser would submit for a value.

    Args:
        placeholders: The texts that stand for secrets in the value.
    """

    def __init__(self, placeholders: Container[object]):
        self._placeholders, self._room = placeholders, _MAX_FILLED_FIELDS

    def controls(self, name: str, shape: Shape, value: Any) -> dict[str, str]:
        """Return the controls of the first editor that can hold the value exactly."""
        if value in self._placeholders:
            return {name: "unchanged", f"{name}/unchanged": value}
        for editor in sorted(shape.editors, key=lambda each: each.kind == "json"):
            if (found := self.panel(f"{name}/{editor.key}", editor, value)) is not None:
                return {name: editor.key} | found
        raise AssertionError("every shape has a JSON editor")

    def panel(self, name: str, editor: Editor, value: Any) -> dict[str, str] | None:
        """Return the controls with which one editor holds the value exactly, if it can."""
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
        # A browser sends each line break as CRLF, whatever was typed or pasted.
        self._controls = {name: text.replace("\r\n", "\n") for name, text in controls.items()}
        self._count = 0

    def field(self, name: str, shape: Shape) -> Field:
        self._count += 1
        if self._count > MAX_FIELDS:
            raise TooManyFields
        controls, editors = self._controls, shape.editors
        if (placeholder := controls.get(f"{name}/unchanged")) is not None:
            editors = (Editor("fixed", "unchanged", "Unchanged", value=placeholder), *editors)
            shape = replace(shape, is_secret=True)
        panels = [self.panel(f"{name}/{each.key}", each) for each in editors]
        chosen = next((each for each in panels if each.editor.key == controls.get(name)), panels[0])
        key, was_cleared = controls.get(f"{name}:key", ""), f"{name}:cleared" in controls
        return Field(name, shape, panels, chosen, key, was_cleared=was_cleared)

    def panel(self, name: str, editor: Editor) -> Panel:
        panel = Panel(name, editor, self._controls.get(name, ""))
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
