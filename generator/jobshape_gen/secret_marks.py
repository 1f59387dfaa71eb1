"""Recognises the keywords with which schemas from other tools mark a value as secret."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

# A bundled schema keeps only standard and `x-` keywords, so this stands in for any other mark.
SECRET_MARK = "x-secret"
_SECRET_WORD = re.compile("secret|sensitive|password", re.IGNORECASE)


def is_secret(schema: Mapping[str, Any]) -> bool:
    """Return whether a schema object is `writeOnly`, or has a mark that means the same."""
    return schema.get("writeOnly") is True or any(
        ((value is True or value == "true") and _SECRET_WORD.search(keyword))
        or (keyword.endswith(("format", "widget")) and _SECRET_WORD.search(str(value)))
        for keyword, value in schema.items()
    )
