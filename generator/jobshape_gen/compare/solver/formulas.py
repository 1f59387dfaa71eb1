"""Logical formulas about a JSON value, in the few forms that every keyword reduces to.

A formula is an integer, and its negation is the negative of that integer. Equal formulas get the
same integer, so the parts that two schemas share cancel out without being analysed.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from jobshape.codegen import validator_for

from jobshape_gen.describe.nodes import Node, kind_of

Formula: TypeAlias = int

TRUE: Formula = 1
FALSE: Formula = -1

# The kinds of value in the order that the search tries them, simplest first. A "whole" is an
# integer written like 1.0, which draft 4 does not count as an integer.
KINDS = ("string", "integer", "fraction", "boolean", "null", "array", "object", "whole")
NUMBERS = ("integer", "fraction", "whole")
UNBOUNDED = 2**64  # This index is past the end of any array.


class Circular(Exception):
    """A subschema applies itself to the same value, which has no defined meaning."""


@dataclass(frozen=True)
class All:
    """The value satisfies every one of `parts`."""

    parts: tuple[Formula, ...]


@dataclass(frozen=True)
class Satisfies:
    """The value is valid under a subschema, which is translated only when needed."""

    node: Node


@dataclass(frozen=True)
class OfKind:
    """The value is of one of the allowed kinds."""

    allowed: frozenset[str]


# Each form below is true for every value that is not of one of its `kinds`.


@dataclass(frozen=True)
class Among:
    """The string is one of `texts`."""

    texts: frozenset[str]
    kinds = ("string",)


@dataclass(frozen=True)
class Check:
    """The scalar satisfies one keyword, as decided by the validator."""

    keyword: str
    text: str  # The keyword's value is held as JSON text, because in Python True == 1.
    kinds: tuple[str, ...]

    @cached_property
    def value(self) -> Any:
        return json.loads(self.text)

    @cached_property
    def accepts(self) -> Callable[[Any], bool]:
        # The values are all of one kind, so a set gives the validator's result without scanning the
        # list.
        if self.keyword == "enum":
            return frozenset(self.value).__contains__
        return validator_for({self.keyword: self.value}).is_valid


@dataclass(frozen=True)
class Members:
    """Each property whose name satisfies `names` has a value that satisfies `value`."""

    names: Formula
    value: Formula
    only: str | None = None  # The property's name, if `names` matches exactly one.
    kinds = ("object",)


@dataclass(frozen=True)
class MemberCount:
    """The object has at least `minimum` properties."""

    minimum: int
    kinds = ("object",)


@dataclass(frozen=True)
class Items:
    """Each item from index `start` up to but not including `stop` satisfies `value`."""

    start: int
    stop: int
    value: Formula
    kinds = ("array",)


@dataclass(frozen=True)
class ItemCount:
    """At least `minimum` items satisfy `value`."""

    minimum: int
    value: Formula
    kinds = ("array",)


@dataclass(frozen=True)
class Distinct:
    """No two items of the array are equal."""

    kinds = ("array",)


Form: TypeAlias = (
    All | Satisfies | OfKind | Among | Check | Members | MemberCount | Items | ItemCount | Distinct
)

_is_distinct = validator_for({"uniqueItems": True}).is_valid


def exact_kind(value: Any) -> str:
    """Return which of KINDS a value is, telling 1.0 from 1."""
    kind = kind_of(value)
    return "whole" if kind == "integer" and isinstance(value, float) else kind


class Formulas:
    """Builds, numbers and evaluates formulas. `translate` gives the formula of a subschema."""

    def __init__(self, translate: Callable[[Node], Formula]):
        self._translate = translate
        self._forms: list[Form] = [All(()), All(())]
        self._numbers: dict[Form, Formula] = {All(()): TRUE}
        self._narrowed: dict[tuple[Formula, str], Formula | None] = {}
        self._property_names: dict[Formula, frozenset[str]] = {}
        # This counts the work done so far. Searches are limited by steps and not by time, so that
        # every machine reaches the same verdict.
        self.steps = 0

    def __getitem__(self, formula: Formula) -> Form:
        return self._forms[abs(formula)]

    def add(self, form: Form) -> Formula:
        """Return the formula for a form, reusing the number of an equal form."""
        match form:
            case Members() | Items() if form.value == TRUE:
                return TRUE
            case Among() if not form.texts:
                return -self.of_kind("string")
            case MemberCount() | ItemCount() if form.minimum <= 0:
                return TRUE
        if form not in self._numbers:
            self._numbers[form] = len(self._forms)
            self._forms.append(form)
        return self._numbers[form]

    def all(self, parts: Iterable[Formula]) -> Formula:
        unique = dict.fromkeys(part for part in parts if part != TRUE)
        if FALSE in unique or any(-part in unique for part in unique):
            return FALSE
        return next(iter(unique)) if len(unique) == 1 else self.add(All(tuple(unique)))

    def any(self, options: Iterable[Formula]) -> Formula:
        return -self.all(-option for option in options)

    def of_kind(self, *kinds: str) -> Formula:
        return self.add(OfKind(frozenset(kinds)))

    def among(self, texts: Iterable[str]) -> Formula:
        return self.add(Among(frozenset(texts)))

    def check(self, keyword: str, value: Any, *kinds: str) -> Formula:
        return self.add(Check(keyword, json.dumps(value, sort_keys=True), kinds))

    def member(self, name: str, value: Formula) -> Formula:
        """Return the formula "if the property `name` is present, it satisfies `value`"."""
        return self.add(Members(self.among([name]), value, name))

    def equal_to(self, values: Iterable[Any]) -> Formula:
        """Return the formula "the value equals one of `values`", with the equality of `enum`."""
        by_kind: dict[str, list[Any]] = {}
        for value in values:
            kind = exact_kind(value)
            by_kind.setdefault("integer" if kind in NUMBERS else kind, []).append(value)
        options = []
        for kind, listed in by_kind.items():
            kinds = NUMBERS if kind == "integer" else (kind,)
            if kind == "string":
                equal = self.among(listed)
            elif kind in ("array", "object"):
                equal = self.any(map(self._shaped_like, listed))
            else:
                equal = self.check("enum", listed, *kinds)
            options.append(self.all([self.of_kind(*kinds), equal]))
        return self.any(options)

    def _shaped_like(self, value: list[Any] | dict[str, Any]) -> Formula:
        """Return the formula that an array or object equals `value`, item by item."""
        if isinstance(value, dict):
            parts = [-self.member(name, -self.equal_to([each])) for name, each in value.items()]
            return self.all([*parts, self.add(Members(-self.among(value), FALSE))])
        parts = [-self.add(Items(i, i + 1, -self.equal_to([v]))) for i, v in enumerate(value)]
        return self.all([*parts, self.add(Items(len(value), UNBOUNDED, FALSE))])

    def narrow(self, formula: Formula, kind: str) -> Formula:
        """Simplify a formula for a value of one kind, removing top-level Satisfies and OfKind.

        Raises:
            Circular: A subschema applies itself to the same value.
        """
        if formula < 0:
            return -self.narrow(-formula, kind)
        key = formula, kind
        if key not in self._narrowed:
            self._narrowed[key] = None
            match form := self[formula]:
                case All(parts):
                    self._narrowed[key] = self.all(self.narrow(part, kind) for part in parts)
                case Satisfies(node):
                    self._narrowed[key] = self.narrow(self._translate(node), kind)
                case OfKind(allowed):
                    self._narrowed[key] = TRUE if kind in allowed else FALSE
                case _:
                    self._narrowed[key] = formula if kind in form.kinds else TRUE
        narrowed = self._narrowed[key]
        if narrowed is None:
            raise Circular
        return narrowed

    def property_names(self, formula: Formula) -> frozenset[str]:
        """Return the names of the object's own properties that a narrowed formula mentions."""
        if abs(formula) not in self._property_names:
            names: frozenset[str] = frozenset()
            match self[formula]:
                case All(parts):
                    names = names.union(*map(self.property_names, parts))
                case Members(only=str(name)):
                    names = frozenset([name])
            self._property_names[abs(formula)] = names
        return self._property_names[abs(formula)]

    def holds(self, formula: Formula, value: Any, known: dict[Formula, bool] | None = None) -> bool:
        """Return whether a value satisfies a formula. `known` caches results for this value."""
        known = {} if known is None else known
        if abs(formula) not in known:
            self.steps += 1
            known[abs(formula)] = self._holds(self[formula], value, known)
        return known[abs(formula)] == (formula > 0)

    def _holds(self, form: Form, value: Any, known: dict[Formula, bool]) -> bool:
        match form:
            case All(parts):
                return all(self.holds(part, value, known) for part in parts)
            case Satisfies(node):
                return node.accepts(value)
            case OfKind(allowed):
                return exact_kind(value) in allowed
            case _ if exact_kind(value) not in form.kinds:
                return True
            case Among(texts):
                return value in texts
            case Check():
                return form.accepts(value)
            case Members(names, inner, only):
                if only is not None:
                    return only not in value or self.holds(inner, value[only])
                return all(self.holds(inner, value[n]) for n in value if self.holds(names, n))
            case MemberCount(minimum):
                return len(value) >= minimum
            case Items(start, stop, inner):
                return all(self.holds(inner, each) for each in _unrepeated(value[start:stop]))
            case ItemCount(minimum, inner):
                return sum(self.holds(inner, each) for each in value) >= minimum
            case _:
                return _is_distinct(value)


def _unrepeated(items: list[Any]) -> Iterable[Any]:
    """Return the items without repeats, so that a long array's filler is checked only once."""
    return {id(each): each for each in items}.values()
