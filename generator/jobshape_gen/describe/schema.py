"""Describes the types of one schema, without regard to the job that uses it."""

from __future__ import annotations

from collections.abc import Mapping

from jobshape_gen.describe.annotations import drop_invalid_defaults, impossible_requirements
from jobshape_gen.describe.members import Properties
from jobshape_gen.describe.nodes import Tree
from jobshape_gen.describe.secrets import mark_secrets
from jobshape_gen.describe.shapes import Shapes
from jobshape_gen.description import Alias, Named, Record, SchemaDescription, names_in
from jobshape_gen.diagnostics import Diagnostic
from jobshape_gen.source import Source


def describe_schema(
    source: Source, tree: Tree, name: str, diagnostics: list[Diagnostic]
) -> tuple[SchemaDescription, Properties]:
    """Work out the classes and aliases of an object schema.

    Args:
        source: The loaded schema, which gives the positions for warnings.
        tree: The subschemas of the source's document. Invalid defaults are removed from it.
        name: The name to give the root class.
        diagnostics: The list that warnings are appended to.

    Returns:
        The description, and the rules for the root's properties, from which columns are chosen.
    """
    diagnostics += drop_invalid_defaults(source, tree)
    diagnostics += impossible_requirements(source, tree)
    shapes = Shapes(tree, name, max_records=1000 + 4 * len(source.origins))
    types = _in_dependency_order(shapes.types, name)
    if any(tree.node(pointer).schema.get("writeOnly") for pointer in source.origins):
        types = mark_secrets(types, name, tree.root)
    schema = SchemaDescription(
        name=name,
        shape=(Named(name),),
        types=types,
        document=tree.schema.document,
        max_bytes=source.max_input_bytes,
    )
    return schema, shapes.root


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
