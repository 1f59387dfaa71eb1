"""Works out a value's default and documentation, from the annotations nearest to its use."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jobshape.codegen import uncorrected

from jobshape_gen.describe.alternatives import Terms
from jobshape_gen.describe.nodes import Node, Term, closure, kinds_of
from jobshape_gen.describe.places import Place
from jobshape_gen.description import Default, Named, Scalar, Shape, variants_within

_YEAR_ZERO = re.compile(r'"0000-\d\d-\d\d["Tt]')
_UNIONS = ("oneOf", "anyOf")


class Tie(NamedTuple):
    """Two annotations that differ, and are equally near to a property."""

    keyword: str
    wire: str
    first: Node
    second: Node
    in_branches: bool


class Annotations:
    """Reads the annotations of the value at one place, and collects the ties among them.

    Args:
        place: Where the value is.
        term: The subschemas that always apply to the value.
        wire: The name of the property that holds the value, for messages.
    """

    def __init__(self, place: Place, term: Term, wire: str = ""):
        self.ties: list[Tie] = []
        self._place, self._wire = place, wire
        self._nodes = _with_sole_branches(term)

    @property
    def is_deprecated(self) -> bool:
        return bool(self._value("deprecated", self._nodes))

    def _value(self, keyword: str, nodes: Term) -> Any:
        holder = self._holder(keyword, nodes)
        return None if holder is None else holder.schema[keyword]

    def _holder(self, keyword: str, nodes: Term) -> Node | None:
        if not (holders := [node for node in nodes if keyword in node.schema]):
            return None
        nearest = self._place.nearest(holders)
        self._agree(keyword, nearest, in_branches=False)
        return nearest[0]

    def _agree(self, keyword: str, nodes: Sequence[Node], *, in_branches: bool) -> bool:
        """Return whether the nodes have one value for a keyword, and note the tie if not."""
        for other in nodes[1:]:
            if not _is_same(other.schema[keyword], nodes[0].schema[keyword]):
                self.ties.append(Tie(keyword, self._wire, nodes[0], other, in_branches))
                return False
        return True

    def default_holder(self, outcomes: Sequence[Sequence[Term]] = ()) -> Node | None:
        """Return the subschema that gives the value's default, if one does.

        Args:
            outcomes: For each choice of the enclosing object, what each branch applies to the
                value. A default there counts only if all the branches of its choice give it.
        """
        if holder := self._holder("default", self._nodes):
            return holder
        branches = (self._holder("default", each) for each in _branches(self._nodes))
        if holders := [each for each in branches if each]:
            return holders[0] if self._agree("default", holders, in_branches=True) else None
        for terms in outcomes:
            holders = [h for t in terms if (h := self._holder("default", _with_sole_branches(t)))]
            values = [each.schema["default"] for each in holders]
            if values and len(values) == len(terms) and all(_is_same(values[0], v) for v in values):
                return holders[0]
        return None

    def documentation(self, name: str, branches: Sequence[Node] = ()) -> str | None:
        """Return the value's description, followed by a line for each labelled branch.

        Args:
            name: The value's name in generated code. A title that only repeats it is left out.
            branches: The value's declarations in the branches of the enclosing object.
        """
        own = self._text(self._nodes, name)
        declared = [_with_sole_branches((each,)) for each in branches]
        labels = self._labels(_branches(self._nodes) or _item_branches(self._nodes), name)
        if not own and not labels:
            texts = {self._text(each, name) for each in declared} - {None}
            if len(texts) == 1 and not all(map(_constant, declared)):
                own = texts.pop()
                declared = [branch for each in declared for branch in _branches(each)]
            labels = self._labels(declared, name, with_objects=True)
        return "\n\n".join(filter(None, [own, "\n".join(labels)])) or None

    def _text(self, nodes: Term, name: str) -> str | None:
        """Return the nearest description, after a title if that is nearer still."""
        described = self._holder("description", nodes)
        titled = (
            node
            for node in nodes
            if "title" in node.schema
            and "description" not in node.schema
            and _letters(node.schema["title"]) != _letters(name)
        )
        first = self._place.nearest([*filter(None, [described]), *titled])[:1]
        texts = [each.schema["title"] for each in first if each is not described]
        texts += [described.schema["description"]] if described else []
        return "\n\n".join(filter(None, texts)) or None

    def _labels(self, branches: list[Term], name: str, with_objects: bool = False) -> list[str]:
        """List what each branch means. An object is left out, since its class says that."""
        lines = []
        for nodes in branches:
            texts = (self._value(keyword, nodes) for keyword in ("title", "description"))
            text = " ".join(": ".join(each for each in texts if each and each != name).split())
            if text and (with_objects or kinds_of(nodes[:1]) != {"object"}):
                lines.append(f"- {_constant(nodes) or _kind_words(nodes)}: {text}")
        return list(dict.fromkeys(lines))


def _letters(text: str) -> str:
    """Drop case and separators, since Pydantic gives `first_name` the title "First Name"."""
    return re.sub(r"[\s_-]", "", text).lower()


def _is_same(one: Any, other: Any) -> bool:
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _unions(node: Node) -> list[Term]:
    """List the branches of the node's `oneOf` and of its `anyOf`, without those for null."""
    if node.schema.keys().isdisjoint(_UNIONS):
        return []
    keywords = filter(node.schema.__contains__, _UNIONS)
    return [tuple(each for each in node.each(k) if each.kinds - {"null"}) for k in keywords]


