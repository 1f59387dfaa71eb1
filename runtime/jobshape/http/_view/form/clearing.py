"""Takes typed secrets out of a submitted form, since the server never sends one back."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from jobshape.http._secrets import REDACTED, SecretNames
from jobshape.http._view.form.fields import Field, Panel
from jobshape.http._view.form.placeholders import Placeholders
from jobshape.http._view.form.shapes import JSON
from jobshape.http._view.form.texts import as_json, from_text
from jobshape.openapi import (
    Path,
    has_url_password,
    is_paired_credential,
    is_redacted,
    leads_to_credential,
    mentions_credential,
    replaced,
)

CLEARED = "<enter again>"  # This must differ from REDACTED, which would keep the stored secret.
_WHY = "Without JavaScript, the form cannot keep what may be a secret"
ENTER_AGAIN = f"{_WHY}. Enter this again, or choose Not set"
REPLACE = f"{_WHY}. Replace each {CLEARED} with its value"


class Clearer:
    """Clears the secrets of one form, and asks for each of them again.

    Attributes:
        cleared: The names of the panels that held a secret.
    """

    def __init__(self, names: SecretNames, placeholders: Placeholders):
        self._names, self._placeholders = names, placeholders
        self.cleared: list[str] = []

    def clear(self, root: Field) -> None:
        self._clear_marked(root, is_secret=False)
        self._clear_credentials(root, inside=False)

    def _clear_marked(self, field: Field, *, is_secret: bool) -> None:
        """Clear what was typed under the name of a `writeOnly` property."""
        names, key = self._names, field.key
        field.key = "" if is_secret else key  # The keys of a secret object are secret too.
        is_secret = is_secret or field.shape.is_secret or bool(key and key in names)
        for panel in field.panels:
            for each in panel.fields:
                self._clear_marked(each, is_secret=is_secret)
            if is_secret and panel.editor.kind != "fixed":
                self._replace(field, panel, "")
            elif names and panel.editor.kind == "json":
                text = self._redacted(panel.text, lambda path, _: bool(path) and path[-1] in names)
                self._replace(field, panel, text)

    def _clear_credentials(self, field: Field, *, inside: bool) -> None:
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
            kind = panel.editor.kind
            parts = [([name], each) for name, each in panel.properties.items()]
            parts += (([row.key] if row.key else [], row) for row in panel.rows if by_name)
            texts = {name: each.chosen.text for name, each in panel.properties.items()}
            for path, each in parts:
                is_paired = any(is_paired_credential(texts, name) for name in path)
                is_inside = is_paired or leads_to_credential(path, inside=inside)
                self._clear_credentials(each, inside=is_inside)
            if panel.editor.key == "text" and (
                inside or (by_name and has_url_password(panel.text))
            ):
                self._replace(field, panel, "")
            elif kind == "json" and by_name:
                self._replace(field, panel, self._redacted(panel.text, is_credential, inside))

    def _redacted(
        self, text: str, is_secret: Callable[[Path, Any], bool], inside: bool = False
    ) -> str:
        """Redact JSON text. Text that does not parse is dropped if it may hold a secret."""

        def hide(path: Path, value: Any) -> Any:
            return CLEARED if is_secret(path, value) and not self._is_stand_in(value) else value

        try:
            value = from_text(JSON, text)
        except ValueError:
            return "" if inside or self._names_a_secret(text) else text
        return text if (hidden := replaced(value, hide)) == value else as_json(hidden)

    def _names_a_secret(self, text: str) -> bool:
        """Return whether malformed JSON has a secret's name, other than before a stand-in."""
        stand_in = f"{self._placeholders.pattern.pattern}|{REDACTED}|{CLEARED}"
        rest = re.sub(rf'"[^"\n]{{0,100}}"\s*+:\s*+"(?:{stand_in})"', "", text)
        quoted = re.findall(r"""(?<![\w.-])[\w.-]++(?=["'])""", rest)
        return (
            self._names.occur_in(rest)
            or mentions_credential(rest)
            or any(leads_to_credential([each]) for each in quoted)
        )

    def _is_stand_in(self, value: Any) -> bool:
        return value in self._placeholders or is_redacted(value) or value == CLEARED

    def _replace(self, field: Field, panel: Panel, remaining: str) -> None:
        """Replace a panel's text with what remains of it, and ask for the rest again."""
        if panel.text == remaining or self._is_stand_in(panel.text):
            return
        message = REPLACE if remaining else ENTER_AGAIN
        field.errors += [] if message in field.errors else [message]
        field.was_cleared, panel.text = True, remaining
        self.cleared.append(panel.name)
