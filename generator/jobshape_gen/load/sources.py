"""Loads each job file, collecting all its errors and warnings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from jobshape.codegen import InputError, pointer_below, validator_errors, validator_for

from jobshape_gen import names
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, did_you_mean, file_error, quote
from jobshape_gen.load.bundle import Bundle, bundle
from jobshape_gen.load.documents import Location
from jobshape_gen.load.drafts import LATEST, subschemas
from jobshape_gen.load.job_files import job_files, overlooked_jobs, unused_patterns
from jobshape_gen.load.local_files import DocumentCache
from jobshape_gen.load.metaschemas import assumed_draft
from jobshape_gen.load.references import Graph
from jobshape_gen.load.wrappers import wrapper_error
from jobshape_gen.settings import Settings, display_path
from jobshape_gen.source import LIMITS, Source


def _limit(description: str, counted: str, **others: Any) -> dict[str, Any]:
    """Return the schema of an option that has a `by`, a `limit` and these other members."""
    members = {
        "by": {
            "description": "The properties whose values share a limit.",
            "type": "array",
            "items": {"type": "string"},
            "uniqueItems": True,
        },
        "limit": {
            "description": f"The most {counted}.",
            "type": "integer",
            "minimum": 1,
            "maximum": 1_000_000,
        },
        **others,
    }
    return {
        "description": description,
        "type": "object",
        "additionalProperties": False,
        "required": list(members),
        "properties": members,
    }


# Editors show these descriptions. After a change here, `make accept` rewrites metaschema.json.
X_JOB: dict[str, Any] = {
    "description": "The job's options.",
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "version": {
            "description": "Raise this for a change that could break stored inputs.",
            "type": "integer",
            "minimum": 1,
            "maximum": 1_000_000_000,
        },
        "targets": {
            "description": "A required array property. The handler is called for each item.",
            "type": "string",
        },
        "coalesce": {
            "description": "Lets a new request join an unfinished run with the same input.",
            "enum": ["waiting", "live"],
        },
        "result": {
            "description": "The schema of what the handler returns.",
            "type": ["object", "boolean"],
        },
        "owner": {
            "description": "Who looks after the job, as the catalogue shows it.",
            "type": "string",
            "minLength": 1,
        },
        "concurrency": _limit("Limits how many runs may be running at once.", "runs at once"),
        "rate": _limit(
            "Limits how often attempts may start.",
            "starts in any one window",
            seconds={
                "description": "The length of the window.",
                "type": "number",
                "minimum": 0.001,
                "maximum": 86_400,
            },
        ),
        "index": {
            "description": "The table's indexes, each as a list of top-level properties.",
            "type": "array",
            "uniqueItems": True,
            "items": {
                "type": "array",
                "items": {"type": "string"},
                "minItems": 1,
                "maxItems": 32,
                "uniqueItems": True,
            },
        },
    },
}
_X_JOB_VALIDATOR = validator_for(X_JOB)
_X_JOB_EXAMPLE = {"version": 1, "targets": "locales", "coalesce": "live", "index": [["a", "b"]]}
_OPTION_EXAMPLES = _X_JOB_EXAMPLE | {
    "result": {"type": "string"},
    "concurrency": {"by": ["a"], "limit": 1},
    "rate": {"by": ["a"], "limit": 10, "seconds": 1},
    "owner": "Payments team",
}


def load_sources(
    settings: Settings, diagnostics: list[Diagnostic], only: str | None
) -> Iterator[Source]:
    """Load every job, or only the one named `only`, and append problems to `diagnostics`.

    A schema with errors is still yielded without its invalid parts, so that one run finds every
    error.
    """
    paths = job_files(settings)
    documents = DocumentCache(settings.schema_folder)
    unused = list(unused_patterns(settings))
    diagnostics += unused
    if not paths:
        message = "there is no .json or .yaml schema here; add one, or run `jobshape init`"
        errors = unused or file_error(display_path(settings.schema_folder), message).diagnostics
        raise DiagnosticError(*errors, *overlooked_jobs(settings, paths, documents))
    if only is not None:
        known = [names.job_name(path.name) for path in paths]
        paths = [
            path for path, name in zip(paths, known, strict=True) if name == names.job_name(only)
        ]
        if not paths:
            remedy = did_you_mean(only, known, f"the jobs are {', '.join(known)}")
            message = f"there is no job {quote(only)}; {remedy}"
            errors = file_error(display_path(settings.schema_folder), message).diagnostics
            others = overlooked_jobs(settings, job_files(settings), documents, only)
            raise DiagnosticError(*errors, *unused, *others)
    claimed: dict[str, Path] = {}
    for path in paths:
        name = names.job_name(path.name)
        try:
            if not name:
                raise file_error(
                    display_path(path), "a job's name needs a letter or digit; rename the file"
                )
            for taken in (
                names.module_name(name),
                names.ascii_name(names.input_name(name)),
                names.table_name(name, 0),
            ):
                other = claimed.setdefault(taken, path)
                if other != path:
                    message = (
                        f"this and {display_path(other)} are two jobs with one name, {quote(name)}"
                    )
                    diagnostics += file_error(
                        display_path(path), f"{message}; rename one file"
                    ).diagnostics
                    break
            yield _load(name, path, documents, settings, diagnostics)
        except DiagnosticError as error:
            diagnostics += error.diagnostics
        except OSError as error:
            diagnostics += file_error(
                display_path(path), f"cannot be read: {error.strerror}"
            ).diagnostics
    # A job that has an error, or was not asked for, may refer to files that were never reached.
    if only is None and all(each.is_warning for each in diagnostics):
        diagnostics += overlooked_jobs(settings, paths, documents)


def load_file(name: str, path: Path, settings: Settings, diagnostics: list[Diagnostic]) -> Source:
    """Load one schema file as the job `name`. The file may be outside the project."""
    path = Path(os.path.normpath(path.absolute()))
    return _load(name, path, DocumentCache(path.parent), settings, diagnostics)


def _load(
    name: str,
    path: Path,
    documents: DocumentCache,
    settings: Settings,
    diagnostics: list[Diagnostic],
) -> Source:
    root = Location(documents.read(path))
    if not isinstance(root.value, dict):
        raise DiagnosticError(
            root.error('the root is not an object schema; write {"type": "object"}')
        )
    if error := wrapper_error(root):
        raise DiagnosticError(error)
    own_diagnostics: list[Diagnostic] = []
    try:
        graph = Graph(root.document, documents, own_diagnostics, assumed_draft(settings))
        options = read_options(root, own_diagnostics)
        bundled = bundle(graph, root)
        # The result is added last, so that it cannot affect the input or the input's digest.
        result = None
        if "result" in options:
            graph.add_embedded(at := root / "x-job" / "result")
            result = bundle(graph, at), at
    finally:
        diagnostics += own_diagnostics
    for location, subschema in graph.subschemas.items():
        if (
            location.steps
            and isinstance(subschema.keywords, dict)
            and "x-job" in subschema.keywords
        ):
            diagnostics.append(
                (location / "x-job").warning("x-job only counts at the root; move it there")
            )

    before_2019 = {at for at, each in graph.subschemas.items() if each.resource.draft.number < 19}

    def source_of(schema: Bundle, location: Location) -> Source:
        return Source(
            name=name,
            options={},
            document={"$schema": LATEST.uri, **schema.document},
            origins=origins_in(schema, location),
            is_complete=all(each.is_warning for each in own_diagnostics),
            max_input_bytes=settings.max_input_bytes,
            before_2019=before_2019,
        )

    job = replace(source_of(bundled, root), options=options)
    return replace(job, result=source_of(*result)) if result else job


def read_options(root: Location, diagnostics: list[Diagnostic]) -> dict[str, Any]:
    """Return the valid members of the root's `x-job`, and report the invalid ones."""
    given = root.value.get("x-job", {})
    errors = validator_errors(_X_JOB_VALIDATOR, given)
    diagnostics += ((root / "x-job").below(each.path).error(_explain(each)) for each in errors)
    invalid = {each.path[:1] for each in errors}
    return {} if () in invalid else {key: given[key] for key in given if (key,) not in invalid}


