"""The texts that stand in a form for the stored secrets, which never reach the browser."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from jobshape.openapi import Path, replaced


class Placeholders:
    """One placeholder for each secret of a value.

    A placeholder names its secret's path, so it keeps its meaning if the schema changes while the
    form is open. `in` recognises any placeholder, even while the value cannot be read.
    """

    def __init__(self, value: Any, secrets: Iterable[Path]):
        mark, text = "<unchanged secret", json.dumps(value)
        while mark in text:  # No text of the value may be mistaken for a placeholder.
            mark += "-" * len(mark)
        self.pattern = re.compile(rf"{mark} [\w%./~-]*>")
        self._by_path = {
            path: f"{mark} {'/'.join(quote(str(step), safe='') for step in path)}>"
            for path in secrets
        }
        self._origins = {placeholder: path for path, placeholder in self._by_path.items()}

    def __contains__(self, value: object) -> bool:
        return isinstance(value, str) and bool(self.pattern.fullmatch(value.strip()))

    def put_in(self, value: Any) -> Any:
        """Return a copy of the value with its secrets' placeholders."""
        return replaced(value, self._by_path.get)

    def origin(self, placeholder: str) -> Path | None:
        """Return the path of a placeholder's secret, or None if the value has no such secret."""
        return self._origins.get(placeholder.strip())
