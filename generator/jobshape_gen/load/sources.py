"""Finds the job files, and loads each with all that is wrong with it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jobshape.model._faults import Fault, find_faults
from jobshape.model._schema import pointer_below, validator_for

from jobshape_gen import names
from jobshape_gen.diagnostics import Diagnostic, Refused, did_you_mean, quote, refuse
from jobshape_gen.load.bundle import Bundle, bundle
from jobshape_gen.load.documents import SUFFIXES, Place
from jobshape_gen.load.drafts import LATEST, subschemas
from jobshape_gen.load.references import Graph, Library
from jobshape_gen.settings import Settings, shown
from jobshape_gen.source import Source

_X_JOB: dict[str, Any] = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "version": {"type": "integer", "minimum": 1, "maximum": 1_000_000_000},
        "targets": {"type": "string"},
        "coalesce": {"enum": ["waiting", "live"]},
        "index": {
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
_X_JOB_EXAMPLE = {"version": 1, "targets": "locales", "coalesce": "live", "index": [["a", "b"]]}


def job_files(settings: Settings) -> list[Path]:
    folder = Path(os.path.normpath(settings.root / settings.schema))
    return [
        path
        for path in sorted(folder.glob("*"))
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()
    ]


def load_sources(settings: Settings, found: list[Diagnostic], only: str | None) -> Iterator[Source]:
    """A faulty schema still yields its sound parts, so that one run finds every fault."""
    paths = job_files(settings)
    if not paths:
        message = "there is no .json or .yaml schema here; add one, or run `jobshape init`"
        raise refuse(shown(settings.root / settings.schema), message)
    library = Library(paths[0].parent)
    if only is not None:
        known = [names.job_name(path.name) for path in paths]
        paths = [
            path for path, name in zip(paths, known, strict=True) if name == names.job_name(only)
        ]
        if not paths:
            remedy = did_you_mean(only, known, f"the jobs are {', '.join(known)}")
            raise refuse(
                shown(settings.root / settings.schema), f"there is no job {quote(only)}; {remedy}"
            )
    claimed: dict[str, Path] = {}
    for path in paths:
        name = names.job_name(path.name)
        try:
            if not name:
                raise refuse(shown(path), "a job's name needs a letter or digit; rename the file")
            for taken in (
                names.module_name(name),
                names.ascii_name(names.input_name(name)),
                names.table_name(name, 0),
            ):
                other = claimed.setdefault(taken, path)
                if other != path:
                    message = f"this and {shown(other)} are two jobs with one name, {quote(name)}"
                    found += refuse(shown(path), f"{message}; rename one file").diagnostics
                    break
            yield _load(name, path, library, settings, found)
        except Refused as refused:
            found += refused.diagnostics
        except OSError as error:
            found += refuse(shown(path), f"cannot be read: {error.strerror}").diagnostics


def load_file(name: str, path: Path, settings: Settings, found: list[Diagnostic]) -> Source:
    """One that need not be in the project."""
    path = Path(os.path.normpath(path.absolute()))
    return _load(name, path, Library(path.parent), settings, found)


def _load(
    name: str, path: Path, library: Library, settings: Settings, found: list[Diagnostic]
) -> Source:
    root = Place(library.read(path))
    if not isinstance(root.value, dict):
        raise Refused(root.fault('the root is not an object schema; write {"type": "object"}'))
    mine: list[Diagnostic] = []
    try:
        graph = Graph(root.document, library, mine)
        options = read_options(root, mine)
        bundled = bundle(graph, root)
    finally:
        found += mine
    for place, subschema in graph.subschemas.items():
        if place.steps and isinstance(subschema.keywords, dict) and "x-job" in subschema.keywords:
            found.append((place / "x-job").warning("x-job only counts at the root; move it there"))
    return Source(
        name=name,
        options=options,
        document={"$schema": LATEST.uri, **bundled.document},
        origins=origins_in(bundled, root),
        is_whole=all(each.is_warning for each in mine),
        max_input_bytes=settings.max_input_bytes,
    )


def read_options(root: Place, found: list[Diagnostic]) -> dict[str, Any]:
    given = root.value.get("x-job", {})
    faults = find_faults(validator_for(_X_JOB), given)
    found += ((root / "x-job").below(each.path).fault(_explain(each)) for each in faults)
    faulty = {each.path[:1] for each in faults}
    return {} if () in faulty else {key: given[key] for key in given if (key,) not in faulty}


def _explain(fault: Fault) -> str:
    rule = fault.message.replace("Input", "it", 1)
    if not fault.path:
        return f"x-job is not valid: {rule}; write it like {quote(_X_JOB_EXAMPLE)}"
    key = str(fault.path[0])
    if key not in _X_JOB_EXAMPLE:
        remedy = did_you_mean(key, _X_JOB_EXAMPLE, f"its options are {', '.join(_X_JOB_EXAMPLE)}")
        return f"x-job has no option {quote(key)}; {remedy}"
    return f"x-job.{key} is not valid: {rule}; write it like {quote(_X_JOB_EXAMPLE[key])}"


def origins_in(bundled: Bundle, root: Place) -> dict[str, Place]:
    """Where each subschema of the bundle was written, by its pointer."""
    places = {id(schema): place for schema, place in bundled.origins}
    origins = {}
    waiting: list[tuple[str, Any, Place]] = [("#", bundled.document, root)]
    while waiting:
        pointer, schema, parent = waiting.pop()
        origins[pointer] = place = places.get(id(schema), parent)
        for keyword, value in schema.items() if isinstance(schema, dict) else ():
            for steps, each in subschemas(keyword, value):
                waiting.append((pointer_below(pointer, keyword, *steps), each, place))
    return origins
