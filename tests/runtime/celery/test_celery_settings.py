"""Under a host's own Celery settings, each run gets one message, in the queue that is measured."""

import json
from contextlib import closing
from functools import partial

import pytest
from celery import Celery
from jobshape import App
from jobshape.celery import attach
from jobshape.celery._broker import Broker
from jobshape.testing import advance_clock
from kombu import Exchange, Queue, binding
from support.runs import HOUR, ask, reap

from generated.jobs import harvest, translate

DIGESTS = [*harvest.digests, *translate.digests]
MEDIA, TOPICS = Exchange("media"), Exchange("topics", "topic")
QUEUES = [
    Queue("celery"),
    Queue("video", MEDIA, "video", alias="film"),
    Queue("feeds", TOPICS, "feed.#"),
    Queue("both", bindings=[binding(MEDIA, "audio"), binding(TOPICS, "sound.*")]),
]


def lengths(broker):
    return {key.decode(): broker.llen(key) for key in broker.scan_iter(_type="list")}


def sweep_later(app, celery, queues):
    advance_clock(app, HOUR)
    Broker(celery, app._catalog, queues, HOUR).resend_lost(app._store, DIGESTS)


def assert_only_lost_messages_are_resent(app, celery, broker, key, queues=None):
    attach(celery, app, queues=queues)
    sweep = partial(sweep_later, app, celery, queues or {})
    app.enqueue_many(harvest, [{"source": "a"}] * 20)
    assert lengths(broker) == {key: 20}
    sweep()
    assert lengths(broker) == {key: 20}
    broker.flushall()
    sweep()
    assert lengths(broker) == {key: 20}


def test_a_backlog_under_a_key_prefix_is_not_sent_again(open_app, celery, broker):
    celery.conf.broker_transport_options = {"global_keyprefix": "shop:"}
    assert_only_lost_messages_are_resent(open_app(), celery, broker, "shop:celery")


@pytest.mark.parametrize(
    ("route", "queue"),
    [
        ({"delivery_mode": "transient"}, "celery"),
        ({"routing_key": "video"}, "celery"),
        ({"exchange": "media", "routing_key": "video"}, "video"),
        ({"exchange": MEDIA, "routing_key": "audio"}, "both"),
        ({"exchange": "topics", "routing_key": "feed.import.all"}, "feeds"),
        ({"exchange": "topics", "routing_key": "unbound"}, "celery"),
        ({"queue": "feeds", "routing_key": "feed.import"}, "feeds"),
    ],
    ids=str,
)
def test_a_route_need_not_name_its_queue(open_app, celery, broker, route, queue):
    celery.conf.update(task_queues=QUEUES, task_routes={"*": route})
    assert_only_lost_messages_are_resent(open_app(), celery, broker, queue)


def test_a_routing_key_alone_chooses_a_queue_of_the_default_topic_exchange(
    open_app, celery, broker
):
    celery.conf.update(
        task_queues=[Queue("celery", routing_key="task.#"), Queue("feeds", routing_key="feed.#")],
        task_default_exchange_type="topic",
        task_routes={"*": {"routing_key": "feed.import"}},
    )
    assert_only_lost_messages_are_resent(open_app(), celery, broker, "feeds")


@pytest.mark.parametrize(("given", "queue"), [("slow", "slow"), ("film", "video")])
def test_a_jobs_own_queue_comes_before_a_route(open_app, celery, broker, given, queue):
    route = {"exchange": "topics", "exchange_type": "topic", "routing_key": "feed.import"}
    celery.conf.update(task_queues=QUEUES, task_routes={"*": route})
    assert_only_lost_messages_are_resent(open_app(), celery, broker, queue, {"harvest": given})


def test_a_routes_other_options_apply(open_app, celery, broker):
    celery.conf.task_routes = {"*": {"priority": 6}}
    attach(celery, app := open_app())
    reap(app)
    [key] = lengths(broker)
    assert json.loads(broker.lindex(key, 0))["properties"]["priority"] == 6


def test_a_queue_that_cannot_be_measured_is_not_taken_for_empty(open_app, celery, broker, caplog):
    attach(celery, app := open_app(), queues=(queues := {"harvest": "slow"}))
    reap(app)
    ask(app, "de")
    broker.delete("celery")
    broker.set("slow\x06\x163", "not a list")  # Kombu's key for the messages of priority 3.
    sweep_later(app, celery, queues)
    assert lengths(broker) == {"slow": 1, "celery": 1}
    assert "length of the queue slow is unknown" in caplog.text


def test_a_queue_that_celery_refuses_holds_up_no_resending(open_app, celery, broker):
    celery.conf.task_create_missing_queues = False
    attach(celery, app := open_app(), queues=(queues := {"harvest": "slow"}))
    reap(app)
    ask(app, "de")
    broker.delete("celery")
    sweep_later(app, celery, queues)
    assert lengths(broker) == {"celery": 1}


@pytest.mark.parametrize("variable", [None, ""])
def test_the_default_database_is_refused_and_each_remedy_works(
    celery, broker, url, tmp_path, monkeypatch, variable
):
    monkeypatch.chdir(tmp_path)
    if variable is not None:
        monkeypatch.setenv("JOBSHAPE_DATABASE_URL", variable)
    with pytest.raises(ValueError, match=r"JOBSHAPE_DATABASE_URL.*memory://"):
        attach(celery, App())
    assert not (tmp_path / "jobshape.db").exists()

    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", "memory://")
    with closing(App()) as app:
        attach(Celery(broker=celery.conf.broker_url, set_as_current=False), app)
        reap(app)
    assert lengths(broker) == {}
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    with closing(App()) as app:
        attach(celery, app)
        reap(app)
    assert lengths(broker) == {"celery": 1}
