"""Describes the types of one schema, without regard to the job that uses it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from jobshape.codegen import rewrite

from jobshape_gen.describe.annotation_checks import (
    drop_invalid_defaults,
    tied_annotations,
    unusable_defaults,
)
from jobshape_gen.describe.closed_objects import impossible_properties, impossible_requirements
from jobshape_gen.describe.loops import Loops, UnbreakableLoop
from jobshape_gen.describe.members import Properties
from jobshape_gen.describe.nodes import Tree
from jobshape_gen.describe.pitfalls import untagged_branches, values_of_the_wrong_type
from jobshape_gen.describe.renaming import choose_names, renamed
from jobshape_gen.describe.secrets import mark_listed_secrets, mark_secrets
from jobshape_gen.describe.shapes import Shapes
from jobshape_gen.description import Alias, Named, Record, SchemaDescription, names_in
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.secret_marks import is_secret
from jobshape_gen.source import Source

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location


def describe_schema(
    source: Source,
    tree: Tree,
    name: str,
    diagnostics: list[Diagnostic],
    accepted: SchemaDescription | None = None,
    reserved: Collection[str] = (),
) -> tuple[SchemaDescription, Properties]:
    """Work out the classes and aliases of an object schema.

    Args:
        source: The loaded schema, which gives the positions for warnings.
        tree: The subschemas of the source's document. Invalid defaults are removed from it,
            and listed secrets are marked.
        name: The name to give the root class.
        diagnostics: The list that warnings are appended to.
        accepted: The baseline's description, whose names the types keep.
        reserved: The names that no type may take.

    Returns:
        The description, and the rules for the root's properties, from which columns are chosen.
    """
    diagnostics += drop_invalid_defaults(source, tree)
    diagnostics += impossible_requirements(source, tree)
    diagnostics += impossible_properties(source, tree)
    diagnostics += values_of_the_wrong_type(source, tree)
    diagnostics += untagged_branches(source, tree)
    mark_listed_secrets(source, tree)
    loops = Loops(tree)
    shapes = Shapes(tree, source.origins, name, loops=loops.members)
    diagnostics += tied_annotations(source, shapes.ties)
    diagnostics += unusable_defaults(source, shapes.unusable_defaults)
    types = _in_dependency_order(shapes.types, name)
    if any(is_secret(tree.node(pointer).schema) for pointer in source.origins):
        types = mark_secrets(types, name, tree.root)
    schema = SchemaDescription(
        name=name,
        shape=(Named(name),),
        types=types,
        document=rewrite(_without_loops(source, tree, loops, diagnostics), _with_write_only),
        max_bytes=source.max_input_bytes,
        bundled=tree.schema.document,
        origins=source.origins,
        namings=shapes.namings,
    )
    renames = source.renames
    if renames is None:
        renames = choose_names(schema, accepted, reserved)
    final = renamed(schema, renames)
    if len(final.types) < len(types) or name in renames:
        message = "this baseline gives two types one name; take the target branch's copy from git"
        raise DiagnosticError(source.origins["#"].error(message))
    return final, shapes.root


def compiled_tree(document: dict[str, Any], root: Location) -> Tree:
    """Return a document's tree, or raise DiagnosticError if the validator cannot compile it."""
    tree = Tree(document)
    try:
        tree.schema.validator("#")
    except ValueError as error:
        reason = str(error).splitlines()[0]
        raise DiagnosticError(
            root.error(f"the validator refuses this schema: {reason}; correct it")
        ) from None
    return tree


def _without_loops(
    source: Source, tree: Tree, loops: Loops, diagnostics: list[Diagnostic]
) -> dict[str, Any]:
    try:
        return loops.removed()
    except UnbreakableLoop as loop:
        message = (
            "this schema applies itself to the same value again, which other validators do for "
            "ever; move what the branches share into a definition without the oneOf or anyOf, and "
            "refer to that from each branch"
        )
        diagnostics.append(source.origins[loop.pointer].error(message))
        return tree.schema.document


def _with_write_only(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"writeOnly": True} if is_secret(schema) else schema


def _in_dependency_order(
    types: Mapping[str, Record | Alias], root: str
) -> dict[str, Record | Alias]:
    """Order the types that `root` uses so that each follows those it uses, except in cycles."""
    ordered: dict[str, Record | Alias] = {}
    entered = {root}
    stack = [(root, iter(names_in(types[root])))]
    while stack:
        name, needs = stack[-1]
        needed = next((each for each in needs if each not in entered), None)
        if needed is None:
            ordered[name] = types[stack.pop()[0]]
        else:
            entered.add(needed)
            stack.append((needed, iter(names_in(types[needed]))))
    return ordered
