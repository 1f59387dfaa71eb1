"""A PostgreSQL queue, and a Celery app on an empty Redis."""

import pytest
from celery import Celery
from redis import Redis


@pytest.fixture
def url(url_of):
    return url_of("postgresql")


@pytest.fixture
def broker(redis):
    with Redis.from_url(redis) as client:
        client.flushall()
        yield client


@pytest.fixture
def celery(redis, broker):
    with Celery(broker=redis, backend=redis, set_as_current=False) as made:
        yield made
