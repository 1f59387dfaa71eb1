"""Describes one job, and reports errors in its root schema and its `x-job` options."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from jobshape.codegen import is_credential, property_opts_out
from jobshape.model import Concurrency, Rate
from jobshape.table import Column, Layout

from jobshape_gen import names
from jobshape_gen.describe.closed_objects import open_root_branches
from jobshape_gen.describe.columns import describe_columns
from jobshape_gen.describe.nodes import KINDS, Tree
from jobshape_gen.describe.result import describe_result
from jobshape_gen.describe.schema import compiled_tree, describe_schema
from jobshape_gen.describe.secrets import with_shown_targets
from jobshape_gen.describe.shared.library import Library
from jobshape_gen.description import (
    ANY,
    NULL,
    TYPED_STRINGS,
    Alias,
    Array,
    DerivedUpgrade,
    Field,
    JobDescription,
    Literals,
    Record,
    Scalar,
    Shape,
    has_secret,
    unaliased,
    union,
)
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, did_you_mean, quote
from jobshape_gen.source import Source

MAX_PROPERTIES = 1000


def describe(
    source: Source,
    diagnostics: list[Diagnostic],
    accepted: JobDescription | None = None,
    library: Library | None = None,
) -> JobDescription:
    """Describe a job's input, result, options and table, and append any problems to `diagnostics`.

    The types keep the names that they have in `accepted`, which is the job's baseline. Without
    the project's `library`, the job is described as a project of its own.

    Raises:
        DiagnosticError: The schema is too broken to describe at all.
    """
    try:
        alone = [source] if source.renames is None else []
        return _describe(source, diagnostics, accepted, library or Library(alone))
    except RecursionError:
        message = "its choices and lists refer to one another too deeply; put objects between them"
        raise DiagnosticError(source.origins["#"].error(message)) from None


def _describe(
    source: Source, diagnostics: list[Diagnostic], accepted: JobDescription | None, library: Library
) -> JobDescription:
    tree = _object_tree(source, diagnostics)
    accepted_result = accepted.result if accepted else None
    shared = {n for each in (source, source.result) if each for n in library.names_for(each)}
    # A baseline has settled which of its input and its result gets a name that both want.
    is_baseline, reserved = source.renames is not None, set(shared)
    if source.result and not is_baseline:
        reserved.update(names.result_names(source.name))
        reserved.update(accepted_result.holder.namings if accepted_result else ())
    schema, properties = describe_schema(
        source,
        tree,
        names.input_name(source.name),
        library,
        diagnostics,
        accepted.input if accepted else None,
        reserved,
    )
    types = schema.types
    record = types[schema.name]
    assert isinstance(record, Record)
    diagnostics += open_root_branches(source, record, properties)

    if len(record.fields) > MAX_PROPERTIES:
        message = (
            f"{len(record.fields):,} top-level properties is past the limit of {MAX_PROPERTIES:,}"
        )
        diagnostics.append(
            (source.origins["#"] / "properties").error(f"{message}; group some in objects")
        )

    indexes = source.options.get("index", [])
    columns = describe_columns(record, properties, types, {n for each in indexes for n in each})
    fields = {field.wire: field for field in record.fields}
    diagnostics += _index_errors(source, fields, columns)
    diagnostics += _limit_errors(source, fields, types)
    targets = source.options.get("targets", "")
    if is_credential(targets) and not property_opts_out((tree.root,), targets):
        message = (
            f"x-job.targets names {quote(targets)}, which looks like a credential, but targets "
            'are shown; give it "writeOnly": false, or list identifiers instead'
        )
        diagnostics.append((source.origins["#"] / "x-job" / "targets").warning(message))
        schema = replace(schema, document=with_shown_targets(schema.document, targets))
    version = source.version
    job = JobDescription(
        name=source.name,
        module=names.module_name(source.name),
        version=version,
        input=schema,
        targets=source.options.get("targets"),
        target_shape=_target_shape(source, fields, types, diagnostics),
        coalesce=source.options.get("coalesce"),
        owner=source.options.get("owner"),
        concurrency=_concurrency(source.options.get("concurrency")),
        rate=_rate(source.options.get("rate")),
        digests=(*source.earlier, replace(source, document=tree.schema.document).digest()),
        table=Layout(
            name=names.table_name(source.name, version),
            columns=tuple(columns.values()),
            indexes=tuple(tuple(columns[n].name for n in each if n in columns) for each in indexes),
            comment=record.description,
        ),
        upgrade=DerivedUpgrade(source.property_renames),
        derived_steps=source.derived_steps,
    )
    if source.result is None:
        return job
    reserved = shared | (set() if is_baseline else set(types))
    result = describe_result(
        source.name, source.result, library, diagnostics, accepted_result, reserved
    )
    return replace(
        job, result=result, result_upgrade=DerivedUpgrade(source.result.property_renames)
    )


def _object_tree(source: Source, diagnostics: list[Diagnostic]) -> Tree:
    """Check that the root schema is an object, and return its tree. A missing type means object.

    Singer's schemas, among others, allow null for every value. At the root, that is ignored.
    """
    root, document = source.origins["#"], source.document
    kinds = Tree(document).root.kinds
    if not kinds:
        raise DiagnosticError(
            root.error("the root accepts no input at all; remove the contradiction")
        )
    if kinds not in ({"object"}, {"object", "null"}, set(KINDS)):
        problem = "allows more than objects" if "object" in kinds else "is not an object"
        remedy = 'set "type": "object", and make any other value a property of it'
        if "array" in kinds and "object" not in kinds:
            wrapped = '{"type": "object", "properties": {"items": {"type": "array", ...}}}'
            problem = "is an array, but a job's input is an object"
            remedy = f"wrap the array in a property, as in {wrapped}, or make one item the job"
        diagnostics.append((root / "type").error(f"the root {problem}; {remedy}"))
        if "object" not in kinds:
            raise DiagnosticError
    is_object = document.get("type") == "object"
    return compiled_tree(document if is_object else _with_object_type(document), root)


def _with_object_type(document: Mapping[str, object]) -> dict[str, object]:
    return {"$schema": document["$schema"], "type": "object"} | dict(document) | {"type": "object"}


def _unknown_property(option: str, name: str, fields: Mapping[str, Field]) -> str:
    remedy = did_you_mean(name, fields, "name one of the root's properties")
    return f"x-job.{option} names {quote(name)}, which is not a property; {remedy}"


def _target_shape(
    source: Source,
    fields: Mapping[str, Field],
    types: Mapping[str, Record | Alias],
    diagnostics: list[Diagnostic],
) -> Shape:
    """Return the type of one target, and report if `x-job.targets` names an unsuitable field."""
    name = source.options.get("targets")
    if name is None:
        return (NULL,)
    location = source.origins["#"] / "x-job" / "targets"
    if name not in fields:
        diagnostics.append(location.error(_unknown_property("targets", name, fields)))
        return ()
    field = fields[name]
    shape = unaliased(field.shape, types)
    arrays = [each for each in shape if isinstance(each, Array)]
    items = unaliased(union(*(s for each in arrays for s in (*each.prefix, each.rest))), types)
    kinds = {each.kind if isinstance(each, Scalar | Literals) else "other" for each in items}
    kinds = {"string" if kind in TYPED_STRINGS else kind for kind in kinds}

    problems = []
    # A field may be untyped only because an invalid keyword was reported and left out.
    is_already_reported = not source.is_complete and ANY in (shape, items)
    if not is_already_reported and (
        len(arrays) < len(shape) or not kinds or kinds - {"string", "integer"}
    ):
        problems.append(
            'is not an array of strings or integers; give it "type": "array" and such "items"'
        )
    if not field.required:
        problems.append('is optional; add it to "required"')
    if field.secret:
        problems.append("is writeOnly, but targets are shown; remove one of the two")
    diagnostics += (
        location.error(f"x-job.targets names {quote(name)}, which {each}") for each in problems
    )
    return union(tuple(map(Scalar, kinds)))


def _concurrency(option: Mapping[str, Any] | None) -> Concurrency | None:
    return Concurrency(by=tuple(option["by"]), limit=int(option["limit"])) if option else None


def _rate(option: Mapping[str, Any] | None) -> Rate | None:
    if option is None:
        return None
    # JSON has one kind of number, so 1.0 must give the same baseline and code as 1.
    seconds = float(option["seconds"])
    seconds = int(seconds) if seconds.is_integer() else seconds
    return Rate(by=tuple(option["by"]), limit=int(option["limit"]), seconds=seconds)


def _limit_errors(
    source: Source, fields: Mapping[str, Field], types: Mapping[str, Record | Alias]
) -> Iterator[Diagnostic]:
    """Report each unsuitable field in the `by` of `x-job.concurrency` or `x-job.rate`."""
    for option, position, name in source.limit_keys():
        location = source.origins["#"] / "x-job" / option / "by" / position
        start = f"x-job.{option}.by names {quote(name)}, which"
        if name not in fields:
            yield location.error(_unknown_property(f"{option}.by", name, fields))
        elif name == source.options.get("targets"):
            yield location.error(
                f"{start} lists the targets; they share their run's key, so name another property"
            )
        elif fields[name].secret or has_secret(fields[name].shape, types):
            yield location.error(
                f"{start} is or holds a writeOnly value; name a property that is not secret"
            )


def _index_errors(
    source: Source, fields: Mapping[str, Field], columns: Mapping[str, Column]
) -> Iterator[Diagnostic]:
    for number, index in enumerate(source.options.get("index", [])):
        for position, name in enumerate(index):
            location = source.origins["#"] / "x-job" / "index" / number / position
            start = f"x-job.index names {quote(name)}, which"
            if name not in fields:
                yield location.error(_unknown_property("index", name, fields))
            elif fields[name].secret:
                yield location.error(f"{start} is writeOnly and cannot be a filter; remove it")
            elif name not in columns:
                yield location.error(
                    f"{start} is past the limit of columns; index fewer properties"
                )
            elif columns[name].kind == "json" and (source.is_complete or fields[name].shape != ANY):
                yield location.error(
                    f"{start} is stored as JSON; index a property of one scalar type"
                )
