"""Paths into an input, as a maintainer writes them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from enum import Enum
from typing import TypeAlias


class Each(Enum):
    ITEM = "[]"
    PROPERTY = "*"  # That is not declared.


Path: TypeAlias = tuple[str | int | Each, ...]


def written(path: Iterable[str | int | Each]) -> str:
    text = ""
    for step in path:
        if step is Each.ITEM or isinstance(step, int):
            text += "[]" if step is Each.ITEM else f"[{step}]"
        elif step is Each.PROPERTY:
            text += ".*"
        elif re.fullmatch(r"[\w$@#:/-]+", step):
            text += f".{step}"
        else:
            text += f".{json.dumps(step, ensure_ascii=False)}"
    return text.removeprefix(".") or "(root)"
