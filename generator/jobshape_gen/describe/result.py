"""Describes a job's result, as the one property of an object that holds it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from jobshape.codegen import RESULT, held_schema, retarget

from jobshape_gen import names
from jobshape_gen.describe.renaming import renamed
from jobshape_gen.describe.schema import compiled_tree, describe_schema
from jobshape_gen.describe.shared.library import Library
from jobshape_gen.description import Named, ResultDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.source import Source

_DEFINITION = "ResultValue"  # Baselines depend on this name, so it must not change.


def describe_result(
    job: str,
    source: Source,
    library: Library,
    diagnostics: list[Diagnostic],
    accepted: ResultDescription | None,
    reserved: Collection[str],
) -> ResultDescription:
    """Work out the classes and aliases of a result schema.

    Args:
        job: The job's name.
        source: The result's schema.
        library: The project's shared definitions.
        diagnostics: The list that warnings are appended to.
        accepted: The baseline's result, whose names the types keep.
        reserved: The other names of the module that the result's types go into.

    Raises:
        DiagnosticError: The schema is too broken to describe at all.
    """
    name, holder_name, like_name = names.result_names(job)
    root, source = source.origins["#"], _in_holder(source)
    tree = compiled_tree(source.document, root)
    if not tree.root.at("properties", RESULT).kinds:
        message = "x-job.result accepts no value at all; remove it or the contradiction"
        raise DiagnosticError(root.error(message))
    holder, _ = describe_schema(
        source,
        tree,
        holder_name,
        library,
        diagnostics,
        accepted.holder if accepted else None,
        reserved={name, like_name, *reserved},
    )
    result = ResultDescription(
        name, like_name, holder, held_schema(holder.document), held_schema(holder.bundled)
    )
    match result.field.shape:
        case (Named(only),) if only in holder.namings:
            # This name follows from the job's, so baselines do not record it.
            renames = {was: now for was, now in holder.renames.items() if now != only}
            return replace(result, holder=replace(renamed(holder, {only: name}), renames=renames))
    return result


def _in_holder(source: Source) -> Source:
    """Return the schema of an object whose one property is the result. `held_schema` undoes it."""
    key = names.numbered(_DEFINITION, source.document.get("$defs", {}).__contains__)
    own = f"#/$defs/{key}"
    body = retarget(source.document, lambda ref: own if ref == "#" else ref)
    draft, definitions = body.pop("$schema"), body.pop("$defs", {})
    document = {
        "$schema": draft,
        "type": "object",
        "properties": {RESULT: {"$ref": own}},
        "required": [RESULT],
        "additionalProperties": False,
        "$defs": {key: body, **definitions},
    }
    origins = dict.fromkeys(("#", f"#/properties/{RESULT}"), source.origins["#"])
    for pointer, location in source.origins.items():
        origins[pointer if pointer.startswith("#/$defs/") else own + pointer[1:]] = location
    return replace(source, document=document, origins=origins)
