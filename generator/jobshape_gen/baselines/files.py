"""Reads and writes baseline files, which hold a bundled schema and its revisions' digests."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jobshape.codegen import without_prose

from jobshape_gen.baselines.renames import content_of_renames, read_renames
from jobshape_gen.describe.job import describe
from jobshape_gen.describe.shared.library import Library
from jobshape_gen.description import JobDescription, SchemaDescription, SharedUse
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, file_error
from jobshape_gen.load.bundle import Bundle
from jobshape_gen.load.documents import Document, Location
from jobshape_gen.load.drafts import LATEST
from jobshape_gen.load.sources import origins_in, read_options
from jobshape_gen.names import is_type_name
from jobshape_gen.settings import Settings, display_path, read_text
from jobshape_gen.source import Source, digest_of

KEYWORD, FORMAT = "x-baseline", 3
_NAME = re.compile(r"([^.]+)\.v([1-9][0-9]*)\.json")
_REMEDY = "take the target branch's copy from git, then run `jobshape accept`"


def path_of(settings: Settings, job: JobDescription) -> Path:
    """Return the path of the baseline file for this version of a job."""
    return settings.baseline_folder / f"{job.name}.v{job.version}.json"


def content_of(job: JobDescription) -> dict[str, Any]:
    """Return the JSON content of the baseline that accepting this job would write."""
    wire = {column.name: column.property_name for column in job.table.columns}
    result = job.result
    options = {
        "version": job.version,
        "targets": job.targets,
        "coalesce": job.coalesce,
        "index": [[wire[name] for name in index] for index in job.table.indexes] or None,
        **{name: asdict(limit) | {"by": list(limit.by)} for name, limit in job.limits.items()},
        "result": result and result.bundled,
    }
    # Format 2 added the concurrency and the result, and format 3 the rate, the shared definitions
    # and the derived upgrades. A job keeps the lowest format that can hold it.
    has_uses = job.input.uses or (result and result.holder.uses)
    needs_third = job.rate or has_uses or job.derived_steps
    stamp: dict[str, Any] = {
        "format": 3 if needs_third else 2 if job.concurrency or result else 1,
        "job": job.name,
        "digests": list(job.digests),
        **_names_of(job.input),
        **content_of_renames(job.renames),
    }
    if job.derived_steps:
        stamp["derived"] = [{"from": old, "to": new} for old, new in job.derived_steps]
    if result:
        stamp["result"] = {"digest": _result_digest(result.bundled), **_names_of(result.holder)}
        stamp["result"] |= content_of_renames(job.result_upgrade.renames)
    return {
        "$schema": LATEST.uri,
        KEYWORD: stamp,
        "x-job": {key: value for key, value in options.items() if value is not None},
        **job.input.bundled,
    }


def _names_of(schema: SchemaDescription) -> dict[str, Any]:
    shared = {
        key: {"source": use.source, "name": use.name}
        | ({"nested": dict(sorted(use.nested.items()))} if use.nested else {})
        for key, use in sorted(schema.uses.items())
    }
    return {
        key: each for key, each in (("names", dict(schema.renames)), ("shared", shared)) if each
    }


def _uses_in(stamp: dict[str, Any]) -> dict[str, SharedUse]:
    return {
        key: SharedUse(str(each["source"]), each["name"], dict(each.get("nested", {})))
        for key, each in stamp.get("shared", {}).items()
    }


def _result_digest(document: Any) -> str:
    """Return the hash that shows whether a baseline's result was edited by hand."""
    return digest_of(without_prose(document))


def text_of(job: JobDescription) -> str:
    return as_text(content_of(job))


def as_text(content: dict[str, Any]) -> str:
    return json.dumps(content, ensure_ascii=False, indent=2) + "\n"


def restamped(content: dict[str, Any], earlier: Iterable[str]) -> dict[str, Any]:
    """Return a baseline's content with digests that match it, after the `earlier` ones."""
    stamp, options = dict(content[KEYWORD]), content["x-job"]
    source = Source(stamp["job"], options, _schema_in(content), {}, True, max_input_bytes=0)
    stamp["digests"] = [*earlier, source.digest()]
    if "result" in stamp:
        stamp["result"] = stamp["result"] | {"digest": _result_digest(options.get("result"))}
    return content | {KEYWORD: stamp}


