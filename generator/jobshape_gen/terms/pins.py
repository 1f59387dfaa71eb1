"""Finds the definitions that `[tool.jobshape.vocabulary]` pins terms to."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass

from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.load.documents import Document, Location
from jobshape_gen.load.drafts import ANNOTATIONS, CONTAINERS, KEYWORDS
from jobshape_gen.load.local_files import DocumentCache
from jobshape_gen.load.metaschemas import assumed_draft
from jobshape_gen.load.references import Graph
from jobshape_gen.load.wrappers import fragment_of
from jobshape_gen.project import Project
from jobshape_gen.settings import Settings, display_path
from jobshape_gen.terms.spellings import term_key
from jobshape_gen.terms.uses import is_local


@dataclass(frozen=True)
class Pin:
    """A term, and the definition that all its uses must refer to."""

    name: str
    definition: Location

    def holds(self, location: Location) -> bool:
        """Return whether a location is the definition or a part of it."""
        steps = location.steps[: len(self.definition.steps)]
        return Location(location.document, steps) == self.definition

    def address_from(self, location: Location) -> str:
        """Return the `$ref` that leads from a location to the definition."""
        here, there = location.document, self.definition.document
        fragment = fragment_of(self.definition) if self.definition.steps else ""
        if not is_local(self.definition):
            return there.uri + fragment
        if here is there and not _is_below_an_id(location):
            return fragment
        folder = posixpath.dirname(here.uri.removeprefix("file:"))
        return posixpath.relpath(there.uri.removeprefix("file:"), folder) + fragment


def load_pins(project: Project, diagnostics: list[Diagnostic]) -> dict[str, Pin]:
    """Return the pins by the keys of their terms, and append any errors to `diagnostics`."""
    settings = project.settings
    if not settings.vocabulary:
        return {}
    schemas = (each for job in project.jobs for each in job.schemas)
    loaded = {at.document for schema in schemas for at in schema.origins.values()}
    documents = DocumentCache(settings.schema_folder, loaded)
    checked = {each.label for each in loaded}
    names: dict[str, str] = {}
    pins = {}
    for name in settings.vocabulary:
        key = term_key(name)
        if names.setdefault(key, name) != name:
            message = f"{quote(name)} and {quote(names[key])} are spellings of one term; remove one"
            diagnostics.append(settings.error(message, "vocabulary", name))
            continue
        found: list[Diagnostic] = []
        if definition := _resolve(name, settings, documents, found):
            pins[key] = Pin(name, definition)
        # A file that a job uses has been checked already, and under that job's draft.
        diagnostics += (each for each in found if each.file not in checked and not each.is_warning)
    return pins


def _resolve(
    name: str, settings: Settings, documents: DocumentCache, diagnostics: list[Diagnostic]
) -> Location | None:
    """Follow a pin's address as a `$ref` in the schema folder would be followed."""
    address, folder = settings.vocabulary[name], settings.schema_folder
    referrer = Document(f"{folder.as_uri()}/", "", {"$ref": address})
    found: list[Diagnostic] = []
    graph = Graph(referrer, documents, found, assumed_draft(settings))
    in_files = [each for each in found if each.file != referrer.label]
    definition = graph.subschemas[Location(referrer)].references.get("$ref")
    if definition is None:
        broken = next((each.message for each in found if each.file == referrer.label), "")
        problem = broken.removeprefix("$ref ").replace("this file", f"{display_path(folder)}/")
    elif definition.document is referrer or not isinstance(definition.value, dict):
        problem = f"{quote(address)} is not a schema; name a file or a definition in one"
    elif inner := _only_definitions(definition):
        example = address.partition("#")[0] + fragment_of(inner[0])
        problem = f"{quote(address)} only holds definitions; name one, such as {quote(example)}"
    else:
        diagnostics += in_files
        return definition
    error = settings.error(f"{quote(name)} cannot be pinned: {problem}", "vocabulary", name)
    diagnostics += [error] if problem else in_files  # A file that cannot be parsed has its own.
    return None


def _only_definitions(location: Location) -> list[Location]:
    """List the definitions in a schema that has no rule of its own, and so accepts any value."""
    schema = location.value
    if schema.keys() & KEYWORDS - {"$id", "$schema", "id", *ANNOTATIONS, *CONTAINERS}:
        return []
    holders = (location / key for key in sorted(CONTAINERS) if isinstance(schema.get(key), dict))
    return [holder / name for holder in holders for name in holder.value]


def _is_below_an_id(location: Location) -> bool:
    """Return whether a subschema's `$id` changes what `#` means at a location."""
    value = location.document.value
    for step in location.steps:
        value = value[step]
        if isinstance(value, dict) and isinstance(value.get("$id", value.get("id")), str):
            return True
    return False
