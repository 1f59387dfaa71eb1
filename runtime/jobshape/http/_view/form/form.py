"""Turns a schema and a value into a form, and the submitted form back into a value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from jobshape.http._secrets import Schema, SecretNames
from jobshape.http._view.form.clearing import Clearer
from jobshape.http._view.form.fields import Builder, Controls, Field, Filler, left_over
from jobshape.http._view.form.placeholders import Placeholders
from jobshape.http._view.form.reading import ABSENT, read
from jobshape.http._view.form.shapes import shape_of
from jobshape.openapi import Kept, Path, replaced

_ROOT = "input"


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
        self._placeholders = Placeholders(value, secrets)
        self._value = None if value is None else self._placeholders.put_in(dict(value))

    def fields(self) -> Field:
        """Return the form as it is first shown, for the macro `input_fields`."""
        return self._build(self._first_controls())

    def read(self, controls: Controls, *, is_outdated: bool = False) -> Submission:
        """Read a submitted form. This does not validate the value against the schema.

        Args:
            controls: The submitted texts, by name. `add` names a panel that gets one more row, and
                `switch` a field whose value moves to the editor that was just chosen. `script`
                says that form.js sent them, and still has what was typed.
            is_outdated: The form was made from an earlier schema, so its new fields are filled in.

        Raises:
            TooManyFields: The form has more fields than any that this class makes.
        """
        root = self._build({**self._first_controls(), **controls} if is_outdated else controls)
        for field in [each for each in root.walk() if each.name == controls.get("switch")]:
            self._carry_over(field, controls)
        return Submission(root, controls, self._placeholders, self._clearer())

    def _first_controls(self) -> Controls:
        # Blank fields give an empty object, unless the branch that they belong to has tags.
        if self._value or (self._value is not None and self._shape.editors[0].tags):
            return Filler(self._placeholders).controls(_ROOT, self._shape, self._value)
        return {}

    def _build(self, controls: Controls) -> Field:
        return Builder(controls).field(_ROOT, self._shape)

    def _clearer(self) -> Clearer:
        return Clearer(self._secret_names, self._placeholders)

    def _carry_over(self, field: Field, controls: Controls) -> None:
        """Move a field's value into its chosen panel, if that is blank and can hold it exactly.

        A typed secret stays where it is, since it would be sent back, and might be unmasked.
        """
        target = field.chosen
        sources = [each for each in field.panels if each.is_filled and each.editor.kind != "fixed"]
        if target.is_filled or target.editor.kind in ("fixed", "absent") or not sources:
            return
        source, clearer = sources[0], self._clearer()
        clearer.clear(self._build(controls))
        if any(f"{name}/".startswith(f"{source.name}/") for name in clearer.cleared):
            return
        former = Builder(controls).field(field.name, field.shape)
        former.chosen = former.panels[field.panels.index(source)]
        value = read(former, (), {}, [])
        if value is ABSENT or any(each.errors for each in former.walk()):
            return
        # Two branches share only some properties, so the former branch keeps its own values.
        is_branch = source.editor.kind == target.editor.kind == "object"
        if is_branch:
            shared = {name: value[name] for name in target.editor.properties if name in value}
            value = {**target.editor.tags, **shared}
        if (moved := Filler(self._placeholders).panel(target.name, target.editor, value)) is None:
            return
        field.chosen = field.rewrite(target, moved)
        if not is_branch:
            field.rewrite(source, {})


class Submission:
    """A submitted form.

    Attributes:
        left_over: The label of each control that holds text but is no longer in the form, by name.
    """

    def __init__(
        self, root: Field, controls: Controls, placeholders: Placeholders, clearer: Clearer
    ):
        self._root, self._controls = root, controls
        self._placeholders, self._clearer = placeholders, clearer
        self._by_path: dict[Path, Field] = {}
        self._unreadable: set[str] = set()
        self.left_over = left_over(root, controls)

    def input(self) -> dict[str, Any]:
        """Return what was entered, with a `Kept` for each unchanged secret.

        This adds an error to each field that cannot be read, so call it once, and then check
        `has_errors`.
        """
        value = read(self._root, (), self._by_path, [])
        self._unreadable = {each.name for each in self._root.walk() if each.errors}
        if value is not ABSENT and not isinstance(value, dict):
            self.add_error((), "Input should be an object")
            self._unreadable.add(self._root.name)
        return dict(replaced(value, self._keep_secret)) if isinstance(value, dict) else {}

    @property
    def has_errors(self) -> bool:
        """Whether any field has an error, in which case the input must not be used."""
        return any(each.errors for each in self._root.walk())

    def add_error(self, path: Path, message: str) -> None:
        """Show an error beside the field at this path of the input, or the nearest one around it.

        A field whose text could not be read keeps only that error.
        """
        length = max(n for n in range(len(path) + 1) if path[:n] in self._by_path)
        rest = ".".join(map(str, path[length:]))
        if (field := self._by_path[path[:length]]).name not in self._unreadable:
            field.errors.append(f"{rest}: {message}" if rest else message)

    def fields(self) -> Field:
        """Return the form to show again, with its errors.

        A script puts back what was typed, so it is sent none of that. Without a script, only the
        secrets are left out, and their fields ask for them again.
        """
        if "script" in self._controls:
            self._root.blank(self._controls)
        else:
            self._clearer.clear(self._root)
        return self._root

    def _keep_secret(self, path: Path, value: Any) -> Any:
        if value not in self._placeholders:
            return value
        if (origin := self._placeholders.origin(value)) is None:
            self.add_error(path, "There is no stored secret to keep here. Enter the value")
        elif _without_indexes(origin) != _without_indexes(path):
            self.add_error(path, "An unchanged secret cannot move to another field")
        else:
            return Kept(origin)
        return value


def _without_indexes(path: Path) -> list[str | None]:
    return [step if isinstance(step, str) else None for step in path]
