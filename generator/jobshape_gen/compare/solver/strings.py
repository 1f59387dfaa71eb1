"""Generates candidate strings that are likely to pass some checks and fail others."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

from jobshape.codegen import OLDER_DRAFT

from jobshape_gen.compare.solver.formulas import Check, Formulas
from jobshape_gen.compare.solver.outcomes import MAX_VALUE_BYTES
from jobshape_gen.compare.solver.patterns import matching_strings

_DATE = r"[1-9]\d{3}-(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]0\d:00)"
_HOST = r"[a-zA-Z\d]{1,63}([.-][a-zA-Z\d]{1,63})*"
_PATH = r"[\w./~?=&:@+,;#-]*"
_URI = rf"[a-z]+:{_PATH}"

# For each format, a pattern that matches many of its values, followed by some sample values.
_FORMATS = {
    "date": (_DATE, "2030-01-31"),
    "date-time": (f"{_DATE}[Tt]{_TIME}", "2030-01-31T12:00:00Z", "2030-01-31T12:00:00.5+01:00"),
    "duration": (r"P\d+[DWMY]|PT\d+[HMS]", "P1D", "PT1H"),
    "email": (rf"[\w+-]{{1,64}}@{_HOST}", "a@example.com", '"a b"@[127.0.0.1]'),
    "hostname": (_HOST, "example.com"),
    "idn-email": (rf"[\w+-]{{1,64}}@{_HOST}", "a@example.com", '"\u00e9 a"@example.com'),
    "idn-hostname": (_HOST, "example.com", "\u00e9.example.com"),
    "ipv4": (r"(1\d\d|[1-9]?\d)(\.(1\d\d|[1-9]?\d)){3}", "192.0.2.1"),
    "ipv6": (r"[\da-f]{1,4}(:[\da-f]{1,4}){7}", "2001:db8::1", "::"),
    "iri": (_URI, "https://example.com/a", "https://example.com/\u00e9"),
    "iri-reference": (_PATH, "/a", "/\u00e9"),
    "json-pointer": (r"(/\w*)*", "/a", "/ ", "/\n"),
    "regex": (r"[\w .]*", "^a$"),
    "relative-json-pointer": (r"\d(/\w*)*", "0/a"),
    "time": (_TIME, "12:00:00Z", "12:00:00.5+01:00"),
    "uri": (_URI, "https://example.com/a", "urn:a"),
    "uri-reference": (_PATH, "/a", "/a:b", "https://example.com/a"),
    "uri-template": (_PATH, "/{a}"),
    "uuid": (
        r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
        "123e4567-e89b-42d3-a456-426614174000",
    ),
}
_PLAIN = ("a", "b", "", "0", "A", " ", "a b", "\\", "(", "{", "\u00e9", "\n")
# These are base64 text, base64-encoded JSON and plain JSON.
_CONTENTS = ("YQ==", "MQ==", "e30=", "1", "{}", '"a"')
_MAX_GENERATED_LENGTH = 1100  # A longer string is made by padding a short one.
_EXTRA_TRIES = 30


def length_range(met: list[Check], failed: list[Check]) -> tuple[int, int]:
    """Return the minimum and maximum length of a string that passes `met` and fails `failed`."""
    minimum = [*_values(met, "minLength"), *(n + 1 for n in _values(failed, "maxLength"))]
    maximum = [*_values(met, "maxLength"), *(n - 1 for n in _values(failed, "minLength"))]
    return int(max([0, *minimum])), int(min([MAX_VALUE_BYTES, *maximum]))


def likely_strings(
    formulas: Formulas,
    met: list[Check],
    failed: list[Check],
    excluded: Collection[str],
    examples: Sequence[str],
) -> Iterator[str]:
    """Yield strings that may pass all of `met` and fail all of `failed`, most readable first."""
    minimum, maximum = length_range(met, failed)
    if minimum > maximum:
        return

    def fitted(texts: Sequence[str]) -> Iterator[str]:
        """Yield the texts of an allowed length, then short ones padded by repeating a character."""
        yield from (text for text in texts if minimum <= len(text) <= maximum)
        for text in texts:
            for index in range(len(text))[::-1][:_EXTRA_TRIES] if len(text) < minimum else ():
                formulas.steps += minimum // 100
                yield text[:index] + text[index] * (minimum - len(text)) + text[index:]

    formats = [_FORMATS[name] for name in _values(met, "format") if name in _FORMATS]
    wanted, unwanted = _values(met, "pattern"), _values(failed, "pattern")
    samples = [sample for _, *samples in formats for sample in samples]
    yield from fitted(samples or _PLAIN[:3])
    if _values(met, OLDER_DRAFT):
        yield from fitted(_CONTENTS)
        yield "YWFh" * -(-minimum // 4)
    if wanted:
        yield from (text for text in examples if minimum <= len(text) <= maximum)

    wanted += (f"^({pattern})$" for pattern, *_ in formats)
    tries = len(excluded) + _EXTRA_TRIES
    if minimum <= _MAX_GENERATED_LENGTH:
        yield from islice(matching_strings(formulas, wanted, unwanted, minimum, maximum), tries)
    if minimum:
        yield from fitted(list(islice(matching_strings(formulas, wanted, unwanted, 1, maximum), 5)))
    yield from fitted(_PLAIN[3:])
    if _values(failed, "format") or _values(failed, OLDER_DRAFT):
        for text in islice(matching_strings(formulas, wanted, unwanted, 0, maximum), 2):
            yield from fitted([text + each for each in (*_PLAIN, text[-1:] * min(maximum, 300))])


def _values(checks: list[Check], keyword: str) -> list[Any]:
    return [each.value for each in checks if each.keyword == keyword]
