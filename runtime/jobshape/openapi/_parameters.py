"""The parameters that several operations take, by their component names.

oapi-codegen makes a type of each, so a name has a prefix that keeps it apart from the schemas'.
"""

from __future__ import annotations

from collections.abc import Iterable

from jobshape.openapi._interface import Interface
from jobshape.openapi._responses import Schema, ref

AFTER = "The handles of the runs to wait for."
_MAX_VALUES = 100  # One filter takes at most this many values.
_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_HANDLE_END = {"type": "string", "pattern": "^[0-9a-f]{4,32}$"}
_GROUP_KEY = {"type": "string", "pattern": "^[0-9a-f]{16}$"}
_SCOPE = {"type": "string", "maxLength": 255, "pattern": "^[^\\x00]*$"}


def parameter(name: str, description: str | None, schema: Schema, where: str = "query") -> Schema:
    described = {"description": description} if description else {}
    return {"name": name, "in": where, **described, "schema": schema}


def references(names: Iterable[str]) -> list[Schema]:
    return [{"$ref": f"#/components/parameters/{name}"} for name in names]


def _ascii(name: str) -> str:
    return "".join(c if c.isascii() else f"U{ord(c):04X}" for c in name)


def _any_of(value: Schema) -> Schema:
    return {"type": "array", "items": value, "maxItems": _MAX_VALUES}


def run_filters() -> dict[str, Schema]:
    """Return the filters that apply to the runs of every job."""
    statuses = ref("Status") | {"type": "string"}
    common = (
        parameter("job", "Only this job.", {"type": "string"}),
        parameter("status", "The run's own status; any of these.", _any_of(statuses)),
        parameter(
            "version", "Only this version.", {"type": "integer", "minimum": 1, "maximum": 2**31 - 1}
        ),
        parameter("stranded", "Only stranded runs, or only the others.", {"type": "boolean"}),
        parameter("stranded_reason", "Only runs that are stranded for this reason.", _TEXT),
        parameter("since", "Only runs that ended, or else were created, from this time on.", _TIME),
        parameter("until", "Only runs that ended, or else were created, before this time.", _TIME),
        parameter("handle", "Only the run whose handle is, or ends with, this.", _HANDLE_END),
        parameter("scope", "Only this scope, for a caller who has them all.", _SCOPE),
        parameter(
            "unresolved",
            "Only failures that are neither dismissed nor retried, or only the others.",
            {"type": "boolean"},
        ),
        parameter("error", "Only the failures in the group that has this key.", _GROUP_KEY),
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
