"""Works out the draft of a schema whose `$schema` names a project's own metaschema."""

from __future__ import annotations

from typing import Any

from jobshape_gen.diagnostics import DiagnosticError, file_error, quote
from jobshape_gen.load.documents import Document
from jobshape_gen.load.drafts import DRAFTS, Draft, draft_named
from jobshape_gen.load.local_files import DocumentCache, NotFound
from jobshape_gen.settings import Settings, display_path

DRAFT_SETTINGS = {draft.name.removeprefix("draft "): draft for draft in DRAFTS}


def assumed_draft(settings: Settings) -> Draft | None:
    """Return the draft that the `draft` setting names, or raise DiagnosticError if it is none."""
    if settings.draft is None or settings.draft in DRAFT_SETTINGS:
        return DRAFT_SETTINGS.get(settings.draft or "")
    known = ", ".join(map(quote, DRAFT_SETTINGS))
    message = (
        f"draft = {quote(settings.draft)} in [tool.jobshape] is not a draft; use one of {known}"
    )
    raise file_error(display_path(settings.root / "pyproject.toml"), message)


def draft_behind(address: object, referrer: Document, documents: DocumentCache) -> Draft | None:
    """Return the draft that a `$schema` names, itself or through local metaschemas, if any.

    The draft that a metaschema extends counts before the one that it is written in.
    """
    waiting, seen = [(address, referrer)], set()
    while waiting:
        address, referrer = waiting.pop()
        if draft := draft_named(address):
            return draft
        if not isinstance(address, str) or not (file := address.partition("#")[0]):
            continue
        try:
            metaschema = documents.find(file, referrer.uri, referrer)
        except (NotFound, DiagnosticError, ValueError, OSError):
            continue
        top = metaschema.value
        if metaschema.uri not in seen and isinstance(top, dict) and _has_usual_rules(top):
            seen.add(metaschema.uri)
            waiting += ((each, metaschema) for each in (top.get("$schema"), *_extended(top)))
    return None


def _has_usual_rules(metaschema: dict[str, Any]) -> bool:
    """Return False if a metaschema's `$vocabulary` turns off keywords that every draft has."""
    listed = metaschema.get("$vocabulary")
    if not isinstance(listed, dict):
        return True
    return {"applicator", "validation"} <= {each.rpartition("/")[2] for each in listed}


def _extended(metaschema: dict[str, Any]) -> list[object]:
    parts = metaschema.get("allOf")
    schemas = [metaschema, *(parts if isinstance(parts, list) else ())]
    return [each.get("$ref") for each in schemas if isinstance(each, dict)]
