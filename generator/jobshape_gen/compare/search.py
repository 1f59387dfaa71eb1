"""Finds a value that satisfies some formulas, or proves that there is none.

One kind of value at a time, it builds the least value that meets what is certain. If that value
fails a choice, it tries each option of the choice in turn.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from jobshape_gen.compare.arrays import find_array
from jobshape_gen.compare.formulas import FALSE, KINDS, TRUE, All, Circular, Formula, Formulas
from jobshape_gen.compare.meanings import TooInvolved
from jobshape_gen.compare.objects import find_object
from jobshape_gen.compare.outcomes import (
    IMPOSSIBLE,
    LARGEST,
    TOO_LARGE,
    TOO_LONG,
    Found,
    Outcome,
    Undecided,
    first_found,
)
from jobshape_gen.compare.scalars import find_scalar

_MOST_STEPS = 3_000_000
_FEW_STEPS = 50_000
_MOST_LEVELS = 64
_MOST_DECISIONS = 150  # Open at once. Each takes frames of Python's stack.

Goal = frozenset[Formula]
Choices = dict[Formula, list[Formula]]  # The options of each that are still open.


class Search:
    def __init__(self, formulas: Formulas, examples: Sequence[str] = ()):
        self._formulas, self._examples = formulas, examples
        self._limit = formulas.steps + _MOST_STEPS
        self._known: dict[Goal, Outcome] = {}
        self._scalars: dict[tuple[str, Goal], Outcome] = {}
        self._open: dict[Goal, bool] = {}  # Whether each has been assumed to be impossible.
        self._decisions = 0
        self._dead_ends: Counter[Formula] = Counter()

    def find(self, formulas: Iterable[Formula]) -> Outcome:
        wanted = [each for each in formulas if each != TRUE]
        goal = frozenset(wanted)
        self._formulas.steps += 1
        if FALSE in goal or any(-each in goal for each in goal):
            return IMPOSSIBLE
        if goal in self._known:
            return self._known[goal]
        if goal in self._open:
            # The smallest value that meets a goal holds no other that does.
            self._open[goal] = True
            return IMPOSSIBLE
        limit, left = self._limit, self._limit - self._formulas.steps
        if left <= 0 or len(self._open) > _MOST_LEVELS:
            return TOO_LONG

        known_before = len(self._known)
        self._open[goal] = False
        if left > _FEW_STEPS:  # One hard property must not hide a plain break in the next.
            self._limit -= left // 4
        try:
            outcome = first_found(self._of_kind(kind, wanted) for kind in KINDS)
        except RecursionError:
            outcome = TOO_LONG
        self._limit = limit
        if self._open.pop(goal) and outcome is not IMPOSSIBLE:
            since = [self._known.popitem() for _ in range(len(self._known) - known_before)]
            self._known.update(each for each in since if isinstance(each[1], Found))
        self._known[goal] = outcome
        return outcome

    def _of_kind(self, kind: str, wanted: list[Formula]) -> Outcome:
        try:
            narrowed = [self._formulas.narrow(each, kind) for each in wanted]
        except Circular:
            return Undecided("it refers to itself with no property or item in between")
        except TooInvolved:
            return Undecided("what counts as unevaluated depends on too many branches")
        return IMPOSSIBLE if FALSE in narrowed else self._decide(kind, {}, {}, narrowed)

    def _decide(
        self, kind: str, facts: dict[Formula, None], choices: Choices, added: list[Formula]
    ) -> Outcome:
        formulas = self._formulas
        if formulas.steps > self._limit or self._decisions > _MOST_DECISIONS:
            return TOO_LONG
        facts, choices = dict(facts), dict(choices)
        if not self._infer(facts, choices, added):
            return IMPOSSIBLE
        formulas.steps += len(facts)
        outcome = self._build(kind, [each for each in facts if not isinstance(formulas[each], All)])
        unmet = list(choices)
        if isinstance(outcome, Found):
            known: dict[Formula, bool] = {}
            unmet = [each for each in unmet if not formulas.holds(each, outcome.value, known)]
        if outcome is IMPOSSIBLE or not unmet:
            return outcome

        # A choice that led nowhere before goes first, or it would fail under each of the others.
        choice = max(reversed(unmet), key=self._dead_ends.__getitem__)
        options = choices.pop(choice)
        self._decisions += 1
        try:
            outcome = first_found(self._decide(kind, facts, choices, [each]) for each in options)
        finally:
            self._decisions -= 1
        self._dead_ends[choice] += outcome is IMPOSSIBLE
        return outcome

    def _infer(self, facts: dict[Formula, None], choices: Choices, added: list[Formula]) -> bool:
        """Adds all that follows without a decision. False at a contradiction."""
        while added:
            waiting, added = added[::-1], []
            while waiting:
                self._formulas.steps += 1
                fact = waiting.pop()
                if -fact in facts:
                    return False
                if fact not in facts:
                    facts[fact] = None
                    form = self._formulas[fact]
                    if isinstance(form, All) and fact > 0:
                        waiting += reversed(form.parts)
                    elif isinstance(form, All):
                        choices[fact] = [-part for part in form.parts]
            for choice, options in list(choices.items()):
                self._formulas.steps += 1 + len(options) // 8
                left = [each for each in options if -each not in facts]
                if not left:
                    return False
                if len(left) > 1 and facts.keys().isdisjoint(left):
                    choices[choice] = left
                else:
                    del choices[choice]
                    added += left if len(left) == 1 else ()
        return True

    def _build(self, kind: str, facts: list[Formula]) -> Outcome:
        if kind in ("object", "array"):
            build = find_object if kind == "object" else find_array
            outcome = build(self._formulas, facts, self.find)
            return TOO_LARGE if isinstance(outcome, Found) and outcome.size > LARGEST else outcome
        key = kind, frozenset(facts)
        if key not in self._scalars:
            self._scalars[key] = find_scalar(self._formulas, facts, kind, self._examples)
        return self._scalars[key]