def _schema_in(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key not in (KEYWORD, "x-job")}


def load_baselines(settings: Settings, diagnostics: list[Diagnostic]) -> list[JobDescription]:
    """Read and describe all baselines apart from the project's schemas."""
    return describe_baselines(read_baselines(settings, diagnostics), Library(), diagnostics)


def read_baselines(settings: Settings, diagnostics: list[Diagnostic]) -> list[Source]:
    """Read all baselines, sorted by job and version, and append errors to `diagnostics`."""
    baselines = []
    for path in settings.baseline_folder.glob("[!.]*.json"):
        try:
            if not _NAME.fullmatch(path.name):
                raise file_error(
                    display_path(path), "a baseline is named JOB.vN.json; move this elsewhere"
                )
            baselines.append(source := read_baseline(path, settings))
            if (expected := f"{source.name}.v{source.version}.json") != path.name:
                raise file_error(
                    display_path(path), f"this is a copy of {expected}; rename or delete it"
                )
        except DiagnosticError as error:
            diagnostics += error.diagnostics
    return sorted(baselines, key=lambda each: (each.name, each.version))


def describe_baselines(
    sources: Iterable[Source], library: Library, diagnostics: list[Diagnostic]
) -> list[JobDescription]:
    """Describe baselines, and append their errors to `diagnostics`. Warnings are of no use."""
    baselines = []
    for source in sources:
        try:
            baselines.append(describe(source, [], library=library))
        except DiagnosticError as error:
            diagnostics += error.diagnostics
    return baselines


def read_baseline(path: Path, settings: Settings) -> Source:
    """Read a baseline file, or raise DiagnosticError if it is damaged or too new."""
    return parse_baseline(read_text(path), path, settings)


def parse_baseline(text: str, path: Path, settings: Settings) -> Source:
    """Parse the text of the baseline at `path`, as `read_baseline` does.

    The schema is not bundled again, because that could change its digest.
    """
    label = display_path(path)
    try:
        content = json.loads(text)
        stamp = content[KEYWORD]
        if stamp["format"] > FORMAT:
            raise file_error(
                label, f"this baseline is in format {stamp['format']}; upgrade jobshape"
            )
        root, errors = (
            Location(Document(path.absolute().as_uri(), label, content)),
            list[Diagnostic](),
        )
        document = _schema_in(content)
        *earlier, digest = map(str, stamp["digests"])
        source = Source(
            name=stamp["job"],
            options=read_options(root, errors),
            document=document,
            origins=origins_in(Bundle(document, []), root),
            is_complete=True,
            max_input_bytes=settings.max_input_bytes,
            earlier=tuple(earlier),
            renames=dict(stamp.get("names", {})),
            shared=_uses_in(stamp),
            property_renames=read_renames(stamp, root),
            derived_steps=tuple((int(e["from"]), int(e["to"])) for e in stamp.get("derived", ())),
        )
        is_intact = not errors and _is_well_formed(source) and source.digest() == digest
        if "result" in stamp or "result" in source.options:
            document = source.options["result"]
            result = replace(
                source,
                document=document,
                origins=origins_in(Bundle(document, []), root / "x-job" / "result"),
                renames=dict(stamp["result"].get("names", {})),
                shared=_uses_in(stamp["result"]),
                property_renames=read_renames(stamp["result"], root),
            )
            is_intact &= _is_well_formed(result) and "$schema" in document
            is_intact &= _result_digest(document) == stamp["result"]["digest"]
            source = replace(source, result=result)
    except json.JSONDecodeError as error:
        remedy = f"during a merge, run `jobshape accept`; otherwise {_REMEDY}"
        message = f"this baseline is not JSON, as after a merge conflict; {remedy}"
        raise DiagnosticError(Diagnostic(label, error.lineno, error.colno, message)) from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        is_intact = False
    if not is_intact:
        raise file_error(label, f"this baseline was edited or merged by hand; {_REMEDY}")
    return source


def _is_well_formed(source: Source) -> bool:
    shared = (name for use in source.shared.values() for name in (use.name, *use.nested.values()))
    return (
        all(map(is_type_name, [*(source.renames or {}).values(), *shared]))
        and LATEST.metaschema.is_valid(source.document)
        and source.shared.keys() <= source.document.get("$defs", {}).keys()
    )
