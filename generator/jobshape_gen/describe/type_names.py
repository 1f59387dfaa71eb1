"""Chooses a provisional name for each class and alias of a schema.

Baselines record only the names that differ from these, so the rules here must not change.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from jobshape_gen.describe.alternatives import Alternative
from jobshape_gen.describe.nodes import Node, Term, Tree, closure
from jobshape_gen.describe.places import Place
from jobshape_gen.description import NULL, Named, Naming, Shape
from jobshape_gen.names import RESERVED_TYPES, numbered, pascal

_MAX_TITLE_LENGTH = 40  # A longer title is a sentence rather than a name.
_MAX_NAME_LENGTH = 60


class Use(NamedTuple):
    """Where a type is used, which suggests its name. `owner` is put in front only on a clash."""

    owner: str  # The class that has the property.
    name: str
    place: Place

    def plus(self, suffix: str) -> Use:
        return self._replace(name=self.name + suffix)


class TypeNames:
    """Hands out type names that are unique within one schema."""

    def __init__(self, tree: Tree, root_name: str):
        self.root_name = root_name
        self.namings: dict[str, Naming] = {}
        self._taken = {*RESERVED_TYPES, root_name}
        self._definitions = set(tree.root.schema.get("$defs", ()))

    def claim(self, use: Use, source: Node | None, kind: str = "Object") -> str:
        """Reserve and return a name: the source's name in `$defs`, its title, or else the use.

        A name in `$defs` is reserved for that definition, even if another type asks for it first.
        """
        own = source.definition_name if source else None
        title = source.schema.get("title", "") if source else ""
        preferred = own or pascal(title if is_name(title) else use.name)[:_MAX_NAME_LENGTH]
        # Definitions of the same name from several files were numbered when they were bundled.
        stem = preferred.rstrip("0123456789")
        wanted = stem if own and stem in self._definitions else preferred

        def is_taken(name: str) -> bool:
            return name in self._taken or (name in self._definitions and name != own)

        if (
            is_taken(preferred)
            and len(use.owner + preferred) <= _MAX_NAME_LENGTH
            and preferred not in use.owner
        ):
            preferred = use.owner + preferred
        name = numbered(preferred, is_taken)
        self._taken.add(name)
        by_use, is_title = pascal(use.name)[:_MAX_NAME_LENGTH], not own and is_name(title)
        self.namings[name] = Naming(
            wanted, by_use, use.owner, is_title, name != preferred, bool(own)
        )
        return name


class Part(NamedTuple):
    """A type of a shared definition. `nested` is its name there, or "" for the definition's own."""

    definition: str
    nested: str


class DefinitionNames:
    """Hands out provisional names to the types of shared definitions, such as `shared.Address.Geo`.

    A name depends only on its own definition, and no type of a job can have it.

    Args:
        prefix: The start of each name.
        definitions: The final name of each definition.

    Attributes:
        parts: The definition that each type belongs to, by the type's provisional name.
    """

    def __init__(self, prefix: str, definitions: Mapping[Node, str]):
        self._prefix, self.definitions = prefix, definitions
        self.parts: dict[str, Part] = {}
        self._named: set[Node] = set()

    def _own_name(self, definition: Node) -> str:
        return f"{self._prefix}.{self.definitions[definition]}"

    def use_of(self, definition: Node) -> Use:
        """Return the use from which the types at the top of a definition are named."""
        place = Place({definition: definition})
        return Use(self._own_name(definition), self.definitions[definition], place)

    def claim(self, use: Use, source: Node | None, kind: str = "Object") -> str:
        """Reserve and return a name: that of the definition `source`, or else one within it."""
        if source and source in self.definitions and source not in self._named:
            self._named.add(source)
            self.parts[self._own_name(source)] = Part(self.definitions[source], "")
            return self._own_name(source)
        owner, title = use.owner.split(".")[1], source.schema.get("title", "") if source else ""
        nested = pascal(title if is_name(title) else use.name)[:_MAX_NAME_LENGTH]
        start = f"{self._prefix}.{owner}."
        name = numbered(start + nested + kind * (nested == owner), self.parts.__contains__)
        self.parts[name] = Part(owner, name.removeprefix(start))
        return name

    def claim_alias(self, definition: Node, shape: Shape) -> str | None:
        """Reserve a definition's name for an alias, or return None if one of its types has it."""
        name, owner = self._own_name(definition), self.definitions[definition]
        if definition in self._named:
            return None
        self._named.add(definition)
        match [each for each in shape if each != NULL]:
            case [Named(only)] if only in (f"{name}.{owner}Object", f"{name}.{owner}Array"):
                self.parts[only] = Part(owner, "")
                return None
        self.parts[name] = Part(owner, "")
        return name

    def owner_of(self, name: str) -> str | None:
        """Return the definition that a type belongs to, or None if it was not named here."""
        return self.parts[name].definition if name in self.parts else None


def plain_name(provisional: str) -> str:
    """Return the last part of a provisional name, which is usually the final name."""
    return provisional.rpartition(".")[2]


def naming_subschema(alternative: Alternative, essential: Term) -> Node | None:
    """Return the definition or titled subschema to name a type after, if there is one.

    To qualify, it must include all the `essential` subschemas that the type is built from.
    """

    def covers(atom: Node, among: Term) -> bool:
        return set(closure((atom,))).issuperset(node for node in essential if node in among)

    for atoms in (alternative.atoms, alternative.branch):
        whole = [
            atom for atom in atoms if atom.definition_name or is_name(atom.schema.get("title", ""))
        ]
        whole = [atom for atom in whole if covers(atom, atoms)]
        if whole:
            return next((atom for atom in reversed(whole) if atom.definition_name), whole[-1])
    return None


def is_name(title: str) -> bool:
    """Return whether a title can name a type."""
    return len(title) <= _MAX_TITLE_LENGTH and title[:1].isalpha()
