"""Resolves each `$ref` among the local files and the metaschemas, without using the network."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urljoin

from jobshape.codegen import steps_of

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, did_you_mean, quote
from jobshape_gen.load.documents import Document, Location
from jobshape_gen.load.drafts import CONTAINERS, LATEST, Draft, subschemas
from jobshape_gen.load.keywords import not_a_schema
from jobshape_gen.load.local_files import DocumentCache, NotFound
from jobshape_gen.load.metaschemas import DRAFT_SETTINGS, draft_behind
from jobshape_gen.load.openapi import openapi_draft
from jobshape_gen.load.wrappers import fragment_of, wrapped_schemas

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


@dataclass(eq=False)
class Resource:
    """A schema that references are resolved against: a file, or a subschema with its own `$id`."""

    location: Location
    uri: str
    draft: Draft
    anchors: dict[str, Location] = field(default_factory=dict)
    # A `$recursiveAnchor` is stored under the empty name.
    dynamic_anchors: dict[str, Location] = field(default_factory=dict)


@dataclass(frozen=True)
class Subschema:
    """A subschema's valid keywords, and the targets of its reference keywords."""

    resource: Resource
    keywords: dict[str, Any] | bool
    references: dict[str, Location] = field(default_factory=dict)  # Broken references are left out.


def _foreign_content(root: Location) -> Location | None:
    """Return the first schema inside a file of another format, or None if the file is a schema."""
    inner = [] if root.steps else wrapped_schemas(root)
    return next((each for each in inner if each.steps[0] not in CONTAINERS), None)


class _BrokenReference(Exception):
    pass


