"""Sending through Kombu's real SQS transport and boto, to a mock on loopback that can go silent."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from celery import Celery
from jobshape._threads import start_thread
from jobshape.celery import attach
from jobshape.celery._broker import Broker
from jobshape.testing import advance_clock
from support.runs import HOUR, reap

from generated.jobs import harvest

# Kombu keeps its clients in a pool, and never closes them.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]


class Sqs(ThreadingHTTPServer):
    """One queue, which counts its messages. It never responds to the action in `silent_at`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.messages, self.silent_at, self.ignored = 0, None, 0
        self.closing = threading.Event()


class Request(BaseHTTPRequestHandler):
    def do_POST(self):
        sqs, action = self.server, self.headers["X-Amz-Target"].rpartition(".")[2]
        self.rfile.read(int(self.headers["Content-Length"]))
        if action == sqs.silent_at:
            sqs.ignored += 1
            sqs.closing.wait()
            return
        sqs.messages += action == "SendMessage"
        responses = {
            "ListQueues": {"QueueUrls": [f"http://127.0.0.1:{sqs.server_port}/1/celery"]},
            "GetQueueAttributes": {"Attributes": {"ApproximateNumberOfMessages": sqs.messages}},
            "SendMessage": {},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(responses[action]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def sqs():
    with Sqs() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def celery(sqs, monkeypatch):
    """A Celery app that knows no AWS settings but the mock's."""
    for name in [each for each in os.environ if each.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Celery(broker=f"sqs://key:key@127.0.0.1:{sqs.server_port}", set_as_current=False) as made:
        made.conf.broker_transport_options = {"region": "eu-west-1", "is_secure": False}
        yield made


def finish(work):
    """Return what `work` returns, unless it takes nearly as long as one of boto's own timeouts."""
    return start_thread("sending", work).result(30)


@pytest.mark.parametrize("own", [{}, {"client-config": {"max_pool_connections": 5}}], ids=str)
@pytest.mark.parametrize("action", ["ListQueues", "SendMessage"])
def test_an_enqueue_gives_a_silent_broker_one_try(open_app, celery, sqs, action, own):
    celery.conf.broker_transport_options |= own
    attach(celery, app := open_app())
    sqs.silent_at = action
    finish(lambda: app.enqueue_many(harvest, [{"source": "a"}] * 3))
    assert (sqs.ignored, sqs.messages) == (1, 0)

    sqs.silent_at = None
    Broker(celery, app._catalog, {}, HOUR).send_due(app._store)
    assert sqs.messages == 3


def test_a_queue_whose_length_times_out_is_not_taken_for_empty(open_app, celery, sqs):
    attach(celery, app := open_app())
    reap(app)
    advance_clock(app, HOUR)
    sqs.silent_at = "GetQueueAttributes"
    finish(lambda: Broker(celery, app._catalog, {}, HOUR).resend_lost(app._store, harvest.digests))
    assert (sqs.ignored, sqs.messages) == (1, 1)
