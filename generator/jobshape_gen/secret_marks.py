"""Recognises the keywords with which schemas from other tools mark a value as secret."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

# A bundled schema keeps only standard and `x-` keywords, so this stands in for any other mark.
SECRET_MARK = "x-secret"
# CloudFormation lists the JSON pointers of an object's secrets. A bundled schema has them here.
SECRET_LIST = "x-writeOnlyProperties"

# These patterns match a keyword's words, in lower case and joined by spaces.
_SECRET_WORD = re.compile(r"secret(?!ar)|sensitive|password|write ?only$|no ?echo$")
_OTHER_SENSE = re.compile(
    r"(case|accent|context|culture|diacritic|locale|order|space|time|\bin) ?(in)?sensitive"
    r"|\b(no|non|not|un) ?(secret|sensitive|password)"
)
_NAMES_A_CONTROL = re.compile(r"(format|widget|display|input ?type)$")


def is_secret(schema: Mapping[str, Any]) -> bool:
    """Return whether a schema object is `writeOnly`, or has a mark that means the same."""
    for keyword, value in schema.items():
        may_be_mark = value is True or value == "true" or _names_a_control(keyword)
        if may_be_mark and _is_mark(keyword, value):
            return True
    return False


def _is_mark(keyword: str, value: Any) -> bool:
    if keyword == "writeOnly":
        return value is True
    if value is True or value == "true":
        return _says_secret(keyword)
    return _says_secret(str(value))


@lru_cache(maxsize=1024)
def _names_a_control(keyword: str) -> bool:
    return bool(_NAMES_A_CONTROL.search(_words(keyword)))


@lru_cache(maxsize=1024)
def _says_secret(text: str) -> bool:
    return bool(_SECRET_WORD.search(_OTHER_SENSE.sub("", _words(text))))


@lru_cache(maxsize=1024)
def _words(text: str) -> str:
    return re.sub("[^A-Za-z]+|(?<=[a-z])(?=[A-Z])", " ", text).lower()
