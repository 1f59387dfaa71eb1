"""Finds a value that satisfies some formulas, or proves that there is none.

One kind of value at a time, it builds the least value that meets what is certain. If that value
fails a choice, it tries each option of the choice in turn.

Each property and item is a goal of its own. A goal counts as impossible until an attempt says
otherwise, and then those that relied on it are attempted again. Values are finite, so goals that
still only wait on one another at the end are impossible indeed: that settles recursive schemas.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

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

_MOST_STEPS = 2_000_000
_FEW_STEPS = 50_000
_MOST_OPEN = 5  # A deeper goal waits its turn, so that a shallow value is found first.
_MOST_DECISIONS = 150  # Open at once. Each takes frames of Python's stack.

Choices = dict[Formula, list[Formula]]  # The options of each that are still open.


@dataclass(eq=False)
class _Goal:
    wanted: list[Formula]
    outcome: Outcome = IMPOSSIBLE  # Until shown otherwise, and no proof while any goal is waiting.
    readers: dict[_Goal, None] = field(default_factory=dict)


class Search:
    def __init__(self, formulas: Formulas, examples: Sequence[str] = ()):
        self._formulas, self._examples = formulas, examples
        self._limit = formulas.steps + _MOST_STEPS
        self._goals: dict[frozenset[Formula], _Goal] = {}
        self._scalars: dict[tuple[str, frozenset[Formula]], Outcome] = {}
        self._waiting: OrderedDict[_Goal, None] = OrderedDict()
        self._open: list[_Goal] = []
        self._decisions = 0
        self._dead_ends: Counter[Formula] = Counter()
        self._has_overflowed = False

    def find(self, wanted: list[Formula]) -> Outcome:
        if _is_absurd(wanted):
            return IMPOSSIBLE
        if self._has_overflowed:
            return TOO_LONG
        try:
            goal = self._goal(wanted)
            while self._waiting and not isinstance(goal.outcome, Found):
                self._attempt(next(iter(self._waiting)))
        except RecursionError:
            self._has_overflowed = True  # Goals were left half done, and look impossible.
            return TOO_LONG
        return goal.outcome

    def _find_within(self, wanted: Iterable[Formula]) -> Outcome:
        """For a name, property or item of the value that is being built."""
        self._formulas.steps += 1
        listed = list(wanted)
        if _is_absurd(listed):
            return IMPOSSIBLE
        goal = self._goal(listed)
        goal.readers[self._open[-1]] = None
        return goal.outcome

    def _goal(self, wanted: list[Formula]) -> _Goal:
        key = frozenset(wanted) - {TRUE}
        if key not in self._goals:
            goal = self._goals[key] = _Goal(wanted)
            self._waiting[goal] = None
            if len(self._open) < _MOST_OPEN:
                self._attempt(goal)
        return self._goals[key]

    def _attempt(self, goal: _Goal) -> None:
        del self._waiting[goal]
        if isinstance(goal.outcome, Found):
            return
        limit, left = self._limit, self._limit - self._formulas.steps
        if left > _FEW_STEPS:  # One hard property must not hide a plain break in the next.
            self._limit -= left // 4
        self._open.append(goal)
        outcome = first_found(self._of_kind(kind, goal.wanted) for kind in KINDS)
        self._open.pop()
        self._limit = limit
        if outcome is not IMPOSSIBLE and type(outcome) is not type(goal.outcome):
            goal.outcome = outcome
            for reader in goal.readers:
                self._waiting[reader] = None
                self._waiting.move_to_end(reader, last=not isinstance(outcome, Found))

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
        formulas.steps += 1 + len(facts) // 3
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
        outcome = first_found(self._decide(kind, facts, choices, [each]) for each in options)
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
            outcome = build(self._formulas, facts, self._find_within)
            return TOO_LARGE if isinstance(outcome, Found) and outcome.size > LARGEST else outcome
        key = kind, frozenset(facts)
        if key not in self._scalars:
            self._scalars[key] = find_scalar(self._formulas, facts, kind, self._examples)
        return self._scalars[key]


def _is_absurd(wanted: list[Formula]) -> bool:
    present = {TRUE, *wanted}
    return any(-each in present for each in wanted)
