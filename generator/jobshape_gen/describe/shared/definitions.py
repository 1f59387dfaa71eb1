"""Gathers the shared definitions of all the jobs' bundles into one schema document."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from jobshape.codegen import pointer_below

from jobshape_gen.describe.nodes import Node, Tree
from jobshape_gen.source import Source

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

Address = tuple[str, tuple[str | int, ...]]
"""A file's URI and the steps to a subschema in it. It identifies a definition across jobs."""


def address_of(location: Location) -> Address:
    return location.document.uri, location.steps


@dataclass(frozen=True, eq=False)
class Definition:
    """A shared definition, as the first job that uses it has bundled it.

    Attributes:
        file: The file that has the definition, relative to the schema folder.
        source: That job's input or result.
        node: The definition in the bundle of `source`.
    """

    file: PurePosixPath
    source: Source
    node: Node

    @property
    def location(self) -> Location:
        return self.source.origins[self.node.pointer]

    @property
    def reference(self) -> str:
        """The `$ref` that leads to the definition from the schema folder."""
        steps = self.location.steps
        return f"{self.file}{pointer_below('#', *steps) if steps else ''}"


def find_definitions(sources: Iterable[Source], folder: Path) -> dict[Address, Definition]:
    """Find each definition that a job takes from another file, and all that those refer to."""
    found: dict[Address, Definition] = {}
    for source in sources:
        origins = (source.origins[f"#/$defs/{key}"] for key in source.document.get("$defs", ()))
        if all(address_of(each) in found for each in origins):
            continue
        own_file, root = source.origins["#"].document, Tree(source.document).root
        uses = {each: set(each.references()) for each in root.each("$defs")}
        # A definition that leads back to the job's root is as much the job's own as the root is.
        own = _leading_to(root, uses)
        shared = [
            each
            for each in uses
            if each not in own and source.origins[each.pointer].document is not own_file
        ]
        seen = set(shared)
        for node in shared:  # This list grows as definitions in the job's own file are reached.
            shared += sorted(uses[node] - seen, key=lambda each: each.pointer)
            seen |= uses[node]
            location = source.origins[node.pointer]
            if _has_address(node) and address_of(location) not in found:
                file = _relative(location.document.uri, folder)
                found[address_of(location)] = Definition(file, source, node)
    return dict(sorted(found.items(), key=lambda item: item[1].reference))


def _has_address(definition: Node) -> bool:
    """Return False for `true` and `false`, whose position a bundle does not record."""
    return isinstance(definition.tree.schema.lookup(definition.pointer), dict)


def _leading_to(target: Node, uses: Mapping[Node, set[Node]]) -> set[Node]:
    users: dict[Node, list[Node]] = {}
    for user, used in uses.items():
        for each in used:
            users.setdefault(each, []).append(user)
    found, waiting = set[Node](), [target]
    while waiting:
        fresh = set(users.get(waiting.pop(), ())) - found
        found |= fresh
        waiting += fresh
    return found


def _relative(uri: str, folder: Path) -> PurePosixPath:
    parts = urlsplit(uri)
    if parts.scheme == "file":
        try:
            return PurePosixPath(Path(os.path.relpath(url2pathname(parts.path), folder)).as_posix())
        except ValueError:  # On Windows, no relative path leads to another drive.
            pass
    return PurePosixPath(unquote(parts.path).lstrip("/"))


def gather(
    definitions: Mapping[Address, Definition], names: Mapping[Address, str]
) -> tuple[dict[str, Any], dict[str, Location]]:
    """Copy the definitions under their names, and map each subschema's pointer to its origin."""
    origins: dict[str, Location] = {}

    def copy(node: Node, pointer: str, source: Source, parent: Location | None) -> Any:
        origins[pointer] = location = source.origins[node.pointer]
        if not _has_address(node):
            return not node.is_false
        # One job may have inline what another refers to. It must become one type for both.
        if parent not in (None, location) and address_of(location) in names:
            return {"$ref": f"#/$defs/{names[address_of(location)]}"}
        schema = {k: v.copy() if isinstance(v, dict | list) else v for k, v in node.schema.items()}
        for steps, inner in node.subschemas():
            holder = schema[steps[0]] if steps[1:] else schema
            holder[steps[-1]] = copy(inner, pointer_below(pointer, *steps), source, location)
        if "$ref" in schema:
            target = node.always[0]
            if _has_address(target):
                schema["$ref"] = f"#/$defs/{names[address_of(source.origins[target.pointer])]}"
            else:
                name = "false" if target.is_false else "true"
                schema["$ref"] = f"#/$defs/{name}"
                constants[name], origins[f"#/$defs/{name}"] = not target.is_false, location
        return schema

    constants: dict[str, bool] = {}
    copies = {
        names[address]: copy(each.node, f"#/$defs/{names[address]}", each.source, None)
        for address, each in definitions.items()
    }
    return dict(sorted((copies | constants).items())), origins
