"""A response has only the fields that are listed for its record."""

from dataclasses import fields, make_dataclass

import jobshape
from jobshape.http._responses import encode
from jobshape.openapi import RESPONSE_SCHEMAS


def test_the_schemas_leave_out_private_fields():
    records = {name: getattr(jobshape, name, None) for name in RESPONSE_SCHEMAS}
    unsent = {
        f"{name}.{field.name}"
        for name, record in records.items()
        if isinstance(record, type)
        for field in fields(record)
        if field.name not in RESPONSE_SCHEMAS[name]["properties"]
    }
    assert {"Attempt.traceback", "Event.scope", "Run.overrode"} <= unsent


def test_a_field_that_is_added_to_a_record_is_not_sent():
    grown = make_dataclass("Progress", [("key", str, "k")], bases=(jobshape.Progress,), frozen=True)
    assert encode([grown(1.5)]) == b'[{"done":1.5,"total":null,"message":null}]'