def _explain(error: InputError) -> str:
    rule = error.message.replace("Input", "it", 1)
    if not error.path:
        return f"x-job is not valid: {rule}; write it like {quote(_X_JOB_EXAMPLE)}"
    key = str(error.path[0])
    if key not in _OPTION_EXAMPLES:
        options = f"its options are {', '.join(_OPTION_EXAMPLES)}"
        remedy = did_you_mean(key, _OPTION_EXAMPLES, options)
        return f"x-job has no option {quote(key)}; {remedy}"
    if key in LIMITS and error.kind in ("missing", "extra_forbidden"):
        rule = f"it {'needs' if error.kind == 'missing' else 'has no'} {quote(error.path[-1])}"
    return f"x-job.{key} is not valid: {rule}; write it like {quote(_OPTION_EXAMPLES[key])}"


def origins_in(bundled: Bundle, root: Location) -> dict[str, Location]:
    """Map the JSON pointer of each subschema in a bundle to where it was written."""
    locations = {id(schema): location for schema, location in bundled.origins}
    origins = {}
    waiting: list[tuple[str, Any, Location]] = [("#", bundled.document, root)]
    while waiting:
        pointer, schema, parent = waiting.pop()
        origins[pointer] = location = locations.get(id(schema), parent)
        for keyword, value in schema.items() if isinstance(schema, dict) else ():
            for steps, each in subschemas(keyword, value):
                waiting.append((pointer_below(pointer, keyword, *steps), each, location))
    return origins