def _with_sole_branches(term: Term) -> Term:
    """Return the subschemas that apply whenever the value is not null."""
    found = list(closure(term))
    for node in found:  # This list grows as nullable unions are entered.
        for branches in _unions(node):
            if len(branches) == 1:
                found += (each for each in closure(branches) if each not in found)
    return tuple(found)


def _branches(nodes: Term) -> list[Term]:
    """List the subschemas of each branch of these nodes' unions, nested unions included."""
    found, seen = [nodes], set(nodes)
    for term in found:  # This list grows as nested unions are reached.
        for branches in (each for node in term for each in _unions(node) if len(each) > 1):
            found += (_with_sole_branches((each,)) for each in branches if each not in seen)
            seen.update(branches)
    return found[1:]


def _item_branches(nodes: Term) -> list[Term]:
    """List the constants that the items of an array, or the values of a map, choose from."""
    items = tuple(e for n in nodes for e in n.under("items") + n.under("additionalProperties"))
    return list(filter(_constant, _branches(_with_sole_branches(items)))) if items else []


def _constant(nodes: Term) -> str | None:
    """Return a branch's value as JSON, or None unless it allows exactly one."""
    values = next((node.values for node in nodes if node.values is not None), ())
    return json.dumps(values[0], ensure_ascii=False) if len(values) == 1 else None


def _kind_words(nodes: Term) -> str:
    kinds = set(kinds_of(nodes[:1]))
    if "fraction" in kinds:
        kinds = kinds - {"integer", "fraction"} | {"number"}
    return " or ".join(sorted(kinds)) if 0 < len(kinds) < 4 else "otherwise"


def usable_default(holder: Node | None, always: Term, terms: Terms, shape: Shape) -> Default | None:
    """Return the default that a subschema gives, or None if it is not usable for the property.

    Args:
        holder: The subschema with the default, if there is one.
        always: The subschemas that apply to the property in every branch.
        terms: Everything that the property's value must satisfy.
        shape: The property's type. A date in the year 0 is valid, but Python cannot hold it.
    """
    if holder is None:
        return None
    value = holder.schema["default"]
    may_hold_dates = any(
        isinstance(each, Named) or each in (Scalar("date"), Scalar("date-time"))
        for each in variants_within(shape)
    )
    if may_hold_dates and _YEAR_ZERO.search(json.dumps(value)):
        return None
    with uncorrected():  # As in `drop_invalid_defaults`.
        is_valid = any(all(node.accepts(value) for node in (*always, *term)) for term in terms)
    return Default(value) if is_valid else None
