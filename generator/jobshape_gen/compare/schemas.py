"""Compares two revisions of one schema, without regard to the job that uses it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from jobshape.codegen import without_prose

from jobshape_gen.compare.changes.constraints import Constraints
from jobshape_gen.compare.changes.differences import Difference, Origin
from jobshape_gen.compare.changes.fields import field_differences, rename_difference
from jobshape_gen.compare.changes.origins import origin_of, with_origin, with_outer_origin
from jobshape_gen.compare.changes.pairing import PathPair, SchemaView, pair_paths
from jobshape_gen.compare.compatibility import SchemaPair, Verdict
from jobshape_gen.compare.paths import Path, format_path
from jobshape_gen.compare.secrets import ExampleSecrets
from jobshape_gen.describe.nodes import Tree
from jobshape_gen.description import DerivedUpgrade, Named, Record, SchemaDescription
from jobshape_gen.source import SHARED_VERSION


def compare_schemas(
    old: SchemaDescription,
    new: SchemaDescription,
    examples: Iterable[Any] = (),
    declared: DerivedUpgrade | None = None,
) -> tuple[Verdict, list[Difference]]:
    """Return the verdict on stored values, and the differences in rules and generated names.

    The verdict is on the values as they are stored, before any `declared` upgrade.
    """
    declared = declared or DerivedUpgrade()
    # The documents are compared as text, because in Python True == 1.
    is_same = repr(without_prose(old.document)) == repr(without_prose(new.document))
    # A new title renames a shared type, which other services import.
    is_same &= all(use.name == new.uses.get(key, use).name for key, use in old.uses.items())
    if is_same and not declared.rules:
        return Verdict("compatible"), []
    schemas = SchemaPair(old.document, new.document)
    verdict = schemas.verdict(examples)
    before, after = SchemaView(old, schemas.old), SchemaView(new, schemas.new, declared.renames)
    pairs = list(pair_paths(before, after))
    differences = [
        *_value_differences(pairs, Constraints(schemas, ExampleSecrets(old, new)), verdict),
        *_name_differences(pairs, before, after),
    ]
    return verdict, [*differences, *_other_declarations(declared, after, differences)]


def _other_declarations(
    declared: DerivedUpgrade, after: SchemaView, known: list[Difference]
) -> Iterator[Difference]:
    """Yield the conversions, and the renames in objects that have no pair of classes."""
    reported = {each.message for each in known if each.is_declared}
    for rename in declared.renames:
        difference = rename_difference((*rename.path, rename.new), rename.old)
        if difference.message not in reported:
            yield replace(difference, origin=origin_of(after, after.root.tree.node(rename.pointer)))
    keys = {use.source: key for key, use in after.schema.uses.items()}
    for each in declared.conversions:
        versions = f"from {each.from_version} to {each.from_version + 1}"
        yield Difference(
            each.path,
            f"{SHARED_VERSION} went {versions}, so the App must convert its stored values",
            ("inputs",),
            needs_version=True,
            origin=origin_of(after, after.root.at("$defs", keys[each.source])),
        )


def removed_properties(old: SchemaDescription, new: SchemaDescription) -> list[str]:
    """List the paths of the properties that only `old` declares, without those nested in them."""
    before, after = (SchemaView(each, Tree(dict(each.document)).root) for each in (old, new))
    paths = (
        format_path((*pair.path, field.wire))
        for pair in pair_paths(before, after)
        for match in pair.matches
        for field in match.lost
    )
    return list(dict.fromkeys(paths))


def _value_differences(
    pairs: list[PathPair], constraints: Constraints, verdict: Verdict
) -> list[Difference]:
    """Describe the changes to fields and allowed values, so that every break is explained."""
    # A path that no longer exists is already reported at its parent.
    root, pairs = pairs[0], [pair for pair in pairs if pair.new.shape]
    differences: list[Difference] = []
    for pair in pairs:
        found = (*constraints.differences(pair), *field_differences(pair, constraints))
        differences += (with_origin(each, pair) for each in found)
    differences = _without_nested_secrecy(differences)

    # Give an example for each path whose change nothing at or below it explains, innermost first.
    for narrowing in (False,) if verdict.kind == "compatible" else (True, False):
        relevant = (each for each in differences if "inputs" in each.affects or not narrowing)
        explained = {path for each in relevant for path in _prefixes(each.path)}
        for pair in reversed(pairs):
            if pair.path in explained:
                continue
            if example := constraints.example_difference(pair, narrowing=narrowing):
                if not pair.is_repeat:  # A class used at several paths is reported at the first.
                    differences.append(with_origin(example, pair))
                explained.update(_prefixes(pair.path))
    if verdict.kind != "compatible" and not any("inputs" in each.affects for each in differences):
        message = f"may refuse stored inputs ({verdict.reason})"
        differences.append(with_origin(Difference((), message, ("inputs",)), root))
    by_path = {pair.path: pair for pair in pairs}
    return [with_outer_origin(each, by_path) for each in differences]


def _without_nested_secrecy(differences: list[Difference]) -> list[Difference]:
    """Drop each change of writeOnly that is inside a value whose own writeOnly changed."""
    changed = {each.path for each in differences if each.topic == "secrecy"}
    return [
        each
        for each in differences
        if each.topic != "secrecy" or changed.isdisjoint(_prefixes(each.path)[:-1])
    ]


def _prefixes(path: Path) -> list[Path]:
    return [path[:length] for length in range(len(path) + 1)]


def _name_differences(
    pairs: list[PathPair], before: SchemaView, after: SchemaView
) -> Iterator[Difference]:
    """Yield the classes and aliases that were renamed or removed.

    The root class is left out, because it is named after the job.
    """
    old, new = before.schema, after.schema
    successors: dict[str, tuple[Path, str]] = {}
    for pair in reversed(pairs):
        classes = [(m.old.name, m.new[0].name) for m in pair.matches if m.new]
        for was, now in (*zip(pair.old.aliases, pair.new.aliases, strict=False), *classes):
            if was not in successors or successors[was][1] != was:
                successors[was] = pair.path, now
    first_paths: dict[str, Path] = {}
    if old.types.keys() - new.types.keys() - successors.keys():
        for pair in pair_paths(before, before):
            for variant in pair.old.shape:
                if isinstance(variant, Named):
                    first_paths.setdefault(variant.name, pair.path)
    for name, named in old.types.items():
        noun = "class" if isinstance(named, Record) else "alias"
        path, successor = successors.get(name, (first_paths.get(name, ()), None))
        if successor not in (None, name) and name != old.name:
            message = f"its {noun} {name} is now {successor}"
            origin = _renamed_definition(name, successor, old, after)
            yield Difference(path, message, ("names",), origin=origin)
        elif successor is None and name not in new.types:
            yield Difference(path, f"its {noun} {name} is gone", ("names",))


def _renamed_definition(
    was: str, now: str | None, old: SchemaDescription, after: SchemaView
) -> Origin | None:
    """Return the shared definition whose type had one name and has another, if there is one."""
    for key, use in after.schema.uses.items():
        earlier = old.uses.get(key)
        if earlier and was.startswith(earlier.name) and (now or "").startswith(use.name):
            return origin_of(after, after.root.at("$defs", key))
    return None
