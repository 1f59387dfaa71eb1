"""The operations' parameters. Those that many operations take are components of the document.

oapi-codegen makes a type of each, so its name has a prefix that keeps it apart from the schemas'.
"""

from __future__ import annotations

from collections.abc import Iterable

from jobshape._operate.filters import FILTERS
from jobshape._operate.operations import SCHEDULE_OPTIONS
from jobshape._queue.rules.selection import RUN_CURSOR
from jobshape.openapi._interface import Interface
from jobshape.openapi._responses import Schema, ref

AFTER = "The handles of the runs to wait for."
_MAX_VALUES = 100  # One filter takes at most this many values.
_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_FLAG = {"type": "boolean", "default": False}
_SCOPE = {"type": "string", "maxLength": 255, "pattern": "^[^\\x00]*$"}


def parameter(name: str, description: str | None, schema: Schema, where: str = "query") -> Schema:
    described = {"description": description} if description else {}
    return {"name": name, "in": where, **described, "schema": schema}


def references(names: Iterable[str]) -> list[Schema]:
    return [{"$ref": f"#/components/parameters/{name}"} for name in names]


def _ascii(name: str) -> str:
    if name.isascii():
        return name
    return "".join(c if c.isascii() else f"U{ord(c):04X}" for c in name)


def _any_of(value: Schema) -> Schema:
    return {"type": "array", "items": value, "maxItems": _MAX_VALUES}


def run_filters() -> dict[str, Schema]:
    """Return the filters that apply to the runs of every job."""
    common = (
        *(
            parameter(name, row.description, dict(row.kind.schema))
            for name, row in FILTERS.items()
            if row.kind.schema
        ),
        parameter("scope", "Only this scope, for a caller who has them all.", _SCOPE),
        parameter("unset", "Match a null or absent value of each JOB.FIELD too.", _any_of(_TEXT)),
    )
    return {f"by.{each['name']}": each for each in common}


def field_filters(job: Interface) -> dict[str, Schema]:
    """Return the filters on a job's fields. Each names its job, so it needs no other parameter."""
    found: dict[str, Schema] = {}
    for column, value in job.filters.items():
        key = f"by.{_ascii(job.name)}.{_ascii(column.name)}"
        while key in found:  # Two versions may give one column's name to different fields.
            key += "_"
        found[key] = parameter(f"{job.name}.{column.property_name}", column.comment, _any_of(value))
    return found


def version_option(job: Interface) -> dict[str, Schema]:
    """Return the one option for enqueueing that depends on the job."""
    schema = {"type": "integer", "enum": sorted(job.schemas, reverse=True), "default": job.version}
    option = parameter("version", "The version of the schema that validates the input.", schema)
    return {f"with.{_ascii(job.name)}.version": option}


def job_parameters(job: Interface) -> dict[str, list[Schema]]:
    """Return the groups of parameters that a job's own operations may take."""
    *options, after = references(version_option(job) | ENQUEUE_OPTIONS)
    return {"enqueueing": options, "after": [after]}


def common_parameters(filters: Iterable[str]) -> dict[str, list[Schema]]:
    """Return the groups of parameters that the other operations may take."""
    limit = {"type": "integer", "minimum": 1, "maximum": 200, "default": 50}
    hours = {"type": "integer", "minimum": 1, "maximum": 24 * 366, "default": 24}
    cursor = _TEXT | {"pattern": f"^{RUN_CURSOR}$"}
    seen = "Leaves out the events up to this one.", _TEXT | {"pattern": "^[0-9]{0,18}$"}
    return {
        "filters": references(filters),
        "paging": [
            parameter("limit", "The most runs in a page.", limit),
            parameter("after", "The cursor of the page before.", cursor),
        ],
        "groups": [parameter("limit", "The most groups to return.", limit)],
        "dry_run": [parameter("dry_run", "Change nothing.", _FLAG)],
        "handle": [parameter("handle", None, _TEXT, "path") | {"required": True}],
        "last_event": [parameter("Last-Event-ID", *seen, "header")],
        "hours": [parameter("hours", "How far back the endings are counted.", hours)],
        "name": [parameter("name", None, _TEXT) | {"required": True}],
        "key": references(["with.key"]),
        "schedule": [parameter(name, text, _FLAG) for name, text in SCHEDULE_OPTIONS.items()],
    }


ENQUEUE_OPTIONS = {
    "with.key": parameter(
        "Idempotency-Key",
        "A repeat gets the first response; with another input, 409.",
        {"type": "string", "maxLength": 255, "pattern": "[^ \\t]"},
        "header",
    ),
    "with.when": parameter(
        "when",
        "How the runs in `after` must end. The default is `delivered`.",
        ref("When") | {"type": "string"},
    ),
    "with.expiry": parameter("expires_at", "Cancel the run if it has not started by then.", _TIME),
    "with.after": parameter("after", AFTER, _any_of(_TEXT)),
}
