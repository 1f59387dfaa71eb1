"""Groups a project's fields into terms, and finds the terms with several types or spellings."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, TypeVar

from jobshape_gen.description import JobDescription
from jobshape_gen.terms.spellings import term_key
from jobshape_gen.terms.uses import Use, uses_in

K = TypeVar("K", bound=Hashable)
Aspect: TypeAlias = Literal["type", "spelling"]
ASPECTS: tuple[Aspect, ...] = ("type", "spelling")


@dataclass(frozen=True)
class Term:
    """A field name in all its spellings.

    Attributes:
        name: The pinned spelling, or else the most common one.
        pin: The address of the definition that the settings pin it to, if they do.
    """

    name: str
    uses: Sequence[Use]
    pin: str | None

    @cached_property
    def clashing(self) -> list[list[Use]]:
        """The groups of uses that should agree in type and spelling, and do not."""
        groups = grouped(self.uses, lambda use: use.owner).values()
        return [uses for uses in groups if any(len(forms(uses, each)) > 1 for each in ASPECTS)]


@dataclass(frozen=True)
class NewClash:
    """A type or spelling that a change gives to a name which has another."""

    name: str
    aspect: Aspect
    new: str
    new_uses: Sequence[Use]
    existing: str
    existing_uses: Sequence[Use]


def terms_of(jobs: Iterable[JobDescription], pins: Mapping[str, str]) -> list[Term]:
    """List the terms of some jobs by name, with those that clash first.

    Args:
        jobs: The jobs, of which only the current versions count.
        pins: The `vocabulary` setting.
    """
    pinned = {term_key(name): name for name in pins}
    every = (use for job in jobs for use in uses_in(job, pinned))
    terms = []
    for key, uses in grouped(every, lambda use: term_key(use.spelling)).items():
        name = pinned.get(key, next(iter(forms(uses, "spelling"))))
        terms.append(Term(name, uses, pins.get(name)))
    return sorted(terms, key=lambda term: (not term.clashing, term_key(term.name)))


def new_clashes(
    before: Iterable[JobDescription], after: Iterable[JobDescription], pins: Mapping[str, str]
) -> Iterator[NewClash]:
    """Yield the clashes among the jobs `after` a change that were not there `before` it."""
    clashing = [term for term in terms_of(after, pins) if term.clashing]
    earlier = (use for term in terms_of(before if clashing else (), pins) for use in term.uses)
    accepted = grouped(earlier, lambda use: (term_key(use.spelling), use.owner))
    for term in clashing:
        for uses in term.clashing:
            old = accepted.get((term_key(term.name), uses[0].owner), [])
            for aspect in ASPECTS:
                now = forms(uses, aspect)
                known = _accepted_forms(forms(old, aspect), now, aspect) or list(now)[:1]
                existing = known[0]
                for form in sorted(now.keys() - known):
                    yield NewClash(term.name, aspect, form, now[form], existing, now[existing])


def _accepted_forms(
    old: Mapping[str, Sequence[Use]], now: Mapping[str, Sequence[Use]], aspect: Aspect
) -> list[str]:
    """List the types or spellings in `now` that were accepted, the most common first.

    A type that was only edited, as by adding a value to an enum, stays accepted.
    """
    gone = [form for form in old if form not in now and aspect == "type"]
    successors = {(use.job, use.type.kinds): form for form in gone for use in old[form]}
    accepted, replaced = [], set()
    for form, uses in now.items():
        was = (successors.get((use.job, use.type.kinds)) for use in uses)
        previous = form if form in old else next(filter(None, was), None)
        if previous is not None and previous not in replaced:
            accepted.append(form)
            replaced.add(previous)
    return accepted


def forms(uses: Sequence[Use], aspect: Aspect) -> dict[str, list[Use]]:
    """Group uses by their type or their spelling, the most common first.

    A constant is one value of another use's type, so it counts only if no other has its kind.
    """
    if aspect == "spelling":
        return grouped(uses, lambda use: use.spelling)
    kinds = {kind for use in uses if not use.type.is_constant for kind in use.type.kinds}
    kinds |= {"integer"} if "number" in kinds else set()
    counted = (use for use in uses if not (use.type.is_constant and use.type.kinds <= kinds))
    return grouped(counted, lambda use: use.type.text)


def grouped(uses: Iterable[Use], key: Callable[[Use], K]) -> dict[K, list[Use]]:
    """Group uses by a key, the largest group first."""
    groups: dict[K, list[Use]] = {}
    for use in uses:
        groups.setdefault(key(use), []).append(use)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))
