"""Chooses a provisional name for each class and alias of a schema.

Baselines record only the names that differ from these, so the rules here must not change.
"""

from __future__ import annotations

from typing import NamedTuple

from jobshape_gen.describe.alternatives import Alternative
from jobshape_gen.describe.nodes import Node, Term, Tree, closure
from jobshape_gen.description import Naming
from jobshape_gen.names import RESERVED_TYPES, numbered, pascal

_MAX_TITLE_LENGTH = 40  # A longer title is a sentence rather than a name.
_MAX_NAME_LENGTH = 60


class NameHint(NamedTuple):
    """A name for a type, taken from where it is used. `owner` is put in front only on a clash."""

    owner: str
    name: str

    def plus(self, suffix: str) -> NameHint:
        return NameHint(self.owner, self.name + suffix)


class TypeNames:
    """Hands out type names that are unique within one schema."""

    def __init__(self, tree: Tree, root_name: str):
        self.namings: dict[str, Naming] = {}
        self._taken = {*RESERVED_TYPES, root_name}
        self._definitions = set(tree.root.schema.get("$defs", ()))

    def claim(self, hint: NameHint, source: Node | None = None) -> str:
        """Reserve and return a name: the source's name in `$defs`, its title, or else the hint.

        A name in `$defs` is reserved for that definition, even if another type asks for it first.
        """
        own = source.definition_name if source else None
        title = source.schema.get("title", "") if source else ""
        preferred = own or pascal(title if _is_name(title) else hint.name)[:_MAX_NAME_LENGTH]
        # Definitions of the same name from several files were numbered when they were bundled.
        stem = preferred.rstrip("0123456789")
        wanted = stem if own and stem in self._definitions else preferred

        def is_taken(name: str) -> bool:
            return name in self._taken or (name in self._definitions and name != own)

        if (
            is_taken(preferred)
            and len(hint.owner + preferred) <= _MAX_NAME_LENGTH
            and preferred not in hint.owner
        ):
            preferred = hint.owner + preferred
        name = numbered(preferred, is_taken)
        self._taken.add(name)
        by_use, is_title = pascal(hint.name)[:_MAX_NAME_LENGTH], not own and _is_name(title)
        self.namings[name] = Naming(wanted, by_use, hint.owner, is_title, name != preferred)
        return name


def naming_subschema(alternative: Alternative, essential: Term) -> Node | None:
    """Return the definition or titled subschema to name a type after, if there is one.

    To qualify, it must include all the `essential` subschemas that the type is built from.
    """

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
    return len(title) <= _MAX_TITLE_LENGTH and title[:1].isalpha()
