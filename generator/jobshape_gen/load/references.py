"""Finds what each `$ref` names, among local files and the metaschemas. Nothing is fetched."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

from jobshape_gen.diagnostics import Diagnostic, Refused, did_you_mean, quote
from jobshape_gen.load.documents import SUFFIXES, Document, Place, read_document
from jobshape_gen.load.drafts import DRAFTS, LATEST, Draft, draft_named, subschemas
from jobshape_gen.load.keywords import sound_keywords

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


@dataclass(eq=False)
class Resource:
    """A file, or a part of one with an `$id` of its own."""

    place: Place
    uri: str
    draft: Draft
    anchors: dict[str, Place] = field(default_factory=dict)
    dynamic_anchors: dict[str, Place] = field(default_factory=dict)  # $recursiveAnchor is "".


@dataclass(frozen=True)
class Subschema:
    resource: Resource
    keywords: dict[str, Any] | bool
    references: dict[str, Place] = field(default_factory=dict)  # Without the broken ones.


class Library:
    """The project's files, each read once however many jobs name it."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._read: dict[Path, Document | Refused] = {}

    def read(self, path: Path) -> Document:
        if path not in self._read:
            try:
                self._read[path] = read_document(path)
            except Refused as refused:
                self._read[path] = refused
        found = self._read[path]
        if isinstance(found, Refused):
            raise found
        return found

    def identified_as(self, uri: str) -> Document | None:
        """The local file whose `$id` is this address, or the metaschema that has it."""
        if urlsplit(uri).hostname == "json-schema.org":
            from jsonschema_specifications import REGISTRY  # Slow to import, and rarely needed.

            for known in REGISTRY:
                if known.partition("://")[2] == uri.partition("://")[2]:
                    return Document(known, known, REGISTRY.contents(known))
        for path in sorted(self._folder.rglob("*")):
            if path.suffix.lower() not in SUFFIXES or path.parent == self._folder / "baseline":
                continue
            try:
                document = self.read(path)
            except (Refused, OSError):
                continue
            top = document.value if isinstance(document.value, dict) else {}
            if str(top.get("$id", top.get("id"))).rstrip("#") == uri:
                return document
        return None


class _Broken(Exception):
    pass


