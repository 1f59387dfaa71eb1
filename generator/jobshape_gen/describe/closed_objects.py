"""Warns of mistakes in which properties an object allows, with remedies that suit its draft."""

from __future__ import annotations

from collections.abc import Iterator

from jobshape_gen.describe.members import Properties
from jobshape_gen.describe.nodes import CLOSING, KINDS, Node, Term, Tree, closure, in_place
from jobshape_gen.description import ANY, Record
from jobshape_gen.diagnostics import Diagnostic, did_you_mean, quote
from jobshape_gen.source import Source

_COMBINING = ("$ref", "allOf", "anyOf", "dependentSchemas", "if", "oneOf")


def impossible_requirements(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Yield a warning for each property that is required but also forbidden."""
    for pointer, location in source.origins.items():
        node = tree.node(pointer)
        for index, name in enumerate(node.schema.get("required", ())):
            if any(each.is_false for each in node.for_property(name)):
                declared = node.schema.get("properties", {}).keys()
                remedy = "allow it, or remove it here" if name in declared else "declare it"
                remedy = did_you_mean(name, declared - {name}, remedy)
                message = f"{quote(name)} is required but not allowed, so nothing is valid here"
                yield (location / "required" / index).warning(f"{message}; {remedy}")


def impossible_properties(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Yield warnings for the declared properties that another subschema always rejects."""
    branches: dict[Term, Properties] = {}
    explained: set[tuple[Node, Node]] = set()
    # Outer subschemas come first, so that a remedy takes in all that is combined there.
    for node in map(tree.node, sorted(source.origins, key=len)):
        if not _combines_subschemas(node) or "object" not in node.kinds:
            continue
        atoms = closure((node,))
        choices = tuple(choice for atom in atoms for choice in atom.choices)
        properties, nodes = Properties(atoms, choices, branches), in_place(atoms)
        rejected: dict[tuple[Node, str], list[str]] = {}
        for name in properties.names():
            declared = [
                n.at("properties", name) for n in nodes if name in n.schema.get("properties", ())
            ]
            if not declared or properties.terms(name) or _is_ruled_out(name, declared, nodes):
                continue
            closers = list(_closers(name, nodes))
            is_certain = any(name in atom.schema.get("properties", ()) for atom in atoms)
            for closer, keyword in closers:
                # A clash within one branch is reported when that branch has its turn.
                if (is_certain or closer in atoms) and (closer, declared[0]) not in explained:
                    explained.add((closer, declared[0]))
                    rejected.setdefault((closer, keyword), []).append(name)
            if not closers and len(declared) > 1:
                other = source.origins[declared[0].pointer].position
                yield source.origins[declared[-1].pointer].warning(
                    f"no valid input can have {quote(name)}, since no value fits both this and "
                    f"its declaration at {other}; give them a type in common"
                )
        for (closer, keyword), names in rejected.items():
            yield _rejection(source, closer, keyword, names)


def _combines_subschemas(node: Node) -> bool:
    if node.schema.keys().isdisjoint(_COMBINING):
        return False
    has_own_rules = not node.schema.keys().isdisjoint(("properties", *CLOSING))
    return has_own_rules + len(node.always) + len(node.maybe) > 1


def _is_ruled_out(name: str, declared: list[Node], nodes: Term) -> bool:
    """Return whether the schema says outright that an object must not have a property."""
    return not all(each.kinds for each in declared) or any(
        node.schema.get("not") == {"required": [name]} for node in nodes
    )


def _closers(name: str, nodes: Term) -> Iterator[tuple[Node, str]]:
    """Yield each subschema and keyword that rejects a property because it does not declare it."""
    for node in nodes:
        for keyword in CLOSING:
            if node.schema.get(keyword) is False:
                seen = (node,) if keyword == "additionalProperties" else in_place((node,))
                if all(each.is_false for n in seen for each in n.for_property(name)):
                    yield node, keyword


def _rejection(source: Source, closer: Node, keyword: str, names: list[str]) -> Diagnostic:
    location = source.origins[closer.pointer]
    remedy = f'list each in the "properties" beside it, as in {quote({names[0]: {}})}'
    inside = {name for node in in_place((closer,)) for name in node.schema.get("properties", ())}
    if inside.issuperset(names) and location not in source.before_2019:
        remedy = 'write "unevaluatedProperties": false instead'
    return (location / keyword).warning(
        f"no valid input can have {quote(names)} here, since {keyword} rejects what other "
        f"subschemas declare; {remedy}"
    )


def open_root_branches(
    source: Source, root: Record, properties: Properties
) -> Iterator[Diagnostic]:
    """Yield a warning if fields of the root lose their types because a branch allows anything."""
    untyped = [field.wire for field in root.fields if field.shape == ANY]
    for choice in properties.choices:
        if choice.keyword not in ("oneOf", "anyOf"):
            continue
        nodes = in_place(node for branch in choice.branches for node in branch.nodes)
        typed = {
            name
            for node in nodes
            for name in node.schema.get("properties", ())
            if len(node.at("properties", name).kinds) < len(KINDS)
        }
        if lost := [name for name in untyped if name in typed]:
            # Closing each branch instead would reject whatever the branch inherits.
            remedy = 'add "unevaluatedProperties": false to the root'
            if source.origins["#"] in source.before_2019 or any(
                node.schema.keys() & {*CLOSING, "patternProperties"}
                for node in in_place(properties.atoms)
            ):
                remedy = (
                    f'declare them with those types in "properties" beside the {choice.keyword}'
                )
            yield (source.origins[choice.owner.pointer] / choice.keyword).warning(
                f"the fields {quote(lost)} have the type Any, since a branch that does not declare "
                f"a property allows any value for it; to get their types, {remedy}"
            )
