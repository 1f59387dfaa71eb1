"""Chooses a name for each class and alias of a job."""

from __future__ import annotations

from typing import NamedTuple

from jobshape_gen.describe.alternatives import Alternative
from jobshape_gen.describe.nodes import Node, Term, Tree, closure
from jobshape_gen.names import RESERVED_TYPES, numbered, pascal

_LONGEST_TITLE = 40  # A longer one is a sentence rather than a name.
_LONGEST_NAME = 60


class Hint(NamedTuple):
    """Where a type is used: the owner is only put in front to avoid a clash."""

    owner: str
    name: str

    def plus(self, suffix: str) -> Hint:
        return Hint(self.owner, self.name + suffix)


class TypeNames:
    def __init__(self, tree: Tree, input_name: str):
        self._taken = {*RESERVED_TYPES, input_name}
        self._definitions = set(tree.root.schema.get("$defs", ()))

    def claim(self, hint: Hint, source: Node | None = None) -> str:
        """A definition's name is kept for that definition, whichever type is met first."""
        own = source.definition_name if source else None
        title = source.schema.get("title", "") if source else ""
        wish = own or pascal(title if _is_name(title) else hint.name)[:_LONGEST_NAME]

        def is_taken(name: str) -> bool:
            return name in self._taken or (name in self._definitions and name != own)

        if is_taken(wish) and len(hint.owner + wish) <= _LONGEST_NAME and wish not in hint.owner:
            wish = hint.owner + wish
        name = numbered(wish, is_taken)
        self._taken.add(name)
        return name


def namesake(alternative: Alternative, essential: Term) -> Node | None:
    """The definition, or else the titled subschema, that says all that the type is made of."""

    def covers(atom: Node, among: Term) -> bool:
        return set(closure((atom,))).issuperset(node for node in essential if node in among)

    for atoms in (alternative.atoms, alternative.branch):
        whole = [
            atom for atom in atoms if atom.definition_name or _is_name(atom.schema.get("title", ""))
        ]
        whole = [atom for atom in whole if covers(atom, atoms)]
        if whole:
            return next((atom for atom in reversed(whole) if atom.definition_name), whole[-1])
    return None


def _is_name(title: str) -> bool:
    return len(title) <= _LONGEST_TITLE and title[:1].isalpha()
