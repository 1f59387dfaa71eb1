"""Decides whether a new schema accepts every value that an old schema accepts."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from jobshape.codegen import covers, find_errors, to_wire, without_prose

from jobshape_gen.compare.paths import format_path
from jobshape_gen.compare.solver.outcomes import Found, Impossible, Undecided
from jobshape_gen.compare.solver.search import Search
from jobshape_gen.compare.solver.translation import Translator
from jobshape_gen.describe.loops import Loops, UnbreakableLoop
from jobshape_gen.describe.nodes import Node, Tree

_MAX_EXAMPLES = 200
_MAX_SHRINKING_BYTES = 2_000_000  # Shrinking a witness stops after validating this many bytes.
_UNCONFIRMED = Undecided("the input that was built to break it is too deep, or was not confirmed")


@dataclass(frozen=True)
class Verdict:
    """Whether a change of schema is compatible with the values that are already stored.

    Attributes:
        witness: For a breaking change, a value that the old schema accepts and the new rejects.
        reason: Why the new schema rejects the witness, or why the verdict is unknown.
    """

    kind: Literal["compatible", "breaking", "unknown"]
    witness: Any = None
    reason: str | None = None


class SchemaPair:
    """An old and a new bundled schema, translated so that equal parts share one formula."""

    def __init__(self, old: Mapping[str, Any], new: Mapping[str, Any]):
        self.old, self.new = Tree(dict(old)).root, Tree(dict(new)).root
        self.translator = Translator(self.old, self.new)
        texts = (each for each in example_scalars([old, new]) if isinstance(each, str))
        self._texts = list(islice(dict.fromkeys(texts), _MAX_EXAMPLES))

    def search(self) -> Search:
        """Start a new search over the two schemas' formulas, with its own budget of steps."""
        return Search(self.translator.formulas, self._texts)

    def verdict(self, examples: Iterable[Any] = ()) -> Verdict:
        """Prove the change compatible, or find a witness that the validator confirms.

        `examples` are tried as witnesses, after those of the old schema's root.
        """
        outcome = self.search().find([self.translator.of(self.old), -self.translator.of(self.new)])
        if isinstance(outcome, Impossible):
            return Verdict("compatible")
        built = [outcome.value] if isinstance(outcome, Found) else []
        for value in (*built, *self.old.schema.get("examples", ()), *examples):
            if not to_wire(value)[1] and self._breaks(value):
                witness = _shrunk(json.loads(json.dumps(value)), self._breaks)
                return Verdict("breaking", witness, _first_error(self.new, witness))
        # The runtime accepts a change on this proof alone, so the verdict must not be stricter.
        if covers(without_prose(self.new.schema), without_prose(self.old.schema)):
            return Verdict("compatible")
        undecided = outcome if isinstance(outcome, Undecided) else _UNCONFIRMED
        return Verdict("unknown", reason=f"{format_path(undecided.path)}: {undecided.why}")

    def _breaks(self, value: Any) -> bool:
        return self.old.accepts(value) and not self.new.accepts(value)


def is_compatible(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Return whether `jobshape diff` calls the change from `old` to `new` compatible.

    This takes the same arguments as the runtime's `covers`, and proves more changes.
    """
    with suppress(UnbreakableLoop):  # An earlier jobshape may have recorded a schema with a loop.
        old = Loops(Tree(dict(old))).removed()
    return SchemaPair(old, new).verdict().kind == "compatible"


def _first_error(node: Node, value: Any) -> str:
    error = find_errors(node.tree.schema, [node.pointer], value, limit=1)[0]
    return f"{format_path(error.path)}: {error.message}"


def example_scalars(value: Any, is_example: bool = False) -> Iterator[Any]:
    """Yield every scalar inside the `examples` and `default` keywords of a schema."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from example_scalars(each, is_example or key in ("default", "examples"))
    elif isinstance(value, list):
        for each in value:
            yield from example_scalars(each, is_example)
    elif is_example:
        yield value


def _shrunk(witness: Any, breaks: Callable[[Any], bool]) -> Any:
    """Remove from a witness, in place, the properties and items that it does not need."""
    tries = _MAX_SHRINKING_BYTES // len(json.dumps(witness))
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
