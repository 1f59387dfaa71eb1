"""Lists the forms that a value can take, and finds the one that succeeds an older form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from jsonschema_rs.canonical.json import to_string

from jobshape_gen.describe.nodes import Node, Term, closure, kinds_of


@dataclass(frozen=True)
class Form:
    """The subschemas that apply to a value which takes the branches in `taken`."""

    nodes: Term
    taken: Term
    failed: Term  # The `if` of each `else` that was taken.

    @cached_property
    def properties(self) -> dict[str, Term]:
        """The declarations of each property, except those that forbid it."""
        found: dict[str, Term] = {}
        for node in self.nodes:
            for name in node.schema.get("properties", ()):
                if not (declaration := node.at("properties", name)).is_false:
                    found[name] = (*found.get(name, ()), declaration)
        return found

    @cached_property
    def tags(self) -> dict[str, set[str]]:
        """The values, as JSON, of each property that has a fixed list of them."""
        found: dict[str, set[str]] = {}
        for name, declarations in self.properties.items():
            for node in closure(declarations):
                if node.values is not None:
                    values = set(map(to_string, node.values))
                    found[name] = found.get(name, values) & values
        return found

    def under(self, *keywords: str) -> Term:
        return tuple(each for node in self.nodes for k in keywords for each in node.under(k))

    def item(self, index: int) -> Term:
        """Return the subschemas of the array item at an index."""
        found = (
            node.each("prefixItems")[index : index + 1] or node.under("items")
            for node in self.nodes
        )
        return sum(found, ()) or self.under("unevaluatedItems")

    @property
    def prefix_length(self) -> int:
        return max(len(node.schema.get("prefixItems", ())) for node in self.nodes)

    @property
    def patterns(self) -> dict[str, Node]:
        return {
            pattern: node.at("patternProperties", pattern)
            for node in self.nodes
            for pattern in node.schema.get("patternProperties", ())
        }

    @property
    def others(self) -> Term:
        """The subschemas of the properties that are neither declared nor matched by a pattern."""
        return self.under("additionalProperties", "unevaluatedProperties")


def forms_of(term: Term, kind: str) -> list[Form]:
    """List the forms of the objects or arrays that satisfy a term. Each value has at least one.

    Choices that are side by side are not multiplied out, so a value may have several forms.
    """
    entered: set[Node] = set()

    def expand(outer: Term, added: Term, taken: Term, failed: Term) -> Iterator[Form]:
        nodes = closure(outer + added)
        if kind not in kinds_of(nodes):
            return
        owners = [each for each in nodes if each.choices and each not in entered]
        entered.update(owners)
        if not owners:
            yield Form(nodes, taken, failed)
        for choice in (choice for owner in owners for choice in owner.choices):
            for branch in choice.branches:
                is_else = choice.keyword == "if" and branch is choice.branches[1]
                test = choice.owner.under("if") if is_else else ()
                yield from expand(nodes, branch.nodes, taken + branch.nodes, failed + test)

    return list(dict.fromkeys(expand((), term, (), ()))) if term else []


def successor(
    old: Form, olds: Sequence[Form], news: Sequence[Form], origins: Mapping[Form, Mapping[str, str]]
) -> Form | None:
    """Return the new form that the values of an old one now take, or None if they have none.

    `origins` gives, for each new form, the old name of each renamed property.
    """
    position = olds.index(old)

    def may_follow(new: Form) -> bool:
        tags = {origins[new].get(name, name): values for name, values in new.tags.items()}
        return all(old.tags[name] & tags[name] for name in old.tags.keys() & tags.keys())

    def likeness(index: int) -> tuple[float, int, bool]:
        new = news[index]
        fields = {origins[new].get(name, name): each for name, each in new.properties.items()}
        common = fields.keys() & old.properties.keys()
        share = len(common) / (len(fields.keys() | old.properties.keys()) or 1)
        alike = sum(kinds_of(fields[name]) == kinds_of(old.properties[name]) for name in common)
        return share, alike, index == position

    candidates = [index for index, new in enumerate(news) if may_follow(new)]
    if candidates:
        return news[max(candidates, key=likeness)]
    return news[position] if len(olds) == len(news) else None  # The tag's value has changed.
