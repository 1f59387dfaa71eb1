"""The forms read a number as people type it, and store exactly that number or say why not."""

import json

import pytest
from jobshape.http._view.form import Form
from support.forms import controls_of
from support.projects import closed
from support.serving import client_of
from support.x_types import decimal

NUMBER, DECIMAL = {"type": "number"}, {"type": "string", "x-type": "decimal"}
COMMA, INEXACT = "A comma can mark thousands or decimals", "cannot be stored exactly"


def entered(schema, text):
    """Return the value that a text gives as JSON, or else its error."""
    form = Form(closed({"a": schema}))
    submission = form.read({form.fields().chosen.properties["a"].chosen.name: text})
    value = submission.input()["a"]
    return " ".join(submission.fields().chosen.properties["a"].errors) or json.dumps(value)


@pytest.mark.parametrize(
    ("text", "number", "spelling"),
    [
        (".5", "0.5", "0.5"),
        ("-.50", "-0.5", "-0.50"),
        ("5.", "5", "5"),
        ("5.0", "5.0", "5.0"),
        ("+5", "5", "5"),
        ("007", "7", "7"),
        (" 12\r\n", "12", "12"),
        ("\N{MINUS SIGN}3", "-3", "-3"),
        ("1e3", "1000.0", "1e3"),
        ("+15E02", "1500.0", "1.5E+3"),
        ("0.0000001", "1e-07", "0.0000001"),
        ("9007199254740993.0", "9007199254740993", "9007199254740993.0"),
    ],
)
def test_a_number_is_read_as_people_type_it(text, number, spelling):
    assert (entered(NUMBER, text), entered(DECIMAL, text)) == (number, f'"{spelling}"')


@pytest.mark.parametrize("schema", [NUMBER, DECIMAL], ids=["number", "decimal"])
@pytest.mark.parametrize(
    ("text", "message"),
    [("1,500", COMMA), ("1.500,25", COMMA), (",5", COMMA), ("1 500", "without separators")],
)
def test_a_separator_is_named_as_the_cause(schema, text, message):
    assert message in entered(schema, text)


@pytest.mark.parametrize("text", ["0.12345678901234567890", "1e-400", "1e9999"])
def test_a_number_is_not_rounded_in_silence(text):
    assert INEXACT in entered(NUMBER, text)


@pytest.mark.parametrize("text", ["five", ".", "1e", "NaN", "0x10", "1.2.3", "true"])
def test_other_text_is_not_a_number(text):
    assert "Write a number" in entered(NUMBER, text)


def test_typed_numbers_are_valid_and_pass_unchanged_through_a_correction(memory, job_of):
    whole = {"type": "integer", "maximum": 10**30}
    job_of(closed({"a": whole, "b": whole, "c": NUMBER, "d": decimal(places=2), "e": decimal()}))
    client, path = client_of(memory), "/queue/jobs/job"
    texts = {"a/number": "1e3", "b/number": "1e23", "c/number": ".5", "d/text": "+.50"}
    typed = {f"input/object/.{k}": v for k, v in (texts | {"e/text": "15e2"}).items()}
    client.post(path, data=controls_of(client.get(path).text) | typed)
    [handle] = memory.cancel(job="job")
    path = f"/queue/runs/{handle}/correct"
    client.post(path, data=controls_of(client.get(path).text))
    expected = {"a": 1000, "b": 10**23, "c": 0.5, "d": "0.50", "e": "1.5E+3"}
    assert [run.input.model_dump(mode="json") for run in memory.runs()] == [expected] * 2
