"""Models whose strings have an `x-type`."""

import copy
import json
import pickle
from datetime import UTC, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python
from support.projects import Project, closed
from support.x_types import DECIMAL, TIME, TIMEDELTA, decimal

LIMITS = {
    "price": (decimal(digits=6, places=2), Field(max_digits=6, decimal_places=2)),
    "count": (decimal(places=0), Field(decimal_places=0)),
    "rate": (decimal(digits=8, places=8), Field(max_digits=8, decimal_places=8)),
    "wide": (decimal(digits=24, places=9), Field(max_digits=24, decimal_places=9)),
    "short": (decimal(digits=4), Field(max_digits=4)),
    "above": (decimal(sign="positive"), Field(gt=0)),
    "from": (decimal(sign="non-negative"), Field(ge=0)),
    "below": (decimal(sign="negative"), Field(lt=0)),
    "until": (decimal(sign="non-positive"), Field(le=0)),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project")).model(
        closed(
            {
                "amount": DECIMAL,
                "wait": TIMEDELTA,
                "at": TIME,
                "cents": decimal(sign="positive") | {"pattern": r"\.[0-9]{2}$"},
                "any_of": {"anyOf": [DECIMAL, {"type": "integer"}, {"type": "null"}]},
                "lines": {"type": "array", "items": closed({"total": DECIMAL})},
                "rates": {"type": "object", "additionalProperties": DECIMAL},
                "text": {"type": "string"},
                "free": {},
                "number": {"type": "number"},
                **{name: schema for name, (schema, _) in LIMITS.items()},
            }
        )
    )


def errors(model, data):
    """Return the messages for some JSON, once another validator has given the same verdict."""
    found = []
    try:
        model.model_validate(data)
    except ValidationError as error:
        found = [each["msg"] for each in error.errors()]
    assert jsonschema.Draft202012Validator(model.model_json_schema()).is_valid(data) == (not found)
    return found


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *(
            ("amount", text, Decimal(text))
            for text in ("1.50", "12345678901234567890.12", "-0.00", "0.00000001", "1E+3", "1e-7")
        ),
        ("wait", "PT1H5S", timedelta(hours=1, seconds=5)),
        ("wait", "PT90M", timedelta(minutes=90)),
        ("wait", "-PT1.50S", timedelta(seconds=-1.5)),
        ("wait", "P2W", timedelta(days=14)),
        ("wait", "P400D", timedelta(days=400)),
        ("wait", "P1Y35D", timedelta(days=400)),
        ("wait", "PT0.123456789S", timedelta(microseconds=123456)),
        ("wait", "P2999999Y", timedelta.max),
        ("at", "09:30:00", time(9, 30)),
        ("at", "09:30", time(9, 30)),
        ("at", "09:30:00.5", time(9, 30, 0, 500000)),
        ("at", "09:30:00Z", time(9, 30, tzinfo=UTC)),
        ("at", "09:30:00.123456789+00:00", time(9, 30, 0, 123456, tzinfo=UTC)),
        ("any_of", "1.0", Decimal(1)),
        ("any_of", 1, 1),
    ],
)
def test_text_is_read_as_its_value_and_dumped_as_it_was_written(model, name, text, value):
    read = model.model_validate_json(json.dumps({name: text}))
    attribute = getattr(read, name)
    assert (attribute, repr(attribute).partition("(")[0]) == (value, repr(value).partition("(")[0])
    copies = (copy.copy(attribute), copy.deepcopy(attribute), pickle.loads(pickle.dumps(attribute)))
    for each in (
        read,
        read.with_defaults(),
        model.model_validate(read.model_dump()),
        read.model_copy(deep=True),
        *(model(**{name: each}) for each in copies),
    ):
        assert json.loads(each.model_dump_json()) == each.model_dump(mode="json") == {name: text}


def test_a_computed_value_does_not_keep_the_old_text(model):
    read = model.model_validate({"amount": "1e2", "wait": "PT90M", "at": "09:30"})
    changed = model(amount=read.amount * 2 + 0, wait=read.wait * 2, at=read.at.replace(hour=1))
    assert changed.model_dump(mode="json") == {"amount": "200", "wait": "PT3H", "at": "01:30:00"}


OFFSETS = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))


@given(
    st.decimals(allow_nan=False, allow_infinity=False),
    st.timedeltas() | st.sampled_from([timedelta.min, timedelta.max]),
    st.times(timezones=st.none() | OFFSETS),
)
def test_python_values_and_pydantic_s_json_for_them_are_accepted(model, amount, wait, at):
    values = {"amount": amount, "wait": wait, "at": at}
    as_json = to_jsonable_python(values)
    assert errors(model, as_json) == []
    for read in (model(**values), model.model_validate(as_json)):
        again = model.model_validate_json(read.model_dump_json())
        assert (again.amount.as_tuple(), again.wait, again.at) == (amount.as_tuple(), wait, at)


def test_python_values_are_converted_at_any_depth(model):
    read = model(lines=[{"total": Decimal("1.50")}], rates={"EUR": Decimal("1E-8")})
    assert read.lines[0].total * 2 == 3
    assert read.model_dump(mode="json") == {
        "lines": [{"total": "1.50"}],
        "rates": {"EUR": "0.00000001"},
    }


