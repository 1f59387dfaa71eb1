"""The shortcuts that valid JSON takes change no result and skip no check."""

import copy
import json
import pickle
from collections import OrderedDict
from datetime import date, datetime
from enum import Enum, IntEnum, StrEnum
from itertools import product

import pytest
from jobshape.model import Model, Schema
from pydantic import RootModel, ValidationError
from support.projects import closed

from generated.ingest.models import Chunking

TEXT, INTEGER, DATE = {"type": "string"}, {"type": "integer"}, {"type": "string", "format": "date"}
DATE_TIME = {"type": "string", "format": "date-time"}
ANY_OBJECT = Schema({"type": "object"})


class Inner(Model):
    __schema__ = ANY_OBJECT.at("#")

    name: str | None = None


class Outdated(Model):
    """A model whose annotations allow less than its schema does."""

    __schema__ = ANY_OBJECT.at("#")

    inner: Inner | None = None


def read_both_ways(model, data):
    return model.model_validate(data), model.model_validate_json(json.dumps(data))


def errors_both_ways(model, data):
    found = []
    for read, given in (model.model_validate, data), (model.model_validate_json, json.dumps(data)):
        with pytest.raises(ValidationError) as raised:
            read(given)
        found.append([(each["loc"], each["type"]) for each in raised.value.errors()])
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize("data", [{"new": 1}, {"inner": {"new": 1}}, {"inner": {"name": 1}}])
def test_an_outdated_model_rejects_what_it_cannot_hold(data):
    assert errors_both_ways(Outdated, data) == [((), "model_type")]


def test_renamed_and_undeclared_properties_keep_their_values_and_order(project):
    leaf = {"type": "object", "properties": {"userId": INTEGER}, "additionalProperties": DATE}
    branch = closed({"firstName": TEXT, "theLeaf": leaf})
    model = project.model({"type": "object", "properties": {"a-b": TEXT, "theBranch": branch}})
    branch_data = {"theLeaf": {"user_id": "2031-05-06", "userId": 4.0}, "firstName": "Ann"}
    for job in read_both_ways(model, {"the_branch": 1, "theBranch": branch_data, "a-b": "c"}):
        assert job.model_extra == {"the_branch": 1}
        assert job.the_branch.model_extra is None
        assert job.the_branch.the_leaf.model_extra == {"user_id": date(2031, 5, 6)}
        assert job.model_dump_json() == (
            '{"a-b":"c","theBranch":{"firstName":"Ann",'
            '"theLeaf":{"userId":4,"user_id":"2031-05-06"}},"the_branch":1}'
        )
    assert [job.model_extra for job in read_both_ways(model, {})] == [{}, {}]


def test_every_year_zero_is_reported_under_its_schema_name(project):
    inner = closed({"lastDay": DATE})
    properties = {"firstDay": DATE, "theRest": inner}
    model = project.model(
        {"type": "object", "properties": properties, "additionalProperties": DATE}
    )
    zero = "0000-01-01"
    errors = errors_both_ways(model, {"firstDay": zero, "theRest": {"lastDay": zero}, "x": zero})
    assert [path for path, _ in errors] == [("firstDay",), ("theRest", "lastDay"), ("x",)]


def test_a_closed_model_survives_copying_and_pickling():
    job = Chunking.model_validate({})
    for same in copy.copy(job), copy.deepcopy(job), pickle.loads(pickle.dumps(job)), Chunking():
        assert same == job
        assert (vars(same), same.model_extra) == ({}, None)


def test_the_limits_hold_for_a_long_input_of_a_shallow_model(project):
    model = project.model(closed({"rows": {"type": "array", "items": closed({"n": INTEGER})}}))
    rows = [{"n": number} for number in range(1000)]
    assert [len(job.rows) for job in read_both_ways(model, {"rows": rows})] == [1000, 1000]

    deep = json.loads("[" * 70 + "]" * 70)
    for last in {"n": deep}, {"other": deep}:
        assert errors_both_ways(model, {"rows": [*rows, last]}) == [((), "too_deep")]

    with pytest.raises(ValidationError, match="limit of 4300 digits"):
        model.model_validate({"rows": [*rows, {"n": 10**4300}]})
    text = json.dumps({"rows": [*rows, {"n": "DIGITS"}]})
    for sign in "", "-":
        with pytest.raises(ValidationError, match="number out of range"):
            model.model_validate_json(text.replace('"DIGITS"', sign + "1" * 4301))


def test_subclasses_and_root_models_become_plain_json_where_anything_goes(project):
    size, colour = IntEnum("Size", {"LARGE": 3}), StrEnum("Colour", ["red"])
    given = [size.LARGE, colour.red, OrderedDict({colour.red: 1.5}), RootModel[list[str]](["a"])]
    value = project.model({"type": "object"}).model_validate({"a": given}).model_extra["a"]
    assert repr(value) == "[3, 'red', {'red': 1.5}, ['a']]"


@pytest.mark.parametrize(
    ("value", "kind"), [("red", "string"), (3, "integer"), (1.5, "number")], ids=str
)
def test_an_enum_member_is_read_as_its_value_whatever_else_it_is(project, value, kind):
    class Odd(type(value), Enum):
        def __new__(cls, value):
            member = type(value).__new__(cls)  # This is "", 0 or 0.0.
            member._value_ = value
            return member

        ONLY = value

    one = {"type": kind}
    model = project.model(closed({"one": one, "many": {"type": "array", "items": one}}))
    assert model.model_validate({"one": Odd.ONLY}).one == value
    assert model.model_validate({"many": [Odd.ONLY]}).many == [value]


def test_a_list_that_contains_itself_is_too_deep():
    loop = []
    loop += loop, loop
    with pytest.raises(ValidationError, match="nested past the limit"):
        Inner.model_validate({"name": loop})


def test_text_that_only_looks_like_a_date_time_is_dumped_unchanged(project):
    lists = [{"type": "array", "items": each} for each in (DATE_TIME, TEXT)]
    model = project.model(closed({"texts": {"anyOf": lists}}))
    for parts in product(
        ["2031-05-06", "0000-01-01", "2031-02-30"],
        ["T07:08:09", "T24:00:00", "T07:60:00", "T07:08:60"],
        ["", ".120000"],
        ["Z", "+05:99", "-00:60", "+24:00"],
    ):
        data = {"texts": ["".join(parts)]}
        assert [job.model_dump(mode="json") for job in read_both_ways(model, data)] == [data, data]


def test_a_date_time_is_a_plain_datetime_if_python_writes_it_the_same_way(project):
    model = project.model(closed({"at": DATE_TIME}))
    for parts in product(
        ["0001-01-01T00:00:00", "0999-05-06T07:08:09", "9999-12-31T23:59:59"],
        ["", ".000000", ".123", ".1234567", *(f".{10**n:06}" for n in range(6))],
        ["Z", "+00:00", "-00:00", "+00:01", "-00:30", "+01:00", "-10:00", "+20:00", "-23:59"],
    ):
        text = "".join(parts)
        moment = datetime.fromisoformat(text)
        is_standard = moment.isoformat().replace("+00:00", "Z") == text
        for job in read_both_ways(model, {"at": text}):
            assert (job.at, type(job.at) is datetime) == (moment, is_standard), text
            assert job.model_dump(mode="json") == {"at": text}
