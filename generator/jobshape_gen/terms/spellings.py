"""Decides which field names are spellings of one term, and which are too general to compare."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

# These names take their meaning from the object that has them.
GENERAL_NAMES = frozenset({
    "action", "body", "category", "code", "config", "content", "data", "details", "format", "from",
    "id", "ids", "items", "key", "kind", "level", "metadata", "method", "mode", "name", "options",
    "params", "payload", "reason", "result", "settings", "source", "state", "status", "target",
    "to", "type", "value", "values", "version",
})  # fmt: skip

# A leading sign is part of a name, as in `_id`. So is a separator between digits, as in `v1_10`.
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[-_. ]+(?=[^\W_])|(?<=\d)[-_. ]+(?=[^\W\d_])")


@lru_cache(maxsize=4096)
def term_key(name: str) -> str:
    """Return a key that all spellings of a name share, such as `user_id` and `userID`."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())
