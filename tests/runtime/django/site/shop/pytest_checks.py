"""Tests that use pytest-django's fixtures."""

import pytest
from jobshape import testing

from generated.jobs import scan_page
from shop.checks import names
from shop.jobs import app
from shop.models import Order
from shop.plain_checks import order


@pytest.mark.parametrize("name", ["one", "two"])
@pytest.mark.parametrize("fixture", ["db", "transactional_db"])
def test_handlers_see_the_tests_rows_and_nothing_is_left(request, django_db_setup, fixture, name):
    request.getfixturevalue(fixture)
    assert (app.runs().items, names()) == ([], [])
    Order.objects.create(name=name)
    [queued] = app.enqueue(scan_page, {"document_id": name, "page": 1}, idempotency_key="once")
    testing.drain(app)
    assert app.get(queued.handle).assignments[0].result.text == name.upper()


def test_without_a_fixture_the_queue_is_forbidden_like_the_orm():
    with pytest.raises(RuntimeError, match="Database access not allowed"):
        order(app)
