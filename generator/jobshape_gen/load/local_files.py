"""Finds the local file that a `$ref` or `$schema` names. Nothing is ever fetched."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, did_you_mean, quote
from jobshape_gen.load.documents import SUFFIXES, Document, Location, read_document
from jobshape_gen.load.drafts import Draft
from jobshape_gen.load.keywords import valid_keywords
from jobshape_gen.settings import display_path

_Checked = tuple[dict[str, Any], list[Diagnostic]]


class NotFound(Exception):
    """An address names no local file, or several. The message continues "the address ..."."""


class DocumentCache:
    """Reads and checks the project's schema files, each only once however many jobs refer to it.

    `parsed` has the files that were read earlier, through another cache.
    """

    def __init__(self, folder: Path, parsed: Iterable[Document] = ()):
        self._folder = folder
        self._read: dict[str, Document | DiagnosticError] = {each.uri: each for each in parsed}
        self._checked: dict[tuple[Location, Draft], _Checked] = {}
        self._found: dict[tuple[str, ...], Document] = {}
        self.referred_to: set[Document] = set()  # The documents that `find` has returned.

    def read(self, path: Path) -> Document:
        uri = path.as_uri()
        if uri not in self._read:
            try:
                self._read[uri] = read_document(path)
            except DiagnosticError as error:
                self._read[uri] = error
        found = self._read[uri]
        if isinstance(found, DiagnosticError):
            raise found
        return found

    def checked_keywords(self, location: Location, draft: Draft) -> _Checked:
        """Return a copy of a schema object's valid keywords, and the problems with the others."""
        if (location, draft) not in self._checked:
            problems: list[Diagnostic] = []
            self._checked[location, draft] = valid_keywords(location, draft, problems), problems
        keywords, problems = self._checked[location, draft]
        return dict(keywords), problems

    def find(self, address: str, base: str, referrer: Document) -> Document:
        """Return the document that an address names.

        Args:
            address: The address as it was written, without its fragment.
            base: The URI that the address is relative to, which an `$id` may have set.
            referrer: The file in which the address was written.

        Raises:
            NotFound: No local file has this address, or several do.
        """
        # What an address with a path names depends on the referrer's folder, not on its name.
        folders = (
            each.rpartition("/")[0] if urlsplit(address).path else each
            for each in (base, referrer.uri)
        )
        if (key := (address, *folders)) not in self._found:
            self._found[key] = self._find(address, base, referrer)
        document = self._found[key]
        self.referred_to.add(document)
        return document

    def _find(self, address: str, base: str, referrer: Document) -> Document:
        written, uri = urlsplit(address), urljoin(base, address)
        is_local = written.scheme == "file" or not (written.scheme or written.netloc)
        # People write file://name.json for a neighbouring file, although that names a host.
        host = "" if written.netloc == "localhost" else written.netloc
        # A relative address names a neighbouring file even where `$id` makes it look remote.
        nearby = urlsplit(urljoin(referrer.uri, host + written.path))
        path = Path(os.path.normpath(url2pathname(nearby.path)))
        is_local = is_local and nearby.scheme == "file"
        if is_local and path.is_file():
            return self.read(path)
        if document := _metaschema(uri) or self._identified_as(uri, address):
            return document
        if not is_local:
            raise NotFound(
                "is remote, and nothing is ever fetched; "
                "save a copy in a subfolder and refer to it by a relative path"
            )

        # Projects that write YAML and publish JSON refer to files by another extension, or none.
        namesakes = self._paths_by_name.get(_stem(path).rpartition("/")[2], [])
        matches = [each for each in namesakes if _stem(each) == _stem(path)]
        if not matches and (written.scheme or address.startswith("/")):
            tail = "/" + _stem(PurePosixPath(unquote(host + written.path))).lstrip("/")
            matches = [each for each in namesakes if _stem(each).endswith(tail)]
        if len(set(map(_stem, matches))) > 1:
            listed = " and ".join(map(display_path, matches))
            raise NotFound(f"could name {listed}; refer to one of them by a relative path")
        if matches:
            return self.read(matches[0])
        siblings = [each.name for each in path.parent.glob("*") if each != path]
        remedy = did_you_mean(path.name, siblings, "paths are relative to this file")
        if address.startswith("/"):
            remedy = f"save the schema with the $id {quote(address)} in a subfolder"
        raise NotFound(f"names no file; {remedy}")

    @cached_property
    def _paths(self) -> list[Path]:
        return [
            path
            for path in sorted(self._folder.rglob("*"))
            # A file in an Iglu registry is named for its version, such as 1-0-0.
            if (path.suffix.lower() in SUFFIXES or not path.suffix)
            and path.parent != self._folder / "baseline"
            and path.is_file()
        ]

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        """The files by their name without its extension."""
        paths: dict[str, list[Path]] = {}
        for path in self._paths:
            paths.setdefault(_stem(path).rpartition("/")[2], []).append(path)
        return paths

    def _identified_as(self, uri: str, address: str) -> Document | None:
        """Return the local file whose `$id` is the resolved URI, or else the written address."""
        rooted = urlsplit(uri).path if not urlsplit(address).netloc else uri
        return next(filter(None, map(self._by_identifier.get, (uri, address, rooted))), None)

    @cached_property
    def _by_identifier(self) -> dict[str, Document]:
        documents: dict[str, Document] = {}
        for path in self._paths:
            try:
                document = self.read(path)
            except (DiagnosticError, OSError):
                continue
            top = document.value if isinstance(document.value, dict) else {}
            identifier = top.get("$id", top.get("id"))
            if isinstance(identifier, str):
                documents.setdefault(identifier.rstrip("#"), document)
        return documents


def _stem(path: Path | PurePosixPath) -> str:
    return (path.with_suffix("") if path.suffix.lower() in SUFFIXES else path).as_posix()


def _metaschema(uri: str) -> Document | None:
    if urlsplit(uri).hostname != "json-schema.org":
        return None
    # This package is slow to import and rarely needed.
    from jsonschema_specifications import REGISTRY

    for known in REGISTRY:
        if known.partition("://")[2] == uri.partition("://")[2]:
            return Document(known, known, REGISTRY.contents(known))
    return None
