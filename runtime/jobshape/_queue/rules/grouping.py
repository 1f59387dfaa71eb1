"""Decides which failures have the same cause, and what can be said of all of them.

A failure's key depends only on its job, its error and the values that its own run was given. So a
key selects the same failures under any filter.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from difflib import SequenceMatcher
from hashlib import sha256
from http import HTTPStatus
from typing import Any

_KIND_DIGITS = 4  # A key begins with this many digits of its kind.
_MAX_TOKENS = 1000  # Comparing two errors takes quadratic time.

_EXCEPTION_NAME = re.compile(r"(?:(?:[\w<>]+\.)+[A-Z]\w*|\w*(?:Error|Exception))(?=: |$)")
_HTTP_ERRORS = [status for status in HTTPStatus if status >= HTTPStatus.BAD_REQUEST]
_HTTP_ERROR = "|".join(str(status.value) for status in _HTTP_ERRORS)
_HTTP_PHRASE = "|".join(re.escape(status.phrase) for status in HTTPStatus)
# A number that says what went wrong, and not to what. Each branch captures only the code.
# These patterns begin with one test that rules out most positions, which makes them much faster.
_CODE = re.compile(
    rf"""
    \b (?=\w)
    (?: (?i: https? (?:/[\d.]+)? | (?:http|win)error | errno | signal | response (?=\ \[)
           | (?:exit|status|error|return|response)_?code | (?:exit|http)_?status
           | exit | exited\ with | rc | status | error (?!:) )
        ['"]? [ =:(\[]{{1,3}} ['"]? (-?\d{{1,6}} | 0x[\dA-Fa-f]{{1,8}})
      | [Cc]ode ['"]? [ =:]{{1,3}} ['"]? (-?\d{{1,4}})
      | (?: (?i: sqlstate | pgcode ) ['"]? [ =:(\[]{{1,3}} ['"]? | ORA- ) ([\dA-Z]{{5}})
      | (?<=\() (\d{{3,4}}) (?=,\ b?['"]) | (?<=\(') ([\dA-Z]{{5}}) (?=',\ ')  # From a driver.
      | ([1-5]\d\d) (?= :?\ (?: {_HTTP_PHRASE} | (?:Client|Server)\ Error | error\ responses ) \b )
      | (?: ^ | (?<=\() | (?<=rror:\ ) (?<!KeyError:\ ) | (?<=Exception:\ )
          | (?<=:\ \[) | (?<=->\ ) | (?:returned|responded|response|failed:|got|received|with)\  )
        ({_HTTP_ERROR}) (?! \ (?! (?:from|for|on|when|while|after) \b ) [a-z] )
    ) (?! \w | [-.,:/]\d )
    """,
    re.VERBOSE,
)
# A quoted word that names a part of a program or a kind of error, and not a piece of data.
_NAME = re.compile(
    r"""
    (?<!\w)
    (?: (?: attribute | argument | module\ named | constraint | relation | column ) \s
        ['"] ([\w.]+) ['"]
      | (?: (?: KeyError: | TypeError: | name | named ) \s
          | (?i: (?:error_?)?code | error | reason | status | type ) ['"]? [=:] \ ? )
        ['"] ([A-Za-z_.]+) ['"] )
    """,
    re.VERBOSE,
)
# A service's own sentence about the error. Other quoted text counts as a value.
_MESSAGE = re.compile(
    r"""(?i:message|msg|detail|description|error|reason)['"]?[=:] ?['"]([^'"\s]++ [^'"\n]*)"""
)
_URL_PATH = re.compile(r"""(://[^\s/'"]*)/[^\s'"]*""")
_VALUE = re.compile(
    r"""
    (?<!\w)  # So the apostrophe in "can't" opens no quotation.
    (?: b? (?: '[^'\n]*' | "[^"\n]*" | `[^`\n]*` )
      | (?<![.+-]) [\w.+-]++ @ [\w.-]+                   # An email address.
      | (?<![:/]) / [^\s,;)]+                            # A path.
      | \w++ (?<=[\W_]id|.I[Dd]) [:=] \ ? [^\s,;)]+      # An id with its label.
      | [a-z]++ _ (?=[a-z]*[A-Z]) [A-Za-z]{12,} \b       # A prefixed id that lacks a digit.
      | (?: Mon|Tue|Wed|Thu|Fri|Sat|Sun | Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec ) \b
      | (?<!-) [\w-]*? \d [\w-]*                         # A number, or an id with a digit in it.
        (?: \ (?: [mµn]?s | (?:(?:milli)?second|sec|minute|min|hour|day|byte)s? | h | [AP]M
                  | [kKMG]i?B ) \b )?
    )
    """,
    re.VERBOSE,
)
_VALUES = re.compile(r"#(?:[.,:+/]? ?#)+")  # Such as a decimal, a time, an address or a list.

# An input may hold one of these by chance, as a mode of "full" does for the error "disk full".
_COMMON_WORDS = re.compile(
    r"""
    a|all|an|and|any|are|as|at|bad|be|by|closed|connection|data|default|denied|down|empty|error
    |failed|false|file|for|found|from|full|high|https?|i|id|in|invalid|is|it|json|key|limit|low
    |missing|name|new|no|none|not|null|of|off|on|only|open|or|out|read|request|server|text|the
    |timeout|to|true|type|unknown|up|url|user|value|was|with|write
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PREPOSITIONS = frozenset({"for", "from", "in", "into", "of", "to"})
_WORD_BEFORE, _WORD_AFTER = re.compile(r"(\w+)[ -]$"), re.compile(r"[ -]\w|://")
_TOKEN = re.compile(r"\w+(?:[-.:]\w+)*|.", re.DOTALL)
_GAP = "…"


def texts_in(data: Mapping[str, Any], is_secret: Callable[[str], bool]) -> list[str]:
    """Return the strings in an input's JSON data, except those under a secret's name."""
    values: list[Any] = [data]
    for value in values:  # This list grows as nested values are reached.
        if isinstance(value, dict):
            values += [each for name, each in value.items() if not is_secret(name)]
        elif isinstance(value, list):
            values += value
    return [each for each in values if isinstance(each, str)]


def without_values(error: str, values: Iterable[str], fields: Container[str]) -> str:
    """Return an error with a number in place of each of its run's own values.

    Args:
        error: The error's text.
        values: The run's target, and the strings of its input. None of them may be a secret, or
            the key would tell which word of the error it is.
        fields: The names of the input's fields.
    """
    found = [each for each in values if each in error and any(map(str.isalpha, each))]
    for value in sorted(found, key=lambda each: (-len(each), each)):
        pieces, copied, start = [], 0, len(_exception_name(error))
        while (start := error.find(value, start)) >= 0:
            before, end = error[max(start - 40, 0) : start], start + len(value)
            if _stands_for_itself(before, value, error[end : end + 3], fields):
                pieces.append(error[copied:start])
                copied = end
            start = end
        error = "0".join([*pieces, error[copied:]])
    return error


def _stands_for_itself(before: str, value: str, after: str, fields: Container[str]) -> bool:
    """Return whether text that equals a value is that value, and not a part of the wording."""
    if before.removesuffix("'")[-1:].isalnum() or after[:1].isalnum():  # As "t" is in "can't".
        return False
    if not _COMMON_WORDS.fullmatch(value):
        return True
    word = _WORD_BEFORE.search(before)
    if word and word[1] in fields:
        return True
    return not _WORD_AFTER.match(after) and (not word or word[1] in _PREPOSITIONS)


def _exception_name(error: str) -> str:
    return found[0] if (found := _EXCEPTION_NAME.match(error)) else ""


def kind_of(job: str, error: str) -> str:
    """Return a digest of the job, the exception's name, and codes such as an HTTP status."""
    codes = sorted({"".join(groups) for groups in _CODE.findall(error)})
    return _digest(job, _exception_name(error), *codes)


def may_have_key(kind: str, key: str) -> bool:
    """Return whether a failure of this kind can have the key. If not, its input is not needed."""
    return key[:_KIND_DIGITS] == kind[:_KIND_DIGITS]


def error_key(kind: str, error: str) -> str:
    """Return a key that errors share if they are of one kind and have the same wording.

    Args:
        kind: The `kind_of` the whole error, since an input may hold a code by chance.
        error: The error `without_values`.
    """
    patterns = map(_pattern, [error.removeprefix(_exception_name(error)), *_MESSAGE.findall(error)])
    names = map("".join, _NAME.findall(error))
    return kind[:_KIND_DIGITS] + _digest(kind, *names, *patterns)[_KIND_DIGITS:16]


def _pattern(text: str) -> str:
    return _VALUES.sub("#", _VALUE.sub("#", _URL_PATH.sub(r"\1", text)))


def _digest(*parts: str) -> str:
    return sha256("\n".join(parts).encode()).hexdigest()


def shared_text(errors: Collection[str]) -> str:
    """Return what some distinct errors all say, with an ellipsis wherever they differ."""
    first, *others = errors
    if not others:
        return first
    shared = _tokens(first)
    for tokens in map(_tokens, others):
        if not _fits(shared, tokens):
            changes = SequenceMatcher(None, shared, tokens).get_opcodes()
            parts = (shared[i:j] if kind == "equal" else [_GAP] for kind, i, j, _, _ in changes)
            shared = [token for part in parts for token in part]
    return re.sub(rf"{_GAP}(?:[ ,+/=-]*{_GAP})+", _GAP, "".join(shared))


def _tokens(error: str) -> list[str]:
    tokens = _TOKEN.findall(error)
    return tokens if len(tokens) <= _MAX_TOKENS else [*tokens[:_MAX_TOKENS], _GAP]


def _fits(shared: list[str], tokens: list[str]) -> bool:
    """Return whether an error differs from the shared text only within its gaps."""
    # No stored error holds U+0000. It keeps a part of a token from matching a whole one.
    text, reached = "\0".join(["\0", *tokens, "\0"]), 0
    for piece in "\0".join(["\0", *shared, "\0"]).split(_GAP):
        if (start := text.find(piece, reached)) < 0:
            return False
        reached = start + len(piece) - 1
    return True
