"""Matches patterns that need backtracking, within one limit on the work for a whole input.

The validator's own limit applies to each string, does not count scanning, and treats "gave up" as
"does not match". Work is counted in steps, not seconds, so every machine gives the same result.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from jsonschema_rs import FancyRegexOptions, ValidationErrorKind, Validator, validator_for

from . import _pattern_syntax as syntax

MAX_PATTERN_STEPS = 30_000_000

_FREE_STEPS_PER_CHARACTER = 8
# The engine does not count these two kinds of work. Each figure is how many characters it gets
# through in the time of one step, so a step on a longer string is charged as several.
_COMPARED_PER_STEP = 32_768
_SCANNED_PER_STEP = 16

_REGEX_FORMAT = validator_for({"format": "regex"}, validate_formats=True)


class PatternBudget:
    """The steps that remain for one input, and the matches that were decided with them."""

    def __init__(self) -> None:
        self.remaining = MAX_PATTERN_STEPS
        # The key is the pattern (None for the `regex` format) and the text.
        self.results: dict[tuple[str | None, str], bool | None] = {}
        self.undecided: str | None = None  # This names the first check that ran out of steps.


_current_budget: ContextVar[PatternBudget | None] = ContextVar("pattern_budget", default=None)


@contextmanager
def pattern_budget() -> Iterator[PatternBudget]:
    """Share one budget among all the matching inside the block.

    The validator has no way to stop early. If `undecided` is set afterwards, whatever the
    validator answered inside the block is meaningless, and the caller must discard it.
    """
    budget = PatternBudget()
    token = _current_budget.set(budget)
    try:
        yield budget
    finally:
        _current_budget.reset(token)


def has_pattern_budget() -> bool:
    return _current_budget.get() is not None


class Pattern:
    """A regular expression in the validator's dialect."""

    def __init__(self, source: str):
        self.source = source
        elements = syntax.parse(source)
        self.is_linear = elements is not None and syntax.is_linear(elements)
        self._counted = source
        self._characters_per_step: int | None = _SCANNED_PER_STEP
        self._necessary: list[Validator] = []
        self._validators: dict[int, Validator] = {}
        self._plain = _compile(source)
        if self.is_linear:
            return
        try:
            _compile(source, backtrack_limit=1)
        except ValueError:  # Only the linear engine can compile it, so that is what runs it.
            self.is_linear = True
            return
        if elements is not None and (dialect := _dialect_of(source)) is not None:
            self._derive(elements, dialect)

    def _derive(self, elements: tuple[syntax.Element, ...], dialect: list[bool]) -> None:
        """Prepare the linear patterns that rule out a match, and the one that counts its steps."""
        self._necessary = [
            _compile(each)
            for each in syntax.necessary_patterns(elements)
            if _dialect_of(each) == dialect
        ]
        counted = syntax.with_counted_loops(elements)
        if _dialect_of(counted) == dialect:
            self._counted = counted
            if not syntax.has_unbounded_lookbehind(elements):
                compares = syntax.has_backreference(elements)
                self._characters_per_step = _COMPARED_PER_STEP if compares else None

    def matches(self, text: str) -> bool:
        """Return whether the pattern matches anywhere in the text.

        Outside `pattern_budget`, as for stored inputs, each string has a budget of its own, and
        the validator's answer stands if that runs out.
        """
        if self.is_linear:
            return self._plain.is_valid(text)
        for necessary in self._necessary:
            if not necessary.is_valid(text):
                return False
        budget = _current_budget.get()
        found = self.search(text, budget or PatternBudget())
        return self._plain.is_valid(text) if found is None and budget is None else bool(found)

    def search(self, text: str, budget: PatternBudget) -> bool | None:
        """Return whether the pattern matches, or None if the budget runs out first."""
        key = self.source, text
        if key not in budget.results:
            budget.results[key] = None if budget.undecided else self._search(text, budget)
        if budget.results[key] is None:
            budget.undecided = budget.undecided or f'the pattern "{self.source}"'
        return budget.results[key]

    def _search(self, text: str, budget: PatternBudget) -> bool | None:
        """Try a limit in proportion to the text for free, then pay for ever larger ones."""
        step_cost = 1 + len(text) // self._characters_per_step if self._characters_per_step else 1
        limit = 1 << (_FREE_STEPS_PER_CHARACTER * (len(text) + 8) // step_cost).bit_length()
        while True:
            if limit not in self._validators:
                self._validators[limit] = _compile(self._counted, limit)
            error = next(self._validators[limit].iter_errors(text), None)
            if error is None or isinstance(error.kind, ValidationErrorKind.Pattern):
                return error is None
            limit *= 2
            if limit * step_cost > budget.remaining:
                return None
            budget.remaining -= limit * step_cost


@lru_cache(maxsize=4096)
def compiled(source: str) -> Pattern:
    """Return the `Pattern` for a regular expression. Raises ValueError if it is malformed."""
    return Pattern(source)


def _compile(source: str, backtrack_limit: int | None = None) -> Validator:
    return validator_for({"pattern": source}, pattern_options=FancyRegexOptions(backtrack_limit))


def _dialect_of(source: str) -> list[bool] | None:
    """Return a fingerprint of how the validator reads a pattern, or None if it cannot compile it.

    A pattern that is not strict ECMA-262 gets other meanings for classes such as `\\w`, so a
    derived pattern can stand in for the original only if both are read in the same way.
    """
    try:
        probe = _compile(rf"(?:{source})[^\s\S]|^(?:1\w|2.|3\s)$", backtrack_limit=10_000)
    except ValueError:
        return None
    return [probe.is_valid(text) for text in ("1\u00e9", "2\r", "3\ufeff")]


def is_regex(text: str) -> bool:
    """Return whether the text has the format `regex`, charging the current budget if there is one.

    The validator compares each named group with every earlier one.
    """
    budget, steps = _current_budget.get(), text.count("(?<") ** 2 // _SCANNED_PER_STEP
    if budget is None or steps <= _FREE_STEPS_PER_CHARACTER * len(text):
        return _REGEX_FORMAT.is_valid(text)
    key = None, text
    if key not in budget.results:
        is_affordable = steps <= budget.remaining
        budget.results[key] = _REGEX_FORMAT.is_valid(text) if is_affordable else None
        budget.remaining -= steps if is_affordable else 0
    if budget.results[key] is None:
        budget.undecided = budget.undecided or 'the format "regex"'
    return bool(budget.results[key])


def keys_are_affordable(patterns: list[Pattern], data: Any) -> bool:
    """Charge the current budget for matching every key in the data, and return whether it sufficed.

    The validator has to match `patternProperties` itself, because `additionalProperties` and
    `unevaluatedProperties` depend on the result. This proves first that it will finish.
    """
    budget = _current_budget.get()
    if budget is None or not patterns:
        return True
    waiting = [data]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            keys = (key for key in value if isinstance(key, str))
            if any(pattern.search(key, budget) is None for key in keys for pattern in patterns):
                return False
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
    return True
