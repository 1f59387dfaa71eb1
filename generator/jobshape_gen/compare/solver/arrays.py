"""Builds the smallest array that satisfies a list of formulas, or proves that none does."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, pairwise

from jobshape_gen.compare.paths import Wildcard
from jobshape_gen.compare.solver.formulas import (
    FALSE,
    TRUE,
    UNBOUNDED,
    Distinct,
    Formula,
    Formulas,
    ItemCount,
    Items,
)
from jobshape_gen.compare.solver.outcomes import (
    IMPOSSIBLE,
    MAX_VALUE_BYTES,
    TOO_LARGE,
    Find,
    Found,
    Outcome,
    Undecided,
    first_found,
)

_NOT_FOUND = Undecided("no array was found with all the items that the rules call for")
_MAX_COUNTED = 200


def find_array(formulas: Formulas, facts: list[Formula], find: Find) -> Outcome:
    """Search for an array that satisfies all the facts, using `find` to search for its items."""
    array = _Array(formulas, facts, find)
    if array.is_impossible():
        return IMPOSSIBLE
    outcome = array.build()
    if isinstance(outcome, Found):
        formulas.steps += outcome.size // 16
        counts = (each for each in facts if not isinstance(formulas[each], Items))
        return (
            outcome if all(formulas.holds(each, outcome.value) for each in counts) else _NOT_FOUND
        )
    return outcome


class _Array:
    """The requirements on one array, sorted by type, and the items picked to meet them."""

    def __init__(self, formulas: Formulas, facts: list[Formula], find: Find):
        self._formulas, self._find = formulas, find
        self._minimum, self._maximum = 0, UNBOUNDED
        self._rules: list[Items] = []
        self._wanted: list[Items] = []  # Each of these must be satisfied by at least one item.
        self._enough: list[ItemCount] = []
        self._too_many: list[ItemCount] = []
        self._distinct: bool | None = None
        self._picked: dict[int, list[Formula]] = {}
        for fact in facts:
            form = formulas[fact]
            if isinstance(form, Distinct):
                self._distinct = fact > 0
                self._minimum = max(self._minimum, 0 if fact > 0 else 2)
            elif isinstance(form, ItemCount):
                (self._enough if fact > 0 else self._too_many).append(form)
                self._minimum = max(self._minimum, form.minimum if fact > 0 else 0)
            elif isinstance(form, Items) and fact < 0:
                self._minimum = max(self._minimum, form.start + 1)
                if form.value != FALSE:
                    among = self._rules if form.stop == form.start + 1 else self._wanted
                    among.append(Items(form.start, form.stop, -form.value))
            elif isinstance(form, Items) and form.value == FALSE:
                self._maximum = min(self._maximum, form.start)
            elif isinstance(form, Items):
                self._rules.append(form)
        edges = {edge for each in self._rules + self._wanted for edge in (each.start, each.stop)}
        edges = {0, self._maximum, *(edge for edge in edges if edge < self._maximum)}
        # The same rules apply to every index within a span.
        self._spans = list(pairwise(sorted(edges)))

    def _at(self, index: int, *also: Formula) -> Outcome:
        """Search for an item that is valid at `index` and satisfies the extra formulas."""
        self._formulas.steps += len(self._rules) // 8
        rules = (each.value for each in self._rules if each.start <= index < each.stop)
        outcome = self._find([*rules, *self._picked.get(index, ()), *also])
        return outcome.under(Wildcard.ITEM) if isinstance(outcome, Undecided) else outcome

    def _anywhere(self, value: Formula, start: int = 0) -> Outcome:
        """Search for an item that satisfies `value` and is valid at some index from `start` on."""
        return first_found(self._at(first, value) for first, _ in self._spans if first >= start)

    def is_impossible(self) -> bool:
        """Return True if the requirements are proved to contradict each other."""

        def outnumbers(count: ItemCount) -> Iterator[bool]:
            for enough in (*self._enough, ItemCount(self._minimum, TRUE)):
                uncounted = self._formulas.all([enough.value, -count.value])
                yield enough.minimum >= count.minimum and self._anywhere(uncounted) is IMPOSSIBLE

        return (
            self._minimum > self._maximum
            or any(
                self._at(first) is IMPOSSIBLE for first, _ in self._spans if first < self._minimum
            )
            or any(self._anywhere(each.value, each.start) is IMPOSSIBLE for each in self._wanted)
            or any(self._anywhere(each.value) is IMPOSSIBLE for each in self._enough)
            or any(any(outnumbers(each)) for each in self._too_many)
        )

    def build(self) -> Outcome:
        if self._minimum > MAX_VALUE_BYTES // 2:
            return TOO_LARGE
        demands = [(each.value, each.start, 1) for each in self._wanted]
        demands += ((each.value, 0, each.minimum) for each in self._enough)
        for value, start, count in demands:
            if failure := self._pick(value, start, count):
                return failure
        duplicates = self._pick_duplicates() if self._distinct is False else {}
        length = max([self._minimum, *(index + 1 for index in (*self._picked, *duplicates))])

        items: list[Found] = []
        size = 2
        for first, stop in self._spans:
            filler: Outcome | None = None
            for index in range(first, min(stop, length)):
                if index in duplicates:
                    item: Outcome = duplicates[index]
                elif self._distinct or index in self._picked:
                    item = self._item(index, items)
                else:
                    item = filler = filler or self._item(index, items)
                if not isinstance(item, Found):
                    # If the same rules apply to every item, running out of values proves that no
                    # such array exists.
                    is_proof = len(self._spans) == 1 and not self._picked
                    return item if isinstance(item, Undecided) or is_proof else _NOT_FOUND
                items.append(item)
                size += item.size + 1
                if size > MAX_VALUE_BYTES:
                    return TOO_LARGE
        return Found([item.value for item in items], size)

    def _item(self, index: int, earlier: list[Found]) -> Outcome:
        fresh = TRUE
        if self._distinct:
            self._formulas.steps += len(earlier)
            fresh = -self._formulas.equal_to(each.value for each in earlier)
        uncounted = self._at(index, fresh, *(-each.value for each in self._too_many))
        return uncounted if isinstance(uncounted, Found) else self._at(index, fresh)

    def _candidate_indexes(self, count: int) -> Iterator[int]:
        """Yield the first indexes of each span, enough to include `count` unpicked ones."""
        for first, stop in self._spans:
            yield from range(first, min(stop, first + len(self._picked) + count))

    def _pick(self, value: Formula, start: int, count: int) -> Undecided | None:
        """Reserve `count` indexes from `start` on for items like `value`, or say why it failed."""
        failure = _NOT_FOUND
        for index in list(self._candidate_indexes(min(count, _MAX_COUNTED))):
            outcome = self._at(index, value) if index >= start else IMPOSSIBLE
            if isinstance(outcome, Undecided):
                failure = outcome
            elif isinstance(outcome, Found):
                self._picked.setdefault(index, []).append(value)
                count -= 1
                if not count:
                    return None
        return failure

    def _pick_duplicates(self) -> dict[int, Found]:
        """Find two indexes that can hold the same item, for an array that must not be unique."""
        for one, other in combinations(self._candidate_indexes(2), 2):
            rules = (each.value for each in self._rules if each.start <= other < each.stop)
            outcome = self._at(one, *rules, *self._picked.get(other, ()))
            if isinstance(outcome, Found):
                return {one: outcome, other: outcome}
        return {}
