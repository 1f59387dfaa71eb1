"""Turns a schema and a value into a form, and the submitted form back into a value."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

from jobshape.http._secrets import REDACTED, Schema, SecretNames
from jobshape.http._view.form.fields import Builder, Controls, Field, Filler, Panel
from jobshape.http._view.form.shapes import JSON, shape_of
from jobshape.http._view.form.texts import as_json, from_text
from jobshape.openapi import (
    Path,
    has_url_password,
    is_paired_credential,
    leads_to_credential,
    mentions_credential,
    replaced,
)

_ROOT = "input"
_ABSENT: Any = object()
_ENTER_AGAIN = "A secret is never sent back to the browser. Enter this again, or choose Not set"
_REPLACE = f"A secret is never sent back to the browser. Replace each {REDACTED} with its value"


class Form:
    """The form for one job's input. Make it with the same arguments to show it and to read it.

    Args:
        schema: The job's bundled schema.
        value: The JSON object to fill in, or None for a blank form.
        secrets: The paths of the secrets in `value`, as from `redacted_paths`. What `value` holds
            there is never shown.
    """

    def __init__(
        self, schema: Schema, value: Mapping[str, Any] | None = None, secrets: Iterable[Path] = ()
    ):
        self._secret_names = SecretNames(schema)
        self._shape = shape_of(schema, self._secret_names)
        mark, text = "<unchanged secret", json.dumps(value)
        while mark in text:  # No text of the value may be mistaken for a placeholder.
            mark += "-" * len(mark)
        by_path = {path: f"{mark} {number}>" for number, path in enumerate(secrets, 1)}
        self._placeholders = {placeholder: path for path, placeholder in by_path.items()}
        self._value = None if value is None else replaced(dict(value), by_path.get)

    def fields(self) -> Field:
        """Return the form as it is first shown, for the macro `input_fields`."""
        controls = {}
        # Blank fields give an empty object, unless the branch that they belong to has tags.
        if self._value or (self._value is not None and self._shape.editors[0].tags):
            controls = Filler(self._placeholders).controls(_ROOT, self._shape, self._value)
        return Builder(controls).field(_ROOT, self._shape)

    def read(self, controls: Controls) -> Submission:
        """Read a submitted form. This does not validate the value against the schema.

        Args:
            controls: The submitted texts, by name.

        Raises:
            TooManyFields: The form has more fields than any that this class makes.
        """
        root = Builder(controls).field(_ROOT, self._shape)
        return Submission(root, self._placeholders, self._secret_names)


class Submission:
    """A submitted form.

    Attributes:
        value: The value that was entered, with a placeholder for each unchanged secret.
        unchanged: For the path of each such placeholder, the secret's path in the original value.
            The two differ only if items of a list have moved.
    """

    def __init__(self, root: Field, placeholders: Mapping[str, Path], secret_names: SecretNames):
        self._root, self._placeholders, self._secret_names = root, placeholders, secret_names
        self._by_path: dict[Path, Field] = {}
        self.unchanged: dict[Path, Path] = {}
        value = self._read(root, (), self._by_path)
        self._unreadable = {each.name for each in root.walk() if each.errors}
        self.value: Any = replaced({} if value is _ABSENT else value, self._note_placeholder)

    @property
    def has_errors(self) -> bool:
        """Whether any field has an error, in which case `value` must not be used."""
        return any(each.errors for each in self._root.walk())

    def with_secrets_from(self, original: Any) -> Any:
        """Return `value` with each unchanged secret copied from the original, unredacted value."""

        def restore(path: Path, value: Any) -> Any:
            if path in self.unchanged:
                value = original
                for step in self.unchanged[path]:
                    value = value[step]
            return value

        return replaced(self.value, restore)

    def add_error(self, path: Path, message: str) -> None:
        """Show an error beside the field at this path of `value`, or the nearest one around it.

        A field whose text could not be read keeps only that error.
        """
        length = max(n for n in range(len(path) + 1) if path[:n] in self._by_path)
        rest = ".".join(map(str, path[length:]))
        if (field := self._by_path[path[:length]]).name not in self._unreadable:
            field.errors.append(f"{rest}: {message}" if rest else message)

    def fields(self) -> Field:
        """Return the form to show again, with its errors and without the secrets typed into it."""
        self._clear_secrets(self._root, is_secret=False, is_visible=True)
        self._clear_credentials(self._root, inside=False, is_visible=True)
        return self._root

    def _read(self, field: Field, path: Path, by_path: dict[Path, Field]) -> Any:
        by_path[path] = field
        panel, editor = field.chosen, field.chosen.editor
        if editor.kind in ("absent", "fixed"):
            return _ABSENT if editor.kind == "absent" else deepcopy(editor.value)
        if editor.kind == "object":
            return self._read_object(panel, path, by_path) or _ABSENT
        if editor.kind == "list":
            items: list[Any] = []
            for row in panel.rows:
                paths: dict[Path, Field] = {}
                if (item := self._read(row, (*path, len(items)), paths)) is not _ABSENT:
                    items.append(item)
                    by_path |= paths
            return items or _ABSENT
        if not (panel.text if editor.kind == "text" else panel.text.strip()):
            field.errors += [_ENTER_AGAIN] if field.was_cleared else []
            return _ABSENT
        if field.was_cleared and REDACTED in panel.text:
            field.errors.append(_REPLACE)
        else:
            field.was_cleared = False
        try:
            return from_text(editor, panel.text)
        except ValueError as error:
            field.errors.append(str(error))
            return None

    def _read_object(self, panel: Panel, path: Path, by_path: dict[Path, Field]) -> dict[str, Any]:
        found = dict(panel.editor.tags)
        for name, field in panel.properties.items():
            if (value := self._read(field, (*path, name), by_path)) is not _ABSENT:
                found[name] = value
        for row in panel.rows:
            paths: dict[Path, Field] = {}
            if (value := self._read(row, (*path, row.key), paths)) is _ABSENT:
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

    def _note_placeholder(self, path: Path, value: Any) -> Any:
        if isinstance(value, str) and (origin := self._placeholders.get(value)) is not None:
            # In another field, the secret might be shown to whoever reads the new run.
            if _without_indexes(origin) == _without_indexes(path):
                self.unchanged[path] = origin
            else:
                self.add_error(path, "An unchanged secret cannot move to another field")
        return value

    def _clear_secrets(self, field: Field, *, is_secret: bool, is_visible: bool) -> None:
        names, key = self._secret_names, field.key
        field.key = "" if is_secret else key  # The keys of a secret object are secret too.
        is_secret = is_secret or field.shape.is_secret or bool(key and key in names)
        for panel in field.panels:
            is_shown = is_visible and panel is field.chosen
            for each in (*panel.properties.values(), *panel.rows):
                self._clear_secrets(each, is_secret=is_secret, is_visible=is_shown)
            if is_secret and panel.editor.kind != "fixed":
                _clear(field, panel, "", is_shown=is_shown)
            elif names and panel.editor.kind == "json":
                text = self._redacted(panel.text, lambda path, _: bool(path) and path[-1] in names)
                _clear(field, panel, text, is_shown=is_shown)

    def _clear_credentials(self, field: Field, *, inside: bool, is_visible: bool) -> None:
        """Clear the text that was typed under a credential's name, also in rows and in JSON."""
        by_name = not field.shape.opts_out
        inside, paired = inside and by_name, set[Path]()

        def is_credential(path: Path, value: Any) -> bool:
            if isinstance(value, dict):
                paired.update((*path, key) for key in value if is_paired_credential(value, key))
            return (isinstance(value, str) and value != "") and (
                path in paired
                or has_url_password(value)
                or leads_to_credential(path, inside=inside)
            )

        for panel in field.panels:
            is_shown, kind = is_visible and panel is field.chosen, panel.editor.kind
            parts = [([name], each) for name, each in panel.properties.items()]
            parts += (([row.key] if row.key else [], row) for row in panel.rows if by_name)
            texts = {name: each.chosen.text for name, each in panel.properties.items()}
            for path, each in parts:
                is_paired = any(is_paired_credential(texts, name) for name in path)
                is_inside = is_paired or leads_to_credential(path, inside=inside)
                self._clear_credentials(each, inside=is_inside, is_visible=is_shown)
            if kind == "text" and (inside or (by_name and has_url_password(panel.text))):
                _clear(field, panel, "", is_shown=is_shown)
            elif kind == "json" and (inside or (by_name and mentions_credential(panel.text))):
                _clear(field, panel, self._redacted(panel.text, is_credential), is_shown=is_shown)

    def _redacted(self, text: str, is_secret: Callable[[Path, Any], bool]) -> str:
        """Redact JSON text. Text that does not parse is dropped, since it may hold a secret."""

        def hide(path: Path, value: Any) -> Any:
            is_placeholder = isinstance(value, str) and value in self._placeholders
            return REDACTED if is_secret(path, value) and not is_placeholder else value

        try:
            value = from_text(JSON, text)
        except ValueError:
            return ""
        return text if (hidden := replaced(value, hide)) == value else as_json(hidden)


def _clear(field: Field, panel: Panel, remaining: str, *, is_shown: bool) -> None:
    """Replace a panel's text with what remains of it, and ask for any visible part again."""
    if is_shown and panel.text != remaining:
        field.was_cleared = True
        message = _REPLACE if remaining else _ENTER_AGAIN
        field.errors += [] if message in field.errors else [message]
    panel.text = remaining


def _without_indexes(path: Path) -> list[str | None]:
    return [step if isinstance(step, str) else None for step in path]