@pytest.mark.parametrize(
    ("name", "example", "texts"),
    [
        ("price", "9.99", ["", "1,5", "1.", ".5", "+1", "01", "NaN", "1_0", " 1", "\u0661"]),
        ("amount", "9.99", ["1E+1000", "9" * 1001]),
        ("wait", "P1DT2H30M", ["P1M", "P", "PT", "P1DT", "1:00:00", "PT1.5H", "P9999999999D"]),
        ("at", "09:30:00", ["24:00:00", "9:30", "09:30:60", "09:30:00+24:00", "09"]),
    ],
)
def test_other_text_gets_one_error_with_an_example(model, name, example, texts):
    for text in texts:
        [message] = errors(model, {name: text})
        assert message.endswith(f'such as "{example}"')


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("price", "1.999", "Input should have at most 2 decimal places"),
        ("price", "10000", "Input should have at most 4 digits before the point"),
        ("short", "123.45", "Input should have at most 4 digits"),
        ("cents", "0.00", "Input should be greater than 0"),
        ("cents", "1.5", r'Input does not match "\.[0-9]{2}$"'),
    ],
)
def test_a_broken_limit_is_named(model, name, text, message):
    assert errors(model, {name: text}) == [message]


@pytest.mark.parametrize("name", LIMITS)
def test_limits_hold_for_the_same_numbers_as_pydantic_s(model, name):
    theirs = TypeAdapter(Annotated[Decimal, LIMITS[name][1]])
    for digits in ("0", "1", "-1", "10", "15", "-999", "1200", "12345", "999999", "12345678901"):
        for exponent in range(-12, 17):
            number = Decimal(f"{digits}E{exponent}")
            # Pydantic counts the 0 of a zero as a digit before the point, but not that of 0.5.
            is_valid = theirs.validator.isinstance_python(number) or (name, number) == ("rate", 0)
            for text in (str(number), f"{number:f}"):
                assert model.__schema__.accept({name: text}) == is_valid, text


@pytest.mark.parametrize("value", [Decimal("1.50"), timedelta(hours=1), time(9, 30)])
@pytest.mark.parametrize("name", ["text", "free"])
def test_a_field_without_the_type_says_to_add_it(project, model, name, value):
    x_type = type(value).__name__.lower()
    with pytest.raises(ValidationError, match=f'"x-type": "{x_type}"'):
        model(**{name: value})
    followed = project.model(closed({name: {"type": "string", "x-type": x_type}}))
    assert getattr(followed(**{name: value}), name) == value


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"amount": Decimal("NaN")}, "not a finite number"),
        ({"amount": Decimal("1E-999999999")}, "should be a decimal number"),
        ({"amount": 1.5}, 'should be a decimal number, such as "9.99", in a string'),
        ({"amount": timedelta(1)}, 'needs a string field with "x-type": "timedelta"'),
        ({"number": timedelta(1)}, 'needs a string field with "x-type": "timedelta"'),
        ({"at": time(9, tzinfo=ZoneInfo("Europe/Paris"))}, "no fixed offset"),
    ],
)
def test_a_value_that_would_change_is_rejected(model, values, message):
    with pytest.raises(ValidationError, match=message):
        model(**values)


def test_defaults_are_typed_and_written_as_the_schema_has_them(project):
    defaults = {"fee": "0.50", "wait": "PT90M", "at": "09:30"}
    schemas = zip(defaults, (DECIMAL, TIMEDELTA, TIME), strict=True)
    empty = project.model(closed({k: each | {"default": defaults[k]} for k, each in schemas}))()
    assert (empty.fee, empty.wait, empty.at) == (Decimal("0.5"), timedelta(hours=1.5), time(9, 30))
    assert empty.with_defaults().model_dump(mode="json") == defaults


def test_fields_may_have_the_names_of_the_types(project):
    model = project.model(closed({"time": TIME, "timedelta": TIMEDELTA, "Decimal": DECIMAL}))
    assert model(time=time(1)).time == time(1)


def test_a_result_has_the_type(project):
    result = project.release(closed({}), result=decimal(places=2)).result
    assert repr(result.validate(Decimal("1.50"))) == repr(result.read("1.50")) == "Decimal('1.50')"
    with pytest.raises(ValidationError, match="at most 2 decimal places"):
        result.validate(Decimal("1.505"))


def test_a_secret_is_not_shown(project):
    model = project.model(closed({"salary": decimal(places=0) | {"writeOnly": True}}))
    assert "4711" not in repr(model(salary=Decimal(4711)))
    with pytest.raises(ValidationError) as caught:
        model(salary=Decimal("4711.5"))
    assert "4711" not in f"{caught.value} {caught.value.errors()}"


def test_each_member_of_a_union_of_strings_keeps_its_type(project):
    model = project.model(closed({"x": {"anyOf": [DECIMAL, TIMEDELTA, TIME, {"const": "all"}]}}))
    values = {"1.0": Decimal("1.0"), "P1D": timedelta(1), "10:00:00": time(10), "all": "all"}
    for text, value in values.items():
        assert (model(x=text).x, model(x=value).model_dump(mode="json")) == (value, {"x": text})


def test_an_enum_or_const_has_the_type(project):
    rate = DECIMAL | {"enum": ["0.07", "0.19"], "default": "0.19"}
    model = project.model(closed({"rate": rate, "wait": TIMEDELTA | {"const": "PT1H"}}))
    assert (model().rate, model(rate=Decimal("0.07")).rate) == (Decimal("0.19"), Decimal("0.07"))
    assert model(wait=timedelta(hours=1)).wait == timedelta(hours=1)
    assert errors(model, {"rate": "0.2"}) == ['Input should be "0.07" or "0.19"']
