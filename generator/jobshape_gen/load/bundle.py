"""Rewrites a job's schema, in any draft and any number of files, as one plain 2020-12 document.

The result has no `$id`, anchor or dynamic reference, so it means the same wherever it is
embedded: in a model, in OpenAPI or in TypeScript.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import unquote

from jobshape.codegen import OLDER_DRAFT, SCHEMA_MAP_KEYWORDS
from jobshape.codegen import Path as Steps

from jobshape_gen.diagnostics import DiagnosticError
from jobshape_gen.load.documents import Location
from jobshape_gen.load.drafts import CONTAINERS, Draft, subschemas
from jobshape_gen.load.references import REFERENCES, Graph, Subschema
from jobshape_gen.load.x_types import add_patterns
from jobshape_gen.names import ascii_name, numbered
from jobshape_gen.source import RENAMED_FROM

_RESOLVED = {
    "$anchor", "$dynamicAnchor", "$id", "$recursiveAnchor", "$schema", "$vocabulary", "id",
    "x-job", *CONTAINERS,
}  # fmt: skip
# A definition is copied once for each dynamic scope that reaches it, up to this limit.
_MAX_COPIES = 200

Scope: TypeAlias = tuple[tuple[str, Location], ...]
"""A dynamic scope: for each anchor name, the outermost anchor on the path to a subschema."""


@dataclass(frozen=True)
class Bundle:
    """A bundled schema. `origins` pairs each schema object in it with where that was written."""

    document: dict[str, Any]
    origins: list[tuple[dict[str, Any], Location]]


def bundle(graph: Graph, root: Location) -> Bundle:
    """Convert the schema at `root`, and all that it refers to, into one 2020-12 document."""
    return _Bundler(graph, root).run()


class _Bundler:
    def __init__(self, graph: Graph, root: Location):
        self._graph, self._root = graph, root
        self._names: dict[tuple[Location, Scope], str] = {}
        self._taken: set[str] = set()
        self._copies: dict[Location, int] = {}
        self._waiting: list[tuple[Location, Scope]] = []
        self._written: list[tuple[dict[str, Any], Location, Scope]] = []

    def run(self) -> Bundle:
        body = self._convert(self._root, ())
        if isinstance(body, bool):
            body = {} if body else {"not": {}}
        definitions = {}
        for key in self._waiting:  # This list grows as definitions are converted.
            definitions[self._names[key]] = self._convert(*key)
        # A subschema that is used inline and also referred to is kept only in `$defs`, so that it
        # becomes one type.
        for written, location, scope in self._written:
            name = self._names.get((location, scope))
            if name is not None and written is definitions[name]:
                written.pop(RENAMED_FROM, None)  # It is about the property, not about its type.
            elif name is not None and written is not body:
                kept = {key: written[key] for key in written.keys() & {RENAMED_FROM}}
                written.clear()
                written.update({"$ref": f"#/$defs/{name}", **kept})
        return Bundle(
            body | ({"$defs": definitions} if definitions else {}),
            [(written, location) for written, location, _ in self._written],
        )

    def _enter(self, location: Location, scope: Scope) -> Scope:
        """Return the scope with the dynamic anchors of a location's resource added."""
        anchors = self._graph.subschemas[location].resource.dynamic_anchors
        return tuple(sorted((anchors | dict(scope)).items())) if anchors else scope

    def _convert(self, location: Location, scope: Scope) -> Any:
        subschema = self._graph.subschemas[location]
        if isinstance(subschema.keywords, bool):
            return subschema.keywords
        scope = self._enter(location, scope)
        schema: dict[str, Any] = {}
        targets = []
        for keyword, value in subschema.keywords.items():
            if keyword in REFERENCES:
                if keyword in subschema.references:
                    targets.append(self._refer(self._target(subschema, keyword, scope), scope))
                    schema["$ref"] = targets[0]
            elif keyword not in _RESOLVED:
                schema[keyword] = value.copy() if isinstance(value, dict | list) else value
                for steps, _ in subschemas(keyword, value):
                    converted = self._convert(location.below((keyword, *steps)), scope)
                    if steps:
                        schema[keyword][steps[0]] = converted
                    else:
                        schema[keyword] = converted
        for target in targets[1:]:
            schema.setdefault("allOf", []).append({"$ref": target})
        _modernise(schema, subschema.resource.draft)
        add_patterns(schema)
        self._written.append((schema, location, scope))
        return schema

    def _target(self, source: Subschema, keyword: str, scope: Scope) -> Location:
        """Return what a reference keyword points to, resolving dynamic references in `scope`."""
        assert isinstance(source.keywords, dict)
        target = source.references[keyword]
        name = unquote(source.keywords[keyword].partition("#")[2])
        is_dynamic = self._graph.subschemas[target].resource.dynamic_anchors.get(name) == target
        return dict(scope).get(name, target) if keyword != "$ref" and is_dynamic else target

    def _refer(self, location: Location, scope: Scope) -> str:
        """Return the `$ref` for a subschema, and queue the subschema for `$defs` if it is new."""
        key = location, self._enter(location, scope)
        # A job's root gets "type": "object" added later, so "#" means the same as the source only
        # if the source already has that type. A result, which is not its file's root, gets nothing.
        if key == (self._root, self._enter(self._root, ())) and (
            location.steps or location.value.get("type") == "object"
        ):
            return "#"
        if key not in self._names:
            self._copies[location] = self._copies.get(location, 0) + 1
            if self._copies[location] > _MAX_COPIES:
                message = f"this has more than the limit of {_MAX_COPIES} dynamic scopes; use $ref"
                raise DiagnosticError(location.error(message))
            self._names[key] = numbered(
                _name_of(location.document.uri, location.steps), self._taken.__contains__
            )
            self._taken.add(self._names[key])
            self._waiting.append(key)
        return f"#/$defs/{self._names[key]}"


@lru_cache(maxsize=1024)
def _name_of(uri: str, steps: Steps) -> str:
    """Choose a `$defs` name for a subschema from its key, or else from its file's name."""
    named = [
        str(steps[i])
        for i in range(1, len(steps))
        if steps[i - 1] in {*SCHEMA_MAP_KEYWORDS, *CONTAINERS}
    ]
    stem = unquote(PurePosixPath(uri).name).partition(".")[0]
    return ascii_name(named[-1] if named else str(steps[-1]) if steps else stem)


def _modernise(schema: dict[str, Any], draft: Draft) -> None:
    """Rewrite the keywords of an older draft as their 2020-12 equivalents, in place."""
    for name, needs in schema.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        if name in schema.setdefault(keyword, {}):
            schema.setdefault("allOf", []).append({keyword: {name: needs}})
        else:
            schema[keyword][name] = needs

    rest = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        if prefix := schema.pop("items"):
            schema["prefixItems"] = prefix
        if rest is not None:
            schema["items"] = rest

    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)

    if draft.number == 19 and "contains" in schema:
        # Before 2020-12, the items that `contains` matched still count as unevaluated.
        counted = {
            k: schema.pop(k) for k in ("contains", "minContains", "maxContains") if k in schema
        }
        schema.setdefault("allOf", []).append({"not": {"not": counted}})

    older = {}
    types = schema.get("type", [])
    if draft.number == 4 and "integer" in types and "number" not in types:
        older["type"] = types
    if draft.number == 7:
        older = {
            key: schema[key] for key in ("contentEncoding", "contentMediaType") if key in schema
        }
    if older:
        schema[OLDER_DRAFT] = {"$schema": draft.uri, **older}
