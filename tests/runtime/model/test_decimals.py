"""A Decimal is taken only where it is read back as the same value."""

from decimal import Decimal

import pytest
from jobshape import App
from pydantic import ValidationError
from support.projects import closed

PRICE = Decimal("10.10")


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({}, PRICE),
        ({}, {"lines": [PRICE]}),
        ({"type": "object"}, {"price": PRICE}),
        ({"type": "array"}, [PRICE]),
        ({"type": "object", "properties": {"n": {"type": "number"}}}, {"other": PRICE}),
    ],
)
def test_a_decimal_is_rejected_where_no_type_is_declared(project, schema, value):
    model = project.model(closed({"x": schema}))
    with pytest.raises(ValidationError, match=r"no type is declared.*pass str\(value\)"):
        model(x=value)


def test_a_decimal_is_a_number_where_one_is_declared(project):
    line = closed({"unitPrice": {"type": "number"}})
    model = project.model(closed({"lines": {"type": "array", "items": line}, "note": {}}))
    job = model(lines=[{"unitPrice": PRICE}], note=str(PRICE))
    assert job.model_dump() == {"lines": [{"unitPrice": 10.1}], "note": "10.10"}
    with pytest.raises(ValidationError, match="a float cannot hold exactly"):
        model(lines=[{"unitPrice": Decimal("0.1000000000000000000001")}])


@pytest.mark.parametrize("options", [{}, {"result": {"type": "object"}}])
def test_a_decimal_in_an_untyped_result_fails_the_run(project, options):
    job = project.release(closed({}), **options)
    app = App("memory://")
    app.handler(job, max_attempts=1)(lambda _, ctx: ctx.set_result({"price": PRICE}))
    [queued] = app.enqueue(job, {})
    app.work(until_idle=True)
    [assignment] = app.get(queued.handle).assignments
    assert assignment.status == "failed"
    assert "no type is declared" in assignment.reason
