"""Finds a value that satisfies some formulas, or proves that there is none.

The search tries one kind of value at a time. It builds the smallest value that satisfies the facts,
which are the formulas known to be true. If that value fails a choice (an "or" of formulas), the
search tries each option of the choice in turn.

Each property and item is a separate goal. A goal counts as impossible until an attempt shows
otherwise, and then the goals that depend on it are attempted again. JSON values are finite, so
goals that in the end only depend on one another really are impossible. This decides recursive
schemas.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from jobshape_gen.compare.solver.arrays import find_array
from jobshape_gen.compare.solver.formulas import (
    FALSE,
    KINDS,
    TRUE,
    All,
    Circular,
    Formula,
    Formulas,
)
from jobshape_gen.compare.solver.objects import find_object
from jobshape_gen.compare.solver.outcomes import (
    IMPOSSIBLE,
    MAX_VALUE_BYTES,
    OUT_OF_STEPS,
    TOO_LARGE,
    Found,
    Outcome,
    Undecided,
    first_found,
)
from jobshape_gen.compare.solver.scalars import find_scalar
from jobshape_gen.compare.solver.translation import TooManyBranches

_MAX_STEPS = 2_000_000
_FEW_STEPS = 50_000
_MAX_OPEN = 5  # A goal nested deeper than this is queued, so that shallow values are found first.
_MAX_DECISIONS = 150  # Each nested decision uses frames of Python's stack.

# Maps each undecided choice to the options that are still possible.
Choices = dict[Formula, list[Formula]]


@dataclass(eq=False)
class _Goal:
    """A value to search for, with the goals to attempt again if its outcome changes."""

    wanted: list[Formula]
    # IMPOSSIBLE is provisional, and proves nothing while any goal is still queued.
    outcome: Outcome = IMPOSSIBLE
    dependents: dict[_Goal, None] = field(default_factory=dict)


class Search:
    """A search with one budget of steps, which its calls to `find` share along with results."""

    def __init__(self, formulas: Formulas, examples: Sequence[str] = ()):
        self._formulas, self._examples = formulas, examples
        self._limit = formulas.steps + _MAX_STEPS
        self._goals: dict[frozenset[Formula], _Goal] = {}
        self._scalars: dict[tuple[str, frozenset[Formula]], Outcome] = {}
        self._waiting: OrderedDict[_Goal, None] = OrderedDict()
        self._open: list[_Goal] = []
        self._decisions = 0
        self._dead_ends: Counter[Formula] = Counter()
        self._has_overflowed = False

    def find(self, wanted: list[Formula]) -> Outcome:
        """Search for a value that satisfies all the wanted formulas."""
        if _is_contradictory(wanted):
            return IMPOSSIBLE
        if self._has_overflowed:
            return OUT_OF_STEPS
        try:
            goal = self._goal(wanted)
            while self._waiting and not isinstance(goal.outcome, Found):
                self._attempt(next(iter(self._waiting)))
        except RecursionError:
            # Unfinished goals would look impossible, so no later result can be trusted.
            self._has_overflowed = True
            return OUT_OF_STEPS
        return goal.outcome

    def _find_within(self, wanted: Iterable[Formula]) -> Outcome:
        """Search for a name, property value or item of the value that is being built."""
        self._formulas.steps += 1
        listed = list(wanted)
        if _is_contradictory(listed):
            return IMPOSSIBLE
        goal = self._goal(listed)
        goal.dependents[self._open[-1]] = None
        return goal.outcome

    def _goal(self, wanted: list[Formula]) -> _Goal:
        key = frozenset(wanted) - {TRUE}
        if key not in self._goals:
            goal = self._goals[key] = _Goal(wanted)
            self._waiting[goal] = None
            if len(self._open) < _MAX_OPEN:
                self._attempt(goal)
        return self._goals[key]

    def _attempt(self, goal: _Goal) -> None:
        del self._waiting[goal]
        if isinstance(goal.outcome, Found):
            return
        limit, left = self._limit, self._limit - self._formulas.steps
        # Hold back some steps, so that one hard property cannot hide an obvious break in the next.
        if left > _FEW_STEPS:
            self._limit -= left // 4
        self._open.append(goal)
        outcome = first_found(self._of_kind(kind, goal.wanted) for kind in KINDS)
        self._open.pop()
        self._limit = limit
        if outcome is not IMPOSSIBLE and type(outcome) is not type(goal.outcome):
            goal.outcome = outcome
            for dependent in goal.dependents:
                self._waiting[dependent] = None
                self._waiting.move_to_end(dependent, last=not isinstance(outcome, Found))

    def _of_kind(self, kind: str, wanted: list[Formula]) -> Outcome:
        try:
            narrowed = [self._formulas.narrow(each, kind) for each in wanted]
        except Circular:
            return Undecided("it refers to itself with no property or item in between")
        except TooManyBranches:
            return Undecided("what counts as unevaluated depends on too many branches")
        if FALSE in narrowed:
            return IMPOSSIBLE
        return self._decide(kind, {}, {}, narrowed, narrowed[-1] if narrowed else TRUE)

    def _decide(
        self,
        kind: str,
        facts: dict[Formula, None],
        choices: Choices,
        added: list[Formula],
        focus: Formula,
    ) -> Outcome:
        """Add formulas to the facts and search for a value of one kind, branching on choices.

        `focus` is the goal's last formula. In a comparison, that is "fails the new schema".
        """
        formulas = self._formulas
        if formulas.steps > self._limit or self._decisions > _MAX_DECISIONS:
            return OUT_OF_STEPS
        facts, choices = dict(facts), dict(choices)
        if not self._infer(facts, choices, added):
            return IMPOSSIBLE
        formulas.steps += 1 + len(facts) // 3
        outcome = self._build(kind, [each for each in facts if not isinstance(formulas[each], All)])
        unmet = list(choices)
        if isinstance(outcome, Found):
            known: dict[Formula, bool] = {}
            # Only the options that are still possible count. A value that fails a rule of both
            # schemas would otherwise seem to meet "fails the new schema", and the search would try
            # every combination of the shared choices before it looked at what changed.
            unmet = [
                choice
                for choice, options in choices.items()
                if not any(formulas.holds(each, outcome.value, known) for each in options)
            ]
        if outcome is IMPOSSIBLE or not unmet:
            return outcome

        # Splitting `focus` first gives each changed rule a small search of its own.
        choice = focus if focus in choices else self._next_choice(unmet, facts, focus)
        options = choices.pop(choice)
        self._decisions += 1
        outcome = first_found(self._decide(kind, facts, choices, [each], focus) for each in options)
        self._decisions -= 1
        self._dead_ends[choice] += outcome is IMPOSSIBLE
        return outcome

    def _next_choice(
        self, unmet: list[Formula], facts: dict[Formula, None], focus: Formula
    ) -> Formula:
        """Pick the choice that is likeliest to fail, or it would fail under every other's options.

        Choices that follow from `focus`, or that concern the same properties as the facts that do,
        come first. Among those, the one that has failed most often is picked.
        """
        formulas = self._formulas
        later = set(dropwhile(lambda fact: fact != focus, facts))
        names = {name for each in later - {focus} for name in formulas.property_names(each)}

        def rank(choice: Formula) -> tuple[bool, int]:
            is_near = choice in later or not names.isdisjoint(formulas.property_names(choice))
            return is_near, self._dead_ends[choice]

        return max(reversed(unmet), key=rank)

    def _infer(self, facts: dict[Formula, None], choices: Choices, added: list[Formula]) -> bool:
        """Add formulas and all that they imply to the facts. Return False on a contradiction."""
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
            return (
                TOO_LARGE
                if isinstance(outcome, Found) and outcome.size > MAX_VALUE_BYTES
                else outcome
            )
        key = kind, frozenset(facts)
        if key not in self._scalars:
            self._scalars[key] = find_scalar(self._formulas, facts, kind, self._examples)
        return self._scalars[key]


def _is_contradictory(wanted: list[Formula]) -> bool:
    present = {TRUE, *wanted}
    return any(-each in present for each in wanted)
