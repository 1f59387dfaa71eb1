"""The shortcuts that Python values take change no result and skip no check."""

import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal, localcontext
from itertools import product
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from jobshape.model import _reader
from jobshape.model._schema import MAX_INPUT_BYTES
from jobshape.model._wire import to_wire
from pydantic import ValidationError
from support.projects import closed

ID = UUID("6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1")
NOW = datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC)
DECIMAL = {"type": "string", "x-type": "decimal"}
TAGS = {"type": "array", "items": {"type": "string"}, "maxItems": 1}
ORDER = closed(
    {
        "id": {"type": "string", "format": "uuid"},
        "placedAt": {"type": "string", "format": "date-time"},
        "lines": {"type": "array", "items": closed({"price": DECIMAL, "tags": TAGS})},
        "notes": {"type": "object", "properties": {"text": {"type": "string"}}},
    }
)


def errors_of(call, *arguments, **keywords):
    with pytest.raises(ValidationError) as raised:
        call(*arguments, **keywords)
    return [(each["loc"], each["type"]) for each in raised.value.errors()]


def test_valid_python_values_are_not_searched_for_errors(project, monkeypatch):
    model = project.model(ORDER)
    monkeypatch.delattr(_reader, "find_errors")
    first = model(id=ID, placed_at=NOW, lines=[{"price": Decimal("1.50"), "tags": ["a"]}])
    second = model(id=first.id, placed_at=first.placed_at, lines=first.lines, notes=None)
    assert second == first
    assert model.model_validate(second) is second
    assert second.model_dump(mode="json") == {
        "id": str(ID),
        "placedAt": "2031-05-06T07:08:09Z",
        "lines": [{"price": "1.50", "tags": ["a"]}],
    }


def test_converting_leaves_the_given_values_alone(project):
    model = project.model(ORDER)
    data = {"id": ID, "lines": [{"price": Decimal(1), "tags": ["a"]}]}
    before = repr(data)
    first = model.model_validate(data)
    model(lines=first.lines).lines[0].tags.clear()
    assert repr(data) == before
    assert (first.lines[0].price, first.lines[0].tags) == (Decimal(1), ["a"])


def test_a_nested_model_that_was_changed_after_validation_is_rejected(project):
    model = project.model(ORDER)
    job = model(lines=[{"tags": ["a"]}], notes={})
    job.lines[0].tags.append("b")
    assert errors_of(model, lines=job.lines) == [(("lines", 0, "tags"), "maxItems")]
    for key in 1, "\ud800":
        job.notes.model_extra.clear()
        job.notes.model_extra[key] = "a"
        assert errors_of(model, notes=job.notes) == [(("notes",), "invalid_key")]


def test_a_datetime_is_written_as_python_writes_it():
    zones = [None, UTC, ZoneInfo("Europe/London"), timezone(timedelta(seconds=1))]
    for year, month, microsecond, zone in product((1, 9999), (1, 7), (0, 1, 120_000), zones):
        moment = datetime(year, month, 2, 3, 4, 5, microsecond, zone)
        assert to_wire(moment)[0] == moment.isoformat().removesuffix("+00:00") + "Z" * (
            moment.utcoffset() == timedelta(0)
        )


def test_a_decimal_keeps_its_digits_on_either_side_of_the_usual_form(project):
    model = project.model(closed({"price": DECIMAL}))
    fractions = ["", ".0", ".000000", ".0000000", ".000001", ".0000001", "." + "1" * 31]
    for parts, capitals in product(product(["", "-"], ["0", "7", "7" * 31], fractions), (0, 1)):
        text = "".join(parts)
        with localcontext(prec=3, capitals=capitals):
            for job in model(price=text), model(price=Decimal(text)):
                assert job.price.as_tuple() == Decimal(text).as_tuple()
                assert job.model_dump(mode="json") == {"price": text}


def test_a_number_that_is_too_long_is_found_wherever_it_starts(project):
    model = project.model({"type": "object"})
    for padding in (*range(2130, 2160), 0, 4300):
        data = {"a": " " * padding, "b": 10**4300}
        assert errors_of(model.model_validate, data) == [(("b",), "too_large")]


def test_short_json_is_too_large_if_its_compact_form_is(project):
    model = project.model({"type": "object"})
    count = MAX_INPUT_BYTES // len(f"{1e15},")
    fits, too_large = (f'{{"a":[{",".join(["1e15"] * n)}]}}' for n in (count - 1, count + 1))
    assert model.model_validate_json(fits).model_extra == json.loads(fits)
    assert errors_of(model.model_validate_json, too_large) == [((), "too_large")]
