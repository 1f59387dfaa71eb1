"""Paths to values inside an input, and how messages write them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from jobshape_gen.description import Path, Wildcard

__all__ = ["Path", "Wildcard", "format_path"]


def format_path(path: Iterable[str | int | Wildcard]) -> str:
    """Format a path for a message, such as `sinks[].zone`."""
    text = ""
    for step in path:
        if step is Wildcard.ITEM or isinstance(step, int):
            text += "[]" if step is Wildcard.ITEM else f"[{step}]"
        elif step is Wildcard.PROPERTY:
            text += ".*"
        elif re.fullmatch(r"[\w$@#:/-]+", step):
            text += f".{step}"
        else:
            text += f".{json.dumps(step, ensure_ascii=False)}"
    return text.removeprefix(".") or "(root)"
