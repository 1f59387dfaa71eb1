"""Resolves each `$ref` among the local files and the metaschemas, without using the network."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, did_you_mean, quote
from jobshape_gen.load.documents import SUFFIXES, Document, Location, read_document
from jobshape_gen.load.drafts import DRAFTS, LATEST, Draft, draft_named, subschemas
from jobshape_gen.load.keywords import valid_keywords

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


class DocumentCache:
    """Reads the project's schema files, each only once however many jobs refer to it."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._read: dict[Path, Document | DiagnosticError] = {}

    def read(self, path: Path) -> Document:
        if path not in self._read:
            try:
                self._read[path] = read_document(path)
            except DiagnosticError as error:
                self._read[path] = error
        found = self._read[path]
        if isinstance(found, DiagnosticError):
            raise found
        return found

    def identified_as(self, uri: str) -> Document | None:
        """Return the metaschema or local file whose `$id` is `uri`, or None if there is none."""
        if urlsplit(uri).hostname == "json-schema.org":
            # This package is slow to import and rarely needed.
            from jsonschema_specifications import REGISTRY

            for known in REGISTRY:
                if known.partition("://")[2] == uri.partition("://")[2]:
                    return Document(known, known, REGISTRY.contents(known))
        for path in sorted(self._folder.rglob("*")):
            if path.suffix.lower() not in SUFFIXES or path.parent == self._folder / "baseline":
                continue
            try:
                document = self.read(path)
            except (DiagnosticError, OSError):
                continue
            top = document.value if isinstance(document.value, dict) else {}
            if str(top.get("$id", top.get("id"))).rstrip("#") == uri:
                return document
        return None


class _BrokenReference(Exception):
    pass


class Graph:
    """All the subschemas that one job's file reaches, checked and with references resolved."""

    def __init__(self, root: Document, documents: DocumentCache, diagnostics: list[Diagnostic]):
        self.subschemas: dict[Location, Subschema] = {}
        self._documents, self._diagnostics = documents, diagnostics
        self._resources: dict[str, Resource] = {}
        self._unresolved: list[Location] = []
        self._add_document(root, LATEST)
        for location in self._unresolved:  # This list grows as other files are reached.
            subschema = self.subschemas[location]
            assert isinstance(subschema.keywords, dict)
            for keyword in filter(subschema.keywords.__contains__, REFERENCES):
                try:
                    target = self._resolve(subschema.keywords[keyword], subschema.resource)
                    subschema.references[keyword] = target
                except _BrokenReference as broken:
                    diagnostics.append((location / keyword).error(str(broken)))
                except DiagnosticError as error:
                    diagnostics += error.diagnostics

    def _add_document(self, document: Document, draft: Draft) -> Resource:
        """Add a file's subschemas to the graph. `draft` applies if the file names none itself."""
        if document.uri not in self._resources:
            self._diagnostics += document.errors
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
                hint = f'{{"type": {quote(value)}}}' if isinstance(value, str) else "an object"
                self._diagnostics.append(
                    location.error(f"{quote(value)} is not a schema; write {hint}")
                )
            self.subschemas[location] = Subschema(resource, value is not False)
            return

        draft = resource.draft
        if "$schema" in value and (not location.steps or value.keys() & {"$id", "id"}):
            draft = draft_named(value["$schema"]) or self._unknown_draft(location / "$schema")
        keywords = valid_keywords(location, draft, self._diagnostics)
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

    def _unknown_draft(self, location: Location) -> Draft:
        names = ", ".join(draft.name for draft in DRAFTS)
        remedy = f"use one of {names}, such as {quote(LATEST.uri)}"
        self._diagnostics.append(
            location.error(f"{quote(location.value)} is not a known draft; {remedy}")
        )
        return LATEST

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

    def _resolve(self, reference: str, source: Resource) -> Location:
        address, _, fragment = reference.partition("#")
        try:
            resource = self._resource_at(address, source) if address else source
        except (ValueError, OSError):
            raise _BrokenReference(
                f"{quote(reference)} is not a usable address; correct the $ref"
            ) from None
        fragment = unquote(fragment)
        if fragment and not fragment.startswith("/"):
            if fragment in resource.anchors:
                return resource.anchors[fragment]
            remedy = did_you_mean(fragment, resource.anchors, 'a pointer starts with "#/"')
            raise _BrokenReference(f"$ref {quote(reference)} names no anchor; {remedy}")

        location = resource.location
        for token in fragment.split("/")[1:]:
            key, value = token.replace("~1", "/").replace("~0", "~"), location.value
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
        self._add(location, resource)
        return location

    def _resource_at(self, address: str, source: Resource) -> Resource:
        uri = urljoin(source.uri, address)
        if uri in self._resources:
            return self._resources[uri]
        # A relative address names a neighbouring file even where `$id` makes it look remote.
        nearby = urlsplit(urljoin(source.location.document.uri, address))
        is_relative = nearby.scheme == "file" and not urlsplit(address).scheme and not nearby.netloc
        path = Path(os.path.normpath(url2pathname(nearby.path)))
        if is_relative and path.is_file():
            return self._add_document(self._documents.read(path), source.draft)
        if document := self._documents.identified_as(uri):
            return self._add_document(document, source.draft)
        if is_relative:
            siblings = [each.name for each in path.parent.glob("*")]
            remedy = did_you_mean(path.name, siblings, "paths are relative to this file")
            raise _BrokenReference(f"$ref {quote(address)} names no file; {remedy}")
        raise _BrokenReference(
            f"$ref {quote(address)} is remote, and nothing is ever fetched; "
            "save a copy in a subfolder and refer to it by a relative path"
        )
