"""Builds the least array that meets some facts, or proves that none does."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, pairwise

from jobshape_gen.compare.formulas import (
    ENDLESS,
    FALSE,
    TRUE,
    Distinct,
    Formula,
    Formulas,
    ItemCount,
    Items,
)
from jobshape_gen.compare.outcomes import (
    IMPOSSIBLE,
    LARGEST,
    TOO_LARGE,
    Find,
    Found,
    Outcome,
    Undecided,
    first_found,
)
from jobshape_gen.compare.paths import Each

_CROWDED = Undecided("no array was found with all the items that the rules call for")
_MOST_COUNTED = 200


def find_array(formulas: Formulas, facts: list[Formula], find: Find) -> Outcome:
    array = _Array(formulas, facts, find)
    if array.is_impossible():
        return IMPOSSIBLE
    outcome = array.build()
    if isinstance(outcome, Found):
        formulas.steps += outcome.size // 16
        counts = (each for each in facts if not isinstance(formulas[each], Items))
        return outcome if all(formulas.holds(each, outcome.value) for each in counts) else _CROWDED
    return outcome


class _Array:
    def __init__(self, formulas: Formulas, facts: list[Formula], find: Find):
        self._formulas, self._find = formulas, find
        self._least, self._most = 0, ENDLESS
        self._rules: list[Items] = []
        self._wanted: list[Items] = []  # Some item is like each.
        self._enough: list[ItemCount] = []
        self._too_many: list[ItemCount] = []
        self._distinct: bool | None = None
        self._picked: dict[int, list[Formula]] = {}
        for fact in facts:
            form = formulas[fact]
            if isinstance(form, Distinct):
                self._distinct = fact > 0
                self._least = max(self._least, 0 if fact > 0 else 2)
            elif isinstance(form, ItemCount):
                (self._enough if fact > 0 else self._too_many).append(form)
                self._least = max(self._least, form.least if fact > 0 else 0)
            elif isinstance(form, Items) and fact < 0:
                self._least = max(self._least, form.start + 1)
                if form.value != FALSE:
                    among = self._rules if form.stop == form.start + 1 else self._wanted
                    among.append(Items(form.start, form.stop, -form.value))
            elif isinstance(form, Items) and form.value == FALSE:
                self._most = min(self._most, form.start)
            elif isinstance(form, Items):
                self._rules.append(form)
        edges = {edge for each in self._rules + self._wanted for edge in (each.start, each.stop)}
        edges = {0, self._most, *(edge for edge in edges if edge < self._most)}
        self._spans = list(pairwise(sorted(edges)))  # The same rules hold all through each.

    def _at(self, index: int, *also: Formula) -> Outcome:
        self._formulas.steps += len(self._rules) // 8
        rules = (each.value for each in self._rules if each.start <= index < each.stop)
        outcome = self._find([*rules, *self._picked.get(index, ()), *also])
        return outcome.under(Each.ITEM) if isinstance(outcome, Undecided) else outcome

    def _anywhere(self, value: Formula, start: int = 0) -> Outcome:
        return first_found(self._at(first, value) for first, _ in self._spans if first >= start)

    def is_impossible(self) -> bool:
        def outnumbers(count: ItemCount) -> Iterator[bool]:
            for enough in (*self._enough, ItemCount(self._least, TRUE)):
                uncounted = self._formulas.all([enough.value, -count.value])
                yield enough.least >= count.least and self._anywhere(uncounted) is IMPOSSIBLE

        return (
            self._least > self._most
            or any(self._at(first) is IMPOSSIBLE for first, _ in self._spans if first < self._least)
            or any(self._anywhere(each.value, each.start) is IMPOSSIBLE for each in self._wanted)
            or any(self._anywhere(each.value) is IMPOSSIBLE for each in self._enough)
            or any(any(outnumbers(each)) for each in self._too_many)
        )

    def build(self) -> Outcome:
        if self._least > LARGEST // 2:
            return TOO_LARGE
        demands = [(each.value, each.start, 1) for each in self._wanted]
        demands += ((each.value, 0, each.least) for each in self._enough)
        for value, start, count in demands:
            if failure := self._pick(value, start, count):
                return failure
        twins = self._pick_twins() if self._distinct is False else {}
        length = max([self._least, *(index + 1 for index in (*self._picked, *twins))])

        items: list[Found] = []
        size = 2
        for first, stop in self._spans:
            filler: Outcome | None = None
            for index in range(first, min(stop, length)):
                if index in twins:
                    item: Outcome = twins[index]
                elif self._distinct or index in self._picked:
                    item = self._item(index, items)
                else:
                    item = filler = filler or self._item(index, items)
                if not isinstance(item, Found):
                    # If all answer to the same rules, these were all the values that they allow.
                    is_proof = len(self._spans) == 1 and not self._picked
                    return item if isinstance(item, Undecided) or is_proof else _CROWDED
                items.append(item)
                size += item.size + 1
                if size > LARGEST:
                    return TOO_LARGE
        return Found([item.value for item in items], size)

    def _item(self, index: int, earlier: list[Found]) -> Outcome:
        fresh = TRUE
        if self._distinct:
            self._formulas.steps += len(earlier)
            fresh = -self._formulas.equal_to(each.value for each in earlier)
        uncounted = self._at(index, fresh, *(-each.value for each in self._too_many))
        return uncounted if isinstance(uncounted, Found) else self._at(index, fresh)

    def _places(self, count: int) -> Iterator[int]:
        """Enough of each span's first indexes to include so many that are not picked."""
        for first, stop in self._spans:
            yield from range(first, min(stop, first + len(self._picked) + count))

    def _pick(self, value: Formula, start: int, count: int) -> Undecided | None:
        failure = _CROWDED
        for index in list(self._places(min(count, _MOST_COUNTED))):
            outcome = self._at(index, value) if index >= start else IMPOSSIBLE
            if isinstance(outcome, Undecided):
                failure = outcome
            elif isinstance(outcome, Found):
                self._picked.setdefault(index, []).append(value)
                count -= 1
                if not count:
                    return None
        return failure

    def _pick_twins(self) -> dict[int, Found]:
        for one, other in combinations(self._places(2), 2):
            rules = (each.value for each in self._rules if each.start <= other < each.stop)
            outcome = self._at(one, *rules, *self._picked.get(other, ()))
            if isinstance(outcome, Found):
                return {one: outcome, other: outcome}
        return {}
