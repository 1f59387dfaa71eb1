"""Describes a project's shared definitions, for each job to take its types from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from jobshape.codegen import MAX_INPUT_BYTES

from jobshape_gen import names
from jobshape_gen.describe.annotation_checks import drop_invalid_defaults, tied_annotations
from jobshape_gen.describe.loops import Loops, UnbreakableLoop
from jobshape_gen.describe.nodes import Node, Tree
from jobshape_gen.describe.ordering import in_dependency_order
from jobshape_gen.describe.renaming import with_names
from jobshape_gen.describe.secrets import mark_listed_secrets, mark_secrets, with_write_only
from jobshape_gen.describe.shapes import Shapes
from jobshape_gen.describe.shared.definitions import Address, address_of, find_definitions, gather
from jobshape_gen.describe.shared.matching import counterparts
from jobshape_gen.describe.shared.naming import choose, definition_names, nested_names
from jobshape_gen.describe.type_names import DefinitionNames
from jobshape_gen.description import Alias, Record, SharedDescription, SharedUse
from jobshape_gen.diagnostics import Diagnostic
from jobshape_gen.source import Source

_DIGITS = "0123456789"


class Library:
    """The types of the definitions that jobs take from files other than their own.

    Args:
        sources: The jobs.
        folder: The schema folder.
        accepted: The shared definitions in the jobs' latest baselines, whose names are kept.

    Attributes:
        description: The types under their final names.
        shapes: The builder of the types, in which a job's own builder looks them up.
        types: The types under their provisional names, which no type of a job can have.
        final_names: The final name of each type, by its provisional name.
        warnings: The problems that only describing the definitions finds.
    """

    def __init__(
        self,
        sources: Sequence[Source] = (),
        folder: Path = Path(),
        accepted: Iterable[SharedUse] = (),
    ):
        uses = {each.source: each for each in reversed(list(accepted))}
        try:
            self._describe(sources, folder, uses)
        except (RecursionError, UnbreakableLoop, ValueError):
            self._describe((), folder, {})  # Each job that has the broken definition reports it.

    def _describe(
        self, sources: Sequence[Source], folder: Path, accepted: Mapping[str, SharedUse]
    ) -> None:
        schemas = [each for job in sources for each in (job, job.result) if each]
        self._definitions = definitions = find_definitions(schemas, folder)
        self._own_keys = {
            (each.name, key)
            for each in schemas
            for key in each.document.get("$defs", ())
            if address_of(each.origins[f"#/$defs/{key}"]) not in definitions
        }
        reserved = {
            name
            for job in sources
            for name in (names.input_name(job.name), *names.result_names(job.name))
        }
        kept = {k: accepted[v.reference] for k, v in definitions.items() if v.reference in accepted}
        self._names = choose(
            {address: definition_names(each) for address, each in definitions.items()},
            {address: use.name for address, use in kept.items()},
            reserved,
        )
        copies, origins = gather(definitions, self._names)
        self._tree = tree = Tree(
            {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": copies}
        )
        max_bytes = sources[0].max_input_bytes if sources else MAX_INPUT_BYTES
        source = Source("", {}, tree.schema.document, origins, True, max_bytes)
        # The jobs warn of these same defaults.
        list(drop_invalid_defaults(source, tree))
        mark_listed_secrets(source, tree)

        loops = Loops(tree)
        self._nodes = {
            address: tree.root.at("$defs", name) for address, name in self._names.items()
        }
        self._addresses = {node: address for address, node in self._nodes.items()}
        self._namer = namer = DefinitionNames(
            "shared", {n: n.definition_name or "" for n in self._addresses}
        )
        self.shapes = Shapes(origins, loops.members)
        starts = self.shapes.describe_definitions(namer)
        self.warnings: list[Diagnostic] = list(tied_annotations(source, self.shapes.records.ties))
        self.types = self.shapes.types | mark_secrets(self.shapes.types, starts, namer.owner_of)

        nested = {name: part for name, part in namer.parts.items() if part.nested}
        accepted_nested = {self._names[address]: use.nested for address, use in kept.items()}
        self.final_names = {name: part.definition for name, part in namer.parts.items()} | choose(
            {name: nested_names(part.definition, part.nested) for name, part in nested.items()},
            {k: accepted_nested.get(v.definition, {}).get(v.nested, "") for k, v in nested.items()},
            {*reserved, *self._names.values()},
        )
        self._nested: dict[str, dict[str, str]] = {}
        for name, part in nested.items():
            self._nested.setdefault(part.definition, {})[part.nested] = self.final_names[name]
        ordered = in_dependency_order(
            self.types, sorted(self.types, key=self.final_names.__getitem__)
        )
        final = (with_names(each, self.final_names) for each in ordered.values())
        self.description = SharedDescription(
            {each.name: each for each in final}, with_write_only(loops.removed()), max_bytes
        )

    def owner_of(self, name: str) -> str | None:
        """Return the definition that a type is part of, given the type's provisional name."""
        return self._namer.owner_of(name)

    def final(self, name: str) -> Record | Alias:
        """Return a type under its final name, given its provisional one."""
        return self.description.types[self.final_names[name]]

    def use_of(self, definition: Node) -> SharedUse:
        """Return what a baseline records of one of the library's definitions."""
        address = self._addresses[definition]
        name = self._names[address]
        return SharedUse(self._definitions[address].reference, name, self._nested.get(name, {}))

    def link(self, source: Source, tree: Tree) -> dict[Node, Node]:
        """Map each subschema of a bundle that belongs to a shared definition to the library's."""
        candidates = self._candidates(source)
        return counterparts({tree.root.at("$defs", key): each for key, each in candidates.items()})

    def names_for(self, source: Source) -> set[str]:
        """Return the name of every shared type that a bundle might use."""
        nodes = [node for each in self._candidates(source).values() for node in each]
        if source.renames is not None:  # A baseline keeps the names of definitions that changed.
            nodes = [
                each
                for each in self.link(source, Tree(source.document)).values()
                if each.definition_name
            ]
        return {
            name for use in map(self.use_of, nodes) for name in (use.name, *use.nested.values())
        }

    def _candidates(self, source: Source) -> dict[str, list[Node]]:
        """List the shared definitions that each key of a bundle's `$defs` may stand for."""
        if not self._nodes:
            return {}
        keys = source.document.get("$defs", {})
        if source.renames is None:
            addresses = {k: address_of(source.origins[f"#/$defs/{k}"]) for k in keys}
            return {k: [self._nodes[each]] for k, each in addresses.items() if each in self._nodes}
        if source.shared:
            named = {k: use.name for k, use in source.shared.items() if k in keys}
            known = self._tree.root.schema["$defs"]
            return {k: [self._tree.root.at("$defs", n)] for k, n in named.items() if n in known}
        # A format before 3 does not say what was shared, so go by the keys.
        unknown = (key for key in keys if (source.name, key) not in self._own_keys)
        return {key: found for key in unknown if (found := self._namesakes(key, keys[key]))}

    def _namesakes(self, key: str, schema: object) -> list[Node]:
        """List the definitions that a bundle would give this key, the likeliest first."""

        def differences(address: Address) -> list[bool]:
            own, bundled = (
                schema if isinstance(schema, dict) else {},
                self._definitions[address].node,
            )
            prose = (own.get(k) != bundled.schema.get(k) for k in ("title", "description"))
            return [*prose, key != bundled.definition_name]

        found = sorted(self._by_stem.get(key.rstrip(_DIGITS), ()), key=differences)
        return [self._nodes[each] for each in found]

    @cached_property
    def _by_stem(self) -> dict[str, list[Address]]:
        """The definitions by their key in a bundle, without the number that tells clashes apart."""
        found: dict[str, list[Address]] = {}
        for address, each in self._definitions.items():
            found.setdefault((each.node.definition_name or "").rstrip(_DIGITS), []).append(address)
        return found
