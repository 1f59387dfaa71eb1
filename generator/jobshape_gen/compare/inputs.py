"""The verdict on stored inputs: does the new schema accept all that the old one does?"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from jobshape.model._faults import find_faults
from jobshape.model._wire import to_wire

from jobshape_gen.compare.meanings import Meanings
from jobshape_gen.compare.outcomes import Found, Impossible, Undecided
from jobshape_gen.compare.paths import written
from jobshape_gen.compare.search import Search
from jobshape_gen.describe.nodes import Node, Tree

_MOST_EXAMPLES = 200
_MOST_SHRINKING = 2_000_000  # In bytes validated.
_UNCONFIRMED = Undecided("the input that was built to break it is too deep, or was not confirmed")


@dataclass(frozen=True)
class Verdict:
    kind: Literal["compatible", "breaking", "unknown"]
    witness: Any = None  # If breaking: an input that the old schema accepts and the new refuses.
    reason: str | None = None  # Why the new schema refuses it, or why nothing was decided.


class Revisions:
    """Two bundled documents, in formulas that share what the two have in common."""

    def __init__(self, old: Mapping[str, Any], new: Mapping[str, Any]):
        self.old, self.new = Tree(dict(old)).root, Tree(dict(new)).root
        self.meanings = Meanings(self.old, self.new)
        texts = (each for each in _examples([old, new]) if isinstance(each, str))
        self._texts = list(islice(dict.fromkeys(texts), _MOST_EXAMPLES))

    def search(self) -> Search:
        """Each has a budget of its own."""
        return Search(self.meanings.formulas, self._texts)

    def verdict(self) -> Verdict:
        outcome = self.search().find([self.meanings.of(self.old), -self.meanings.of(self.new)])
        if isinstance(outcome, Impossible):
            return Verdict("compatible")
        built = [outcome.value] if isinstance(outcome, Found) else []
        for value in (*built, *self.old.schema.get("examples", ())):
            if not to_wire(value)[1] and self._breaks(value):
                witness = _shrunk(json.loads(json.dumps(value)), self._breaks)
                return Verdict("breaking", witness, _refusal(self.new, witness))
        doubt = outcome if isinstance(outcome, Undecided) else _UNCONFIRMED
        return Verdict("unknown", reason=f"{written(doubt.path)}: {doubt.why}")

    def _breaks(self, value: Any) -> bool:
        return self.old.accepts(value) and not self.new.accepts(value)


def _refusal(node: Node, value: Any) -> str:
    fault = find_faults(node.tree.schema.validator(node.pointer), value)[0]
    return f"{written(fault.path)}: {fault.message}"


def _examples(value: Any, is_example: bool = False) -> Iterator[Any]:
    """Each scalar within an `examples` or a `default`."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _examples(each, is_example or key in ("default", "examples"))
    elif isinstance(value, list):
        for each in value:
            yield from _examples(each, is_example)
    elif is_example:
        yield value


def _shrunk(witness: Any, breaks: Callable[[Any], bool]) -> Any:
    """Without the properties and items that it breaks without."""
    tries = _MOST_SHRINKING // len(json.dumps(witness))
    waiting = [witness]
    while waiting:
        held = waiting.pop()
        if not isinstance(held, dict | list):
            continue
        for key in reversed(list(held) if isinstance(held, dict) else range(len(held))):
            tries -= 1
            if tries < 0:
                return witness
            before = held.copy()
            del held[key]
            if not breaks(witness):
                held.clear()
                held.update(before) if isinstance(held, dict) else held.extend(before)
        waiting += held.values() if isinstance(held, dict) else held
    return witness