class Graph:
    """All the subschemas that one job's file reaches, checked and with references resolved.

    `assumed` is the draft for a `$schema` that leads to no known one, or None to report it.
    """

    def __init__(
        self,
        root: Document,
        documents: DocumentCache,
        diagnostics: list[Diagnostic],
        assumed: Draft | None,
    ):
        self._assumed = assumed
        # These schemas are inside a file of another format, and were reached only by a pointer.
        self._wrapped: list[Location] = []
        self.subschemas: dict[Location, Subschema] = {}
        self._documents, self._diagnostics = documents, diagnostics
        self._resources: dict[str, Resource] = {}
        self._unresolved: list[Location] = []
        self._root = self._add_document(root, LATEST)
        self._resolve_references()

    def add_embedded(self, location: Location) -> None:
        """Add a schema that the job's file holds outside its keywords, as in `x-job.result`."""
        resource, value = self._root, location.value
        if isinstance(value, dict) and "$schema" in value:
            resource = replace(resource, draft=self._draft_at(location / "$schema"))
        self._wrapped.append(location)
        self._add(location, resource)
        self._resolve_references()

    def _resolve_references(self) -> None:
        for location in self._unresolved:  # This list grows as other files are reached.
            subschema = self.subschemas[location]
            assert isinstance(subschema.keywords, dict)
            for keyword in filter(subschema.keywords.__contains__, REFERENCES):
                try:
                    target = self._resolve(subschema.keywords[keyword], location)
                    subschema.references[keyword] = target
                except _BrokenReference as broken:
                    self._diagnostics.append((location / keyword).error(str(broken)))
                except DiagnosticError as error:
                    self._diagnostics += error.diagnostics
        self._unresolved.clear()

    def _add_document(self, document: Document, draft: Draft) -> Resource:
        """Add a file's subschemas to the graph. `draft` applies if the file names none itself."""
        if document.uri not in self._resources:
            self._diagnostics += document.errors
            draft = openapi_draft(document.value) or draft
            resource = Resource(Location(document), document.uri, draft)
            self._resources[document.uri] = resource
            self._add(resource.location, resource)
        return self._resources[document.uri]

    def _add(self, location: Location, resource: Resource) -> None:
        if location in self.subschemas:
            return
        value = location.value
        if not isinstance(value, dict):
            if not isinstance(value, bool):
                self._diagnostics.append(not_a_schema(location))
            self.subschemas[location] = Subschema(resource, value is not False)
            return

        draft = resource.draft
        if "$schema" in value and (not location.steps or value.keys() & {"$id", "id"}):
            draft = self._draft_at(location / "$schema")
        # The top level of a wrapper is in another format, so its keys are not mistaken keywords.
        is_wrapper = not location.steps and _foreign_content(location)
        keywords, problems = self._documents.checked_keywords(location, draft)
        self._diagnostics += () if is_wrapper else problems
        resource = self._identify(location, keywords, resource, draft)
        for keyword in REFERENCES:
            # Draft 4's metaschema does not check that a reference is a string.
            if not isinstance(keywords.get(keyword, ""), str):
                self._diagnostics.append(
                    (location / keyword).error(f"{keyword} should be a string")
                )
                del keywords[keyword]
        self.subschemas[location] = Subschema(resource, keywords)
        if keywords.keys() & REFERENCES:
            self._unresolved.append(location)
        for keyword in filter(draft.keywords.__contains__, value):
            for steps, _ in subschemas(keyword, value[keyword]):
                self._add(location.below((keyword, *steps)), resource)

    def _draft_at(self, location: Location) -> Draft:
        draft = draft_behind(location.value, location.document, self._documents) or self._assumed
        if draft is None:
            drafts = ", ".join(DRAFT_SETTINGS)
            message = (
                f"{quote(location.value)} is not a known draft or a local metaschema; name a draft "
                f"such as {quote(LATEST.uri)}, save the metaschema in a subfolder, or set "
                f'draft = "4" in [tool.jobshape] to the draft to assume ({drafts})'
            )
            self._diagnostics.append(location.error(message))
        return draft or LATEST

    def _identify(
        self, location: Location, keywords: dict[str, Any], resource: Resource, draft: Draft
    ) -> Resource:
        """Register a subschema's `$id` and anchors, and return the resource that it belongs to."""
        address, _, anchor = keywords.get(draft.id_keyword, "").partition("#")
        if not location.steps:
            resource.draft = draft
        elif address:
            resource = Resource(location, resource.uri, draft)
        if address:
            try:
                resource.uri = urljoin(resource.uri, address)
            except ValueError:
                message = f"{quote(address)} is not a URI; correct or remove it"
                self._diagnostics.append((location / draft.id_keyword).error(message))
            self._resources.setdefault(resource.uri, resource)
        for name in (anchor, keywords.get("$anchor"), keywords.get("$dynamicAnchor")):
            if name:
                resource.anchors.setdefault(name, location)
        if "$dynamicAnchor" in keywords:
            resource.dynamic_anchors.setdefault(keywords["$dynamicAnchor"], location)
        if keywords.get("$recursiveAnchor") is True and location == resource.location:
            resource.dynamic_anchors[""] = location
        return resource

    def _resolve(self, reference: str, referrer: Location) -> Location:
        source = self.subschemas[referrer].resource
        address, _, fragment = reference.partition("#")
        try:
            resource = self._resource_at(address, source) if address else source
        except NotFound as error:
            raise _BrokenReference(f"$ref {quote(address)} {error}") from None
        except (ValueError, OSError):
            raise _BrokenReference(
                f"{quote(reference)} is not a usable address; correct the $ref"
            ) from None
        if address and not fragment and (inner := _foreign_content(resource.location)):
            remedy = f"write {quote(address + fragment_of(inner))}"
            raise _BrokenReference(f"$ref {quote(address)} only wraps a schema; {remedy}")
        fragment = unquote(fragment)
        if fragment and not fragment.startswith("/"):
            if fragment in resource.anchors:
                return resource.anchors[fragment]
            remedy = did_you_mean(fragment, resource.anchors, 'a pointer starts with "#/"')
            raise _BrokenReference(f"$ref {quote(reference)} names no anchor; {remedy}")

        try:
            return self._follow(reference, resource.location, resource)
        except _BrokenReference:
            # A schema that was pasted into another file still points from its own root.
            for root in () if address else self._wrapped:
                if Location(referrer.document, referrer.steps[: len(root.steps)]) == root:
                    with suppress(_BrokenReference):
                        return self._follow(reference, root, resource)
            raise

    def _follow(self, reference: str, location: Location, resource: Resource) -> Location:
        """Return where the JSON pointer in a reference leads, starting from `location`."""
        fragment = unquote(reference.partition("#")[2])
        # Strictly, "#/" names the key "", but people write it for the whole schema.
        if fragment == "/" and isinstance(location.value, dict) and "" not in location.value:
            return location
        for key in steps_of(fragment):
            value = location.value
            options = list(map(str, range(len(value)))) if isinstance(value, list) else value
            if not isinstance(value, dict | list) or key not in options:
                known = options if isinstance(value, dict) else ()
                remedy = did_you_mean(key, known, "define it or correct the pointer")
                raise _BrokenReference(
                    f"$ref {quote(reference)} is broken: there is no {quote(key)}; {remedy}"
                )
            location /= int(key) if isinstance(value, list) else key
            if location in self.subschemas:
                resource = self.subschemas[location].resource
        # The target may be under an unknown keyword, and so not added yet.
        if location not in self.subschemas:
            self._wrapped.append(location)
            self._add(location, resource)
        return location

    def _resource_at(self, address: str, source: Resource) -> Resource:
        uri = urljoin(source.uri, address)
        if uri in self._resources:
            return self._resources[uri]
        document = self._documents.find(address, source.uri, source.location.document)
        return self._add_document(document, source.draft)
