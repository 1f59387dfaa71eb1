"""Undoes a derived upgrade in a schema, which leaves the changes that a step must make."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from jobshape_gen.describe.job import describe
from jobshape_gen.describe.nodes import Node, Tree, in_place
from jobshape_gen.description import JobDescription, SchemaDescription
from jobshape_gen.load.bundle import Bundle
from jobshape_gen.load.sources import origins_in
from jobshape_gen.source import Source


def under_old_names(job: JobDescription) -> SchemaDescription:
    """Return a version's input schema with its renames undone, and converted definitions emptied.

    A rename in one branch of a choice is undone in all, so the result can guide the search for
    inputs, but proves nothing.
    """
    if not job.upgrade.rules:
        return job.input
    document = deepcopy(dict(job.input.document))
    nodes = [Tree(document).root]
    for node in nodes:  # This list grows as subschemas are reached.
        nodes += (each for _, each in node.subschemas())
    old_names: dict[Node, dict[str, str]] = {}
    for together in (in_place((node,)) for node in nodes):
        holders = {each.pointer for each in together}
        names = {r.new: r.old for r in job.renames if r.pointer.rsplit("/", 2)[0] in holders}
        for node in together if names else ():
            old_names.setdefault(node, {}).update(names)
    for node, names in old_names.items():
        _rename(node.schema, names)
    converted = {each.source for each in job.upgrade.conversions}
    for key, use in job.input.uses.items():
        if use.source in converted:
            document["$defs"][key] = {}
    origins = origins_in(Bundle(document, []), job.input.origins["#"])
    return describe(Source(job.name, {}, document, origins, True, job.input.max_bytes), []).input


def _rename(schema: dict[str, Any], names: dict[str, str]) -> None:
    def renamed(listed: list[str]) -> list[str]:
        return list(dict.fromkeys(names.get(each, each) for each in listed))

    for keyword in schema.keys() & {"properties", "dependentSchemas", "dependentRequired"}:
        schema[keyword] = {
            names.get(name, name): renamed(each) if isinstance(each, list) else each
            for name, each in schema[keyword].items()
        }
    if "required" in schema:
        schema["required"] = renamed(schema["required"])
