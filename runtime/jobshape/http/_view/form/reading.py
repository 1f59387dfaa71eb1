"""Reads the value that a form's fields hold, and notes beside each field what is wrong with it."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, TypeAlias

from jobshape.http._view.form.clearing import CLEARED, ENTER_AGAIN, REPLACE
from jobshape.http._view.form.fields import Field, Panel
from jobshape.http._view.form.texts import from_text
from jobshape.openapi import Path

ABSENT: Any = object()

# The panels that are not chosen but stand for the same value, each with the choice that shows it.
_Hidden: TypeAlias = list[tuple[str, Panel]]


def read(field: Field, path: Path, by_path: dict[Path, Field], hidden: _Hidden) -> Any:
    """Return the value of a field's chosen panel, or ABSENT, and add its fields to `by_path`."""
    by_path[path] = field
    editor = field.chosen.editor
    if editor.kind in ("absent", "fixed"):
        return ABSENT if editor.kind == "absent" else deepcopy(editor.value)
    hidden = [(p.editor.label, p) for p in field.panels if p is not field.chosen] + hidden
    if editor.kind == "object":
        value = _read_object(field.chosen, path, by_path, hidden) or ABSENT
    elif editor.kind == "list":
        value = _read_list(field.chosen, path, by_path) or ABSENT
    else:
        value = _read_text(field)
    if value is ABSENT and (label := next((k for k, p in hidden if p.is_filled), None)):
        way_out = "Remove" if path and field.name.rpartition("/")[2].isdigit() else "Not set"
        field.errors.append(
            f'This is blank, but "{label}" holds a value. Choose "{label}" to keep it, '
            + (f'enter another, or choose "{way_out}"' if path else "or enter another")
        )
    return value


def _read_text(field: Field) -> Any:
    editor, text = field.chosen.editor, field.chosen.text
    if not (text if editor.kind == "text" else text.strip()):
        field.errors += [ENTER_AGAIN] if field.was_cleared else []
        return ABSENT
    field.was_cleared = field.was_cleared and CLEARED in text
    field.errors += [REPLACE] if field.was_cleared else []
    try:
        return from_text(editor, text)
    except ValueError as error:
        field.errors.append(str(error))
        return None


def _read_list(panel: Panel, path: Path, by_path: dict[Path, Field]) -> list[Any]:
    items: list[Any] = []
    for row in panel.rows:
        paths: dict[Path, Field] = {}
        if (item := read(row, (*path, len(items)), paths, [])) is not ABSENT:
            items.append(item)
            by_path |= paths
    return items


def _read_object(
    panel: Panel, path: Path, by_path: dict[Path, Field], hidden: _Hidden
) -> dict[str, Any]:
    found = dict(panel.editor.tags)
    for name, field in panel.properties.items():
        namesakes = [(k, p.properties[name].chosen) for k, p in hidden if name in p.properties]
        if (value := read(field, (*path, name), by_path, namesakes)) is not ABSENT:
            found[name] = value
    for row in panel.rows:
        paths: dict[Path, Field] = {}
        if (value := read(row, (*path, row.key), paths, [])) is ABSENT:
            if row.key and row.chosen.editor.kind != "absent" and not row.errors:
                row.errors.append("Give this name a value, or clear the name")
        elif not row.key:
            row.errors.append("Give this value a name")
        elif row.key in found or row.key in panel.properties:
            row.errors.append("Another field has this name")
        else:
            found[row.key] = value
            by_path |= paths
    return found
