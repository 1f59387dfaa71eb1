"""Formats terms for `jobshape vocabulary`, and new clashes for `jobshape diff`."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jobshape_gen import markdown
from jobshape_gen.cli.terminal import count
from jobshape_gen.compare.paths import format_path
from jobshape_gen.diagnostics import printable
from jobshape_gen.terms.clashes import ASPECTS, NewClash, Term, forms, grouped
from jobshape_gen.terms.uses import Use

_MAX_TYPE_LENGTH = 60
_MAX_LIST_WIDTH = 30  # In the long list, a wider cell pushes only its own row out of line.


class _Row(NamedTuple):
    """The uses of a name that have one spelling and one type."""

    spelling: str
    type: str
    uses: Sequence[Use]

    @property
    def place(self) -> str:
        return self.uses[0].location.position


def terms_as_text(terms: Sequence[Term]) -> str:
    lines = []
    for term in terms:
        for uses in term.clashing:
            lines.append(f"{_name(term.name)}: {_disagreement(uses)}{_pin_note(term)}")
            cells = [(r.spelling, r.type, r.place, ", ".join(_jobs(r.uses))) for r in _rows(uses)]
            lines += [*(f"  {line}" for line in _aligned(cells)), ""]
    lines += _aligned(
        [
            (row.spelling, row.type, ", ".join(_jobs(row.uses)) + _pin_note(term))
            for term in terms
            for row in _agreeing_rows(term)
        ],
        _MAX_LIST_WIDTH,
    )
    return "\n".join(map(printable, [*lines, _summary(terms)]))


def terms_as_markdown(terms: Sequence[Term]) -> str:
    code = markdown.code

    def jobs(row: _Row) -> str:
        return ", ".join(map(code, _jobs(row.uses)))

    def name(term: Term, spelling: str) -> str:
        return code(spelling) + (f", pinned to {code(term.pin)}" if term.pin else "")

    blocks = [_summary(terms)]
    for term in terms:
        for uses in term.clashing:
            cells = [(code(r.spelling), code(r.type), code(r.place), jobs(r)) for r in _rows(uses)]
            blocks.append(f"### {name(term, _name(term.name))}: {_disagreement(uses)}")
            blocks.append(markdown.table(("Spelling", "Type", "First place", "Jobs"), cells))
    agreeing = [
        (name(term, row.spelling), code(row.type), jobs(row))
        for term in terms
        for row in _agreeing_rows(term)
    ]
    if agreeing:
        blocks += ["### Names without a clash", markdown.table(("Name", "Type", "Jobs"), agreeing)]
    return "\n\n".join(blocks)


def terms_as_json(terms: Sequence[Term]) -> str:
    def entry(term: Term) -> dict[str, Any]:
        return {
            "name": term.name,
            "clashes": [a for a in ASPECTS if any(len(forms(u, a)) > 1 for u in term.clashing)],
            "types": list(grouped(term.uses, lambda use: use.type.text)),
            "spellings": list(forms(term.uses, "spelling")),
            "jobs": _jobs(term.uses),
            "pin": term.pin,
            "uses": list(map(_use_as_json, term.uses)),
        }

    return json.dumps({"terms": list(map(entry, terms))}, indent=2)


def clash_as_text(clash: NewClash) -> list[str]:
    new, existing = _sides(clash, str)
    lines = _aligned([("new:", *new), ("existing:", *existing)])
    return [
        f"The name {_name(clash.name)} gets another {clash.aspect}:",
        *map("  {}".format, lines),
    ]


def clash_as_cells(clash: NewClash) -> tuple[str, ...]:
    """Return the Markdown for a clash's name, aspect, new form and existing form."""
    sides = (f"{form} at {place}" for form, place in _sides(clash, markdown.code))
    return (markdown.code(_name(clash.name)), clash.aspect, *sides)


def clash_as_json(clash: NewClash) -> dict[str, Any]:
    return {
        "name": clash.name,
        "clash": clash.aspect,
        "new": list(map(_use_as_json, clash.new_uses)),
        # One use is enough to compare with, and all of them would be repeated for each new type.
        "existing": _use_as_json(clash.existing_uses[0]),
    }


def _sides(clash: NewClash, show: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """Yield the new and the existing type or spelling, each with where it is used.

    `show` formats the parts that come from the schemas.
    """
    both = [clash.new, clash.existing]
    shown = _shortened(both) if clash.aspect == "type" else map(_name, both)
    for form, uses in zip(shown, (clash.new_uses, clash.existing_uses), strict=True):
        job, *others = _jobs(uses)
        more = f" and {count(len(others), 'more job')}" if others else ""
        yield show(form), f"{show(uses[0].location.position)} ({show(job)}{more})"


def _use_as_json(use: Use) -> dict[str, Any]:
    return {
        "spelling": use.spelling,
        "type": use.type.text,
        "job": use.job,
        "path": format_path(use.path),
        "place": use.location.position,
    }


def _rows(uses: Iterable[Use]) -> list[_Row]:
    groups = grouped(uses, lambda use: (use.spelling, use.type.text))
    types = _shortened([text for _, text in groups])
    return [
        _Row(_name(same[0].spelling), text, same)
        for text, same in zip(types, groups.values(), strict=True)
    ]


def _agreeing_rows(term: Term) -> list[_Row]:
    clashing = {uses[0].owner for uses in term.clashing}
    return _rows(use for use in term.uses if use.owner not in clashing)


def _shortened(types: Sequence[str]) -> list[str]:
    """Shorten long types. What they all share is left out first, so that they still differ."""
    parts = {text: re.split(r"(?<=, )|(?<= \| )", text) for text in types}
    counts = Counter(part for each in parts.values() for part in set(map(_bare, each)))

    def short(text: str) -> str:
        if len(text) <= _MAX_TYPE_LENGTH:
            return text
        own = parts[text]
        rarest_first = sorted(range(len(own)), key=lambda index: counts[_bare(own[index])])
        kept = {0, len(own) - 1, *rarest_first[:4]}
        return "".join(
            part if index in kept else f"...{', ' if own[index - 1].endswith(', ') else ' | '}"
            for index, part in enumerate(own)
            if index in kept or index - 1 in kept
        )

    return list(map(short, types))


def _bare(part: str) -> str:
    return part.strip(" ,|{}()")


def _disagreement(uses: Sequence[Use]) -> str:
    numbers = {aspect: len(forms(uses, aspect)) for aspect in ASPECTS}
    text = " and ".join(count(number, aspect) for aspect, number in numbers.items() if number > 1)
    return text + " in one kind of object" * (uses[0].owner is not None)


def _summary(terms: Sequence[Term]) -> str:
    clashing = sum(bool(term.clashing) for term in terms)
    return f"{count(len(terms), 'name')}: {clashing or 'none'} with a clash."


def _pin_note(term: Term) -> str:
    return f" (pinned to {term.pin})" if term.pin else ""


def _name(spelling: str) -> str:
    return format_path([spelling])


def _jobs(uses: Iterable[Use]) -> list[str]:
    return list(dict.fromkeys(use.job for use in uses))


def _aligned(rows: Sequence[Sequence[str]], limit: int = 100) -> list[str]:
    widths = [min(max(map(len, each)), limit) for each in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