class Graph:
    """Every subschema that one job's file reaches, checked, with its references resolved."""

    def __init__(self, root: Document, library: Library, found: list[Diagnostic]):
        self.subschemas: dict[Place, Subschema] = {}
        self._library, self._found = library, found
        self._resources: dict[str, Resource] = {}
        self._unresolved: list[Place] = []
        self._add_document(root, LATEST)
        for place in self._unresolved:  # Grows as other files are reached.
            subschema = self.subschemas[place]
            assert isinstance(subschema.keywords, dict)
            for keyword in filter(subschema.keywords.__contains__, REFERENCES):
                try:
                    target = self._resolve(subschema.keywords[keyword], subschema.resource)
                    subschema.references[keyword] = target
                except _Broken as broken:
                    found.append((place / keyword).fault(str(broken)))
                except Refused as refused:
                    found += refused.diagnostics

    def _add_document(self, document: Document, draft: Draft) -> Resource:
        """A file that names no draft has that of the schema which refers to it."""
        if document.uri not in self._resources:
            self._found += document.faults
            resource = Resource(Place(document), document.uri, draft)
            self._resources[document.uri] = resource
            self._add(resource.place, resource)
        return self._resources[document.uri]

    def _add(self, place: Place, resource: Resource) -> None:
        if place in self.subschemas:
            return
        value = place.value
        if not isinstance(value, dict):
            if not isinstance(value, bool):
                hint = f'{{"type": {quote(value)}}}' if isinstance(value, str) else "an object"
                self._found.append(place.fault(f"{quote(value)} is not a schema; write {hint}"))
            self.subschemas[place] = Subschema(resource, value is not False)
            return

        draft = resource.draft
        if "$schema" in value and (not place.steps or value.keys() & {"$id", "id"}):
            draft = draft_named(value["$schema"]) or self._unknown_draft(place / "$schema")
        keywords = sound_keywords(place, draft, self._found)
        resource = self._identify(place, keywords, resource, draft)
        for keyword in REFERENCES:
            if not isinstance(keywords.get(keyword, ""), str):  # Draft 4 does not check it.
                self._found.append((place / keyword).fault(f"{keyword} should be a string"))
                del keywords[keyword]
        self.subschemas[place] = Subschema(resource, keywords)
        if keywords.keys() & REFERENCES:
            self._unresolved.append(place)
        for keyword in filter(draft.keywords.__contains__, value):
            for steps, _ in subschemas(keyword, value[keyword]):
                self._add(place.below((keyword, *steps)), resource)

    def _unknown_draft(self, place: Place) -> Draft:
        names = ", ".join(draft.name for draft in DRAFTS)
        remedy = f"use one of {names}, such as {quote(LATEST.uri)}"
        self._found.append(place.fault(f"{quote(place.value)} is not a known draft; {remedy}"))
        return LATEST

    def _identify(
        self, place: Place, keywords: dict[str, Any], resource: Resource, draft: Draft
    ) -> Resource:
        address, _, anchor = keywords.get(draft.id_keyword, "").partition("#")
        if not place.steps:
            resource.draft = draft
        elif address:
            resource = Resource(place, resource.uri, draft)
        if address:
            try:
                resource.uri = urljoin(resource.uri, address)
            except ValueError:
                message = f"{quote(address)} is not a URI; correct or remove it"
                self._found.append((place / draft.id_keyword).fault(message))
            self._resources.setdefault(resource.uri, resource)
        for name in (anchor, keywords.get("$anchor"), keywords.get("$dynamicAnchor")):
            if name:
                resource.anchors.setdefault(name, place)
        if "$dynamicAnchor" in keywords:
            resource.dynamic_anchors.setdefault(keywords["$dynamicAnchor"], place)
        if keywords.get("$recursiveAnchor") is True and place == resource.place:
            resource.dynamic_anchors[""] = place
        return resource

    def _resolve(self, reference: str, source: Resource) -> Place:
        address, _, fragment = reference.partition("#")
        try:
            resource = self._resource_at(address, source) if address else source
        except (ValueError, OSError):
            raise _Broken(f"{quote(reference)} is not a usable address; correct the $ref") from None
        fragment = unquote(fragment)
        if fragment and not fragment.startswith("/"):
            if fragment in resource.anchors:
                return resource.anchors[fragment]
            remedy = did_you_mean(fragment, resource.anchors, 'a pointer starts with "#/"')
            raise _Broken(f"$ref {quote(reference)} names no anchor; {remedy}")

        place = resource.place
        for token in fragment.split("/")[1:]:
            key, value = token.replace("~1", "/").replace("~0", "~"), place.value
            options = list(map(str, range(len(value)))) if isinstance(value, list) else value
            if not isinstance(value, dict | list) or key not in options:
                known = options if isinstance(value, dict) else ()
                remedy = did_you_mean(key, known, "define it or correct the pointer")
                raise _Broken(
                    f"$ref {quote(reference)} is broken: there is no {quote(key)}; {remedy}"
                )
            place /= int(key) if isinstance(value, list) else key
            if place in self.subschemas:
                resource = self.subschemas[place].resource
        self._add(place, resource)  # It may lie under a keyword that holds no schemas.
        return place

    def _resource_at(self, address: str, source: Resource) -> Resource:
        uri = urljoin(source.uri, address)
        if uri in self._resources:
            return self._resources[uri]
        # A relative address names a neighbouring file even where `$id` makes it look remote.
        nearby = urlsplit(urljoin(source.place.document.uri, address))
        is_relative = nearby.scheme == "file" and not urlsplit(address).scheme and not nearby.netloc
        path = Path(os.path.normpath(url2pathname(nearby.path)))
        if is_relative and path.is_file():
            return self._add_document(self._library.read(path), source.draft)
        if document := self._library.identified_as(uri):
            return self._add_document(document, source.draft)
        if is_relative:
            siblings = [each.name for each in path.parent.glob("*")]
            remedy = did_you_mean(path.name, siblings, "paths are relative to this file")
            raise _Broken(f"$ref {quote(address)} names no file; {remedy}")
        raise _Broken(
            f"$ref {quote(address)} is remote, and nothing is ever fetched; "
            "save a copy in a subfolder and refer to it by a relative path"
        )
