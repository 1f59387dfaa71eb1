"""Describes one job, and reports what its schema or `x-job` asks for that cannot be."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from jobshape.table import Column, Layout

from jobshape_gen import names
from jobshape_gen.describe.annotations import (
    default_holder,
    drop_invalid_defaults,
    impossible_requirements,
)
from jobshape_gen.describe.columns import describe_columns
from jobshape_gen.describe.nodes import KINDS, Tree
from jobshape_gen.describe.secrets import mark_secrets
from jobshape_gen.describe.shapes import Shapes
from jobshape_gen.description import (
    ANY,
    NULL,
    TYPED_FORMATS,
    Alias,
    Array,
    Field,
    JobDescription,
    Literals,
    Record,
    Scalar,
    Shape,
    names_in,
    unaliased,
    union,
)
from jobshape_gen.diagnostics import Diagnostic, Refused, did_you_mean, quote
from jobshape_gen.source import Source

MOST_PROPERTIES = 1000


def describe(source: Source, found: list[Diagnostic]) -> JobDescription:
    try:
        return _describe(source, found)
    except RecursionError:
        message = "its choices and lists refer to one another too deeply; put objects between them"
        raise Refused(source.origins["#"].fault(message)) from None


def _describe(source: Source, found: list[Diagnostic]) -> JobDescription:
    tree = _object_tree(source, found)
    found += drop_invalid_defaults(source, tree)
    found += impossible_requirements(source, tree)
    input_name = names.input_name(source.name)
    shapes = Shapes(tree, input_name, most_records=1000 + 4 * len(source.origins))
    types = _in_dependency_order(shapes.types, input_name)
    if any(tree.node(pointer).schema.get("writeOnly") for pointer in source.origins):
        types = mark_secrets(types, input_name, tree.root)
    record = types[input_name]
    assert isinstance(record, Record)

    if len(record.fields) > MOST_PROPERTIES:
        message = (
            f"{len(record.fields):,} top-level properties is past the limit of {MOST_PROPERTIES:,}"
        )
        found.append(
            (source.origins["#"] / "properties").fault(f"{message}; group some in objects")
        )
    for field in record.fields:
        holder = default_holder(shapes.root.unconditional(field.wire))
        if holder and not field.required and not field.default:
            message = "this default is not valid where it is used, so it is ignored; correct it"
            found.append((source.origins[holder.pointer] / "default").warning(message))

    indexes = source.options.get("index", [])
    columns = describe_columns(record, shapes.root, types, {n for each in indexes for n in each})
    fields = {field.wire: field for field in record.fields}
    found += _index_faults(source, fields, columns)
    version = int(source.options.get("version", 1))
    return JobDescription(
        name=source.name,
        module=names.module_name(source.name),
        version=version,
        targets=source.options.get("targets"),
        target_shape=_target_shape(source, fields, types, found),
        coalesce=source.options.get("coalesce"),
        schema=tree.schema.document,
        max_input_bytes=source.max_input_bytes,
        input_name=input_name,
        types=types,
        digests=(*source.earlier, replace(source, document=tree.schema.document).digest()),
        table=Layout(
            name=names.table_name(source.name, version),
            columns=tuple(columns.values()),
            indexes=tuple(tuple(columns[n].name for n in each if n in columns) for each in indexes),
            comment=record.description,
        ),
    )


def _object_tree(source: Source, found: list[Diagnostic]) -> Tree:
    """A root that names no type is taken to mean an object."""
    root, document = source.origins["#"], source.document
    kinds = Tree(document).root.kinds
    if not kinds:
        raise Refused(root.fault("the root accepts no input at all; remove the contradiction"))
    if kinds not in ({"object"}, set(KINDS)):
        problem = "allows more than objects" if "object" in kinds else "is not an object"
        remedy = 'set "type": "object", and make any other value a property of it'
        found.append((root / "type").fault(f"the root {problem}; {remedy}"))
        if "object" not in kinds:
            raise Refused
    tree = Tree(document if document.get("type") == "object" else _typed(document))
    try:
        tree.schema.validator("#")
    except ValueError as error:
        reason = str(error).splitlines()[0]
        raise Refused(
            root.fault(f"the validator refuses this schema: {reason}; correct it")
        ) from None
    return tree


def _typed(document: Mapping[str, object]) -> dict[str, object]:
    return {"$schema": document["$schema"], "type": "object"} | dict(document) | {"type": "object"}


def _in_dependency_order(
    types: Mapping[str, Record | Alias], root: str
) -> dict[str, Record | Alias]:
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


def _unknown(option: str, name: str, fields: Mapping[str, Field]) -> str:
    remedy = did_you_mean(name, fields, "name one of the root's properties")
    return f"x-job.{option} names {quote(name)}, which is not a property; {remedy}"


def _target_shape(
    source: Source,
    fields: Mapping[str, Field],
    types: Mapping[str, Record | Alias],
    found: list[Diagnostic],
) -> Shape:
    name = source.options.get("targets")
    if name is None:
        return (NULL,)
    place = source.origins["#"] / "x-job" / "targets"
    if name not in fields:
        found.append(place.fault(_unknown("targets", name, fields)))
        return ()
    field = fields[name]
    shape = unaliased(field.shape, types)
    arrays = [each for each in shape if isinstance(each, Array)]
    items = unaliased(union(*(s for each in arrays for s in (*each.prefix, each.rest))), types)
    kinds = {each.kind if isinstance(each, Scalar | Literals) else "other" for each in items}
    kinds = {"string" if kind in TYPED_FORMATS else kind for kind in kinds}

    problems = []
    is_follow_up = not source.is_whole and ANY in (shape, items)
    if not is_follow_up and (
        len(arrays) < len(shape) or not kinds or kinds - {"string", "integer"}
    ):
        problems.append(
            'is not an array of strings or integers; give it "type": "array" and such "items"'
        )
    if not field.required:
        problems.append('is optional; add it to "required"')
    if field.secret:
        problems.append("is writeOnly, but targets are shown; remove one of the two")
    found += (place.fault(f"x-job.targets names {quote(name)}, which {each}") for each in problems)
    return union(tuple(map(Scalar, kinds)))


def _index_faults(
    source: Source, fields: Mapping[str, Field], columns: Mapping[str, Column]
) -> Iterator[Diagnostic]:
    for number, index in enumerate(source.options.get("index", [])):
        for position, name in enumerate(index):
            place = source.origins["#"] / "x-job" / "index" / number / position
            start = f"x-job.index names {quote(name)}, which"
            if name not in fields:
                yield place.fault(_unknown("index", name, fields))
            elif fields[name].secret:
                yield place.fault(f"{start} is writeOnly and cannot be a filter; remove it")
            elif name not in columns:
                yield place.fault(f"{start} is past the limit of columns; index fewer properties")
            elif columns[name].kind == "json" and (source.is_whole or fields[name].shape != ANY):
                yield place.fault(f"{start} is stored as JSON; index a property of one scalar type")
