"""Describes the types of one schema, without regard to the job that uses it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jobshape.codegen import SHARED_NAME

from jobshape_gen.describe.annotation_checks import (
    drop_invalid_defaults,
    tied_annotations,
    unusable_defaults,
)
from jobshape_gen.describe.closed_objects import impossible_properties, impossible_requirements
from jobshape_gen.describe.loops import Loops, UnbreakableLoop
from jobshape_gen.describe.members import Properties
from jobshape_gen.describe.nodes import Node, Tree
from jobshape_gen.describe.ordering import in_dependency_order
from jobshape_gen.describe.pitfalls import untagged_branches, values_of_the_wrong_type
from jobshape_gen.describe.renaming import choose_names, with_names
from jobshape_gen.describe.secrets import Start, mark_listed_secrets, mark_secrets, with_write_only
from jobshape_gen.describe.shapes import Shapes
from jobshape_gen.describe.shared.library import Library
from jobshape_gen.describe.twins import merge_twins
from jobshape_gen.describe.type_names import DefinitionNames, TypeNames
from jobshape_gen.description import Named, Record, SchemaDescription, SharedUse
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.names import numbered
from jobshape_gen.secret_marks import is_secret
from jobshape_gen.source import Source

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location


def describe_schema(
    source: Source,
    tree: Tree,
    name: str,
    library: Library,
    diagnostics: list[Diagnostic],
    accepted: SchemaDescription | None,
    reserved: Collection[str],
) -> tuple[SchemaDescription, Properties]:
    """Work out the classes and aliases of an object schema.

    Args:
        source: The loaded schema, which gives the positions for warnings.
        tree: The subschemas of the source's document. Invalid defaults are removed from it,
            and listed secrets are marked.
        name: The name to give the root class.
        library: The project's shared definitions, whose types are used instead of described again.
        diagnostics: The list that warnings are appended to.
        accepted: The baseline's description, whose names the types keep.
        reserved: The names that none of the schema's own types may take.

    Returns:
        The description, and the rules for the root's properties, from which columns are chosen.
    """
    diagnostics += drop_invalid_defaults(source, tree)
    diagnostics += impossible_requirements(source, tree)
    diagnostics += impossible_properties(source, tree)
    diagnostics += values_of_the_wrong_type(source, tree)
    diagnostics += untagged_branches(source, tree)
    mark_listed_secrets(source, tree)
    loops, links = Loops(tree), library.link(source, tree)
    # A baseline's own copy of a definition that has changed since gets the types that it had then.
    recorded = {tree.root.at("$defs", key): use for key, use in source.shared.items()}
    retired = DefinitionNames("retired", {k: v.name for k, v in recorded.items() if k not in links})
    shapes, names = (
        Shapes(source.origins, loops.members, library.shapes, links),
        TypeNames(tree, name),
    )
    starts = shapes.describe_definitions(retired)
    properties = shapes.describe_root(tree.root, names)
    diagnostics += tied_annotations(source, shapes.records.ties)
    diagnostics += unusable_defaults(source, shapes.records.unusable_defaults.get(name, ()))

    known = ChainMap(shapes.types, library.types)
    if any(is_secret(tree.node(pointer).schema) for pointer in source.origins):
        starts.append(Start((Named(name),), tree.root, None))
        known.update(
            mark_secrets(known, starts, lambda n: library.owner_of(n) or retired.owner_of(n))
        )
    types = merge_twins(in_dependency_order(known, [name]), names.namings, tree)
    linked = {own: each for own, each in links.items() if own.definition_name}
    uses = {str(own.definition_name): library.use_of(each) for own, each in linked.items()}
    schema = SchemaDescription(
        name=name,
        shape=(Named(name),),
        types=in_dependency_order(types, [name]),
        document=_with_shared_names(
            with_write_only(_without_loops(source, tree, loops, diagnostics)), uses
        ),
        max_bytes=source.max_input_bytes,
        bundled=tree.schema.document,
        origins=source.origins,
        namings=names.namings,
        uses=uses if source.renames is None else source.shared,
    )
    if source.renames is None:
        renames = final = choose_names(schema, accepted, reserved)
    else:
        renames, final = dict(source.renames), _accepted_names(source, schema, retired, reserved)
    return _with_shared_types(replace(schema, renames=renames), final, library, links), properties


def _accepted_names(
    source: Source, schema: SchemaDescription, retired: DefinitionNames, reserved: Collection[str]
) -> dict[str, str]:
    """Return the final names of a baseline's own types, which give way only to `reserved`."""
    renames, nested = source.renames or {}, {v.name: v.nested for v in source.shared.values()}
    own = {name: renames.get(name, name) for name in schema.types if name in schema.namings}
    if len({schema.name, *own.values()}) <= len(own) or schema.name in renames:
        message = "this baseline gives two types one name; take the target branch's copy from git"
        raise DiagnosticError(source.origins["#"].error(message))
    kept = {
        name: nested[part.definition].get(part.nested, part.nested) or part.definition
        for name, part in retired.parts.items()
        if name in schema.types
    }
    wanted, taken = kept | own, {schema.name, *reserved}
    everyones = set(wanted.values())
    for name, first_choice in wanted.items():
        if first_choice in taken:
            wanted[name] = numbered(first_choice, lambda each: each in taken or each in everyones)
        taken.add(wanted[name])
    return wanted


def _with_shared_types(
    schema: SchemaDescription,
    names: Mapping[str, str],
    library: Library,
    links: Mapping[Node, Node],
) -> SchemaDescription:
    """Give the schema's own types their final names, and put the library's in place of the rest."""
    shared = {name: library.final(name) for name in schema.types if name in library.types}
    final = {**names, **{name: each.name for name, each in shared.items()}}
    types = (shared.get(name) or with_names(each, final) for name, each in schema.types.items())
    pointers = {theirs.pointer: own.pointer for own, theirs in links.items()}
    return replace(
        schema,
        types={each.name: each for each in types},
        namings={final.get(k, k): each for k, each in schema.namings.items() if k in schema.types},
        shared={
            each.name: tuple(pointers[p] for p in each.pointers) if isinstance(each, Record) else ()
            for each in shared.values()
        },
    )


def _with_shared_names(document: dict[str, Any], uses: Mapping[str, SharedUse]) -> dict[str, Any]:
    """Write each shared definition's name into it, for the OpenAPI document."""
    for key, use in uses.items():
        document["$defs"][key][SHARED_NAME] = use.name
    return document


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
