"""A record is published once for each change of it, across runs, workers and crashes."""

import asyncio
import threading
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from jobshape import Degraded
from jobshape._features.ledger import fingerprints
from jobshape._features.ledger import sql as ledger
from jobshape._queue.store.db.tables import workers
from jobshape.testing import context
from pydantic import BaseModel, HttpUrl, SecretStr
from support.processes import processes
from support.projects import closed
from support.runs import HOUR, reap, request, working

from generated.jobs import harvest, translate

NOW = timedelta(0)


class Harvester:
    """Publishes `records` to `sent`, and has a live and a retired schedule."""

    def __init__(self, app):
        self.app, self.sent, self.answers = app, [], []
        self.records = {key: {"n": 1, "seen": {"at": 0}} for key in "abc"}
        self.token = self.after = None
        app.handler(harvest, max_attempts=1)(self.handle)
        app.schedule("live", harvest, {"source": "a"}, cron="0 0 29 2 *")
        app.schedule("old", harvest, {"source": "a"}, every=HOUR, retired="archived")

    def send(self, key, record):
        self.sent.append(key)

    def handle(self, job, ctx):
        if ctx.source_unchanged(self.token):
            return None
        self.answers = [ctx.publish(*each, self.send, ["seen.at"]) for each in self.records.items()]
        return self.after and self.after()

    def run(self, name="live", **options):
        """What it sent. `last` is the run."""
        self.sent, self.answers = [], None
        [answer] = self.app.trigger(name, **options)
        self.app.work(until_idle=True)
        self.last = self.app.get(answer.handle)
        return "".join(self.sent)

    @property
    def counts(self):
        return self.last.status, self.last.published, self.last.unchanged


@pytest.fixture
def source(app):
    return Harvester(app)


def test_a_second_backfill_publishes_nothing_and_a_changed_record_publishes_one(source):
    assert (source.run("old", backfill=True), source.counts) == ("abc", ("delivered", 3, 0))
    assert (source.run("old", backfill=True), source.counts) == ("", ("delivered", 0, 3))
    source.records["a"] = {"seen": {"at": 9}, "n": 1.0}
    source.records["b"]["n"] = 2
    assert (source.run(), source.answers) == ("b", [False, True, False])
    source.records["b"]["n"] = 1
    assert source.run() == "b"


def test_a_dry_run_sends_and_records_nothing(source):
    source.token = "v1"
    assert (source.run(dry_run=True), source.answers) == ("", [False] * 3)
    assert (source.last.withheld, source.last.published) == (3, 0)
    assert source.run() == "abc"


def test_force_full_ignores_the_ledger_and_the_token_and_still_records_both(source):
    source.token = "v1"
    assert source.run(force_full=True) == "abc"
    assert (source.run(), source.answers) == ("", None)
    assert source.run(force_full=True) == "abc"


def test_each_scope_and_target_has_a_ledger_of_its_own(app):
    sent = []

    @app.handler(translate)
    def handler(job, ctx):
        ctx.publish("k", {}, lambda key, record: sent.append((ctx.scope, ctx.target)))

    for scope, document in (("", "1"), ("t", "1"), ("", "2")):
        app.enqueue(translate, request("de", "fr", document_id=document), scope=scope)
        app.work(until_idle=True)
    assert sent == [("", "de"), ("", "fr"), ("t", "de"), ("t", "fr")]


@pytest.mark.parametrize("after", [lambda: Degraded("half"), lambda: 1 / 0])
def test_only_a_delivery_makes_a_source_fresh(source, after):
    source.token, source.after = "v1", after
    source.run()
    source.after = None
    assert (source.run(), source.counts) == ("", ("delivered", 0, 3))
    assert (source.run(), source.answers) == ("", None)

    # The source moves, is published in part, and moves back.
    source.token, source.after, source.records["a"]["n"] = "v2", after, 2
    assert source.run() == "a"
    source.token, source.after, source.records["a"]["n"] = "v1", None, 1
    assert source.run() == "a"


def test_freshness_is_for_one_input_and_one_version(project, open_app):
    schema, fresh = closed({"source": {"type": "string"}}), []
    for job in (project.release(schema), project.release(schema, version=2)):
        app = open_app()
        app.handler(job)(lambda given, ctx: fresh.append(ctx.source_unchanged("same")))
        app.enqueue_many(job, [{"source": each} for each in "aab"])
        app.work(until_idle=True, concurrency=1)
    assert fresh == [False, True, False] * 2


def test_a_send_that_fails_is_sent_again_even_if_the_handler_carries_on(app):
    sent = []

    def send(key, record):
        sent.append(key)
        assert sent != ["a", "b"]

    @app.handler(harvest)
    def handler(job, ctx):
        for key in "" if ctx.source_unchanged("v1") else "abc":
            with suppress(AssertionError):
                ctx.publish(key, {}, send)

    for _ in range(3):
        reap(app)
        app.work(until_idle=True)
    assert sent == ["a", "b", "c", "b"]


@pytest.mark.parametrize("force_full", [False, True])
def test_another_attempt_goes_on_where_the_last_stopped(app, force_full):
    sent = []

    @app.handler(harvest, backoff=NOW)
    def handler(job, ctx):
        for key in range(4):
            assert (ctx.attempt, key) != (1, 2)
            ctx.publish(key, {}, lambda key, record: sent.append(key))

    app.schedule("s", harvest, {"source": "a"}, cron="0 0 29 2 *")
    [answer] = app.trigger("s", force_full=force_full)
    app.work(until_idle=True)
    run = app.get(answer.handle)
    assert (sent, run.published, run.unchanged) == ([0, 1, 2, 3], 4, 0)


def test_adopted_records_are_not_sent_and_pruning_leaves_the_ledger(source, app):
    earlier = {"a": {"n": 1, "seen": {"at": 5}}, "b": {"n": 0}}
    assert app.adopt(harvest, earlier, volatile=["seen.at"]) == 2
    assert source.run() == "bc"
    assert app.adopt(harvest, earlier.items()) == 0
    assert (app.prune(NOW).runs, app.ticks("live"), source.run()) == (1, [], "")
    with pytest.raises(ValueError, match="give target="):
        app.adopt(translate, earlier)


def test_a_long_pass_asks_the_database_seldom_and_still_sees_each_change(source, app, monkeypatch):
    source.records = {f"{n}.": {"n": n} for n in range(3000)}
    app.adopt(harvest, source.records)
    source.records["2000."] = {"n": 0}
    monkeypatch.setattr("jobshape._features.ledger.cache._TRUSTED_SECONDS", 3600)
    asked, find = [], ledger.find
    monkeypatch.setattr(ledger, "find", lambda *arguments: asked.append(1) or find(*arguments))
    assert (source.run(), source.counts) == ("2000.", ("delivered", 1, 2999))
    assert len(asked) < 40


def test_a_long_pass_notices_what_another_run_publishes_meanwhile(app):
    app.adopt(harvest, dict.fromkeys(range(100), 1))
    sent = []

    def send(key, record):
        sent.append((key, record))

    @app.handler(harvest)
    def handler(job, ctx):
        if job.source == "other":
            ctx.publish(99, 2, send)
            return
        for key in range(99):
            ctx.publish(key, 1, send)
        app.wait(reap(app, "other"))
        ctx.publish("new", 1, send)
        ctx.publish(99, 1, send)

    reap(app)
    app.work(until_idle=True)
    assert sent == [(99, 2), ("new", 1), (99, 1)]


def test_runs_at_the_same_time_send_each_record_once(app):
    sent, together = [], threading.Barrier(4)

    @app.handler(harvest)
    def handler(job, ctx):
        together.wait()
        for key in range(15):
            ctx.publish(
                key, {}, lambda key, record: threading.Event().wait(0.01) or sent.append(key)
            )

    app.enqueue_many(harvest, [{"source": "a"}] * 4)
    app.work(until_idle=True)
    assert sorted(sent) == list(range(15))


def test_an_async_send_is_awaited(app):
    sent, answers = [], []

    async def send(key, record):
        await asyncio.sleep(0.01)
        sent.append(key)

    @app.handler(harvest, max_attempts=1)
    async def handler(job, ctx):
        answers.extend(await asyncio.gather(*(ctx.publish(n % 2, {}, send) for n in range(50))))
        await ctx.publish("hidden", {}, lambda key, record: send(key, record))

    handle = reap(app)
    app.work(until_idle=True)
    run = app.get(handle)
    assert (sorted(sent), sum(answers), run.published, run.unchanged) == ([0, 1], 2, 2, 48)
    assert "send returned before doing its work" in run.assignments[0].reason


def test_a_worker_that_lost_its_lease_finishes_only_the_send_in_hand(open_app):
    stale, fresh, store = open_app(), open_app(lease=timedelta(seconds=0.3)), {}
    in_hand, go_on, ended = threading.Event(), threading.Event(), threading.Event()

    def slow(key, record):
        in_hand.set()
        go_on.wait(30)
        store[key] = record

    @stale.handler(harvest)
    def old(job, ctx):
        try:
            for key in "ab":
                ctx._state_of(ctx).cancelled = False  # As if its worker had not noticed yet.
                ctx.publish(key, "old", slow)
        finally:
            ended.set()

    @fresh.handler(harvest)
    def new(job, ctx):
        for key in "ab":
            ctx.publish(key, "new", store.__setitem__)

    reap(stale)
    with working(stale, concurrency=1, grace=HOUR):
        assert in_hand.wait(30)
        stale.stop()  # Otherwise it could take a new lease, and claim the run before `fresh` does.
        with stale.engine.begin() as connection:
            connection.execute(sa.delete(workers))
        fresh.work(until_idle=True)
        go_on.set()
        assert ended.wait(30)
    assert store == {"a": "old", "b": "new"}
    reap(fresh)
    fresh.work(until_idle=True)
    assert store == {"a": "new", "b": "new"}


KILLED = """
import os, signal
from datetime import timedelta
from pathlib import Path
from jobshape import App
from generated.jobs import harvest

app = App(lease=timedelta(seconds=0.5))

def send(key, record):
    Path(f"record-{key}").write_text(str(record))
    print(key, flush=True)
    if key == 25 and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)

@app.handler(harvest)
def handler(job, ctx):
    for key in range(50):
        ctx.publish(key, {"n": key}, send)
"""


def test_after_a_kill_only_what_was_in_flight_is_sent_again(url, open_app, tmp_path):
    (tmp_path / "tasks.py").write_text(KILLED)
    app = open_app()
    handle = reap(app)
    with processes(tmp_path, url) as group:
        assert [group.worker("tasks:app", "--until-idle").wait(60) for _ in range(2)] == [-9, 0]
    assert Counter(map(int, group.lines("*.out"))) == Counter([*range(50), 25])
    assert len(list(tmp_path.glob("record-*"))) == app.get(handle).published == 50


def test_keys_and_fingerprints_never_change():
    record = {"b": [1.0, {"at": 1, "c": "é"}], "a": None}
    assert fingerprints.identify(7, record, ["b.at"]) == (
        "2aaa0d08e3a122ebeb3a8ad58d25d4f9",
        "7a743655e237a75a46ff1520f956747f",
    )
    assert fingerprints.ledger_of("harvest", "", None) == "70c7edbb0e88190eb90f62c5f9c68475"


@pytest.mark.parametrize(
    ("key", "record", "message"),
    [
        (None, {}, "The key should be"),
        ("", {}, "The key should be"),
        ("k", {"a": [iter("x")]}, r"The record\['a'\]\[0\] is a str"),
    ],
)
def test_a_key_or_record_that_has_no_stable_form_is_refused(key, record, message):
    with pytest.raises(ValueError, match=message):
        fingerprints.identify(key, record, ())


def test_a_context_without_a_database_sends_everything_unless_it_is_dry():
    sent = {}
    assert [context(dry_run=dry).publish("k", dry, sent.__setitem__) for dry in (False, True)] == [
        True,
        False,
    ]
    assert (sent, context().source_unchanged("t")) == ({"k": False}, False)


def test_a_record_may_be_any_pydantic_model():
    class Record(BaseModel):
        link: HttpUrl = HttpUrl("https://example.com")
        tags: set[int] = {0, 8}
        price: Decimal = Decimal("0.1000000000000000000001")
        token: SecretStr = SecretStr("a")

    same = [Record(), Record(tags=[8, 0])]
    others = [Record(token="b"), Record(price="0.1"), Record(tags=[0])]
    assert len({fingerprints.identify("k", each, ()) for each in same}) == 1
    assert len({fingerprints.identify("k", each, ()) for each in same + others}) == 4


def test_a_send_without_a_token_ends_the_last_ones_freshness(source):
    for token, value in (("v1", 1), (None, 2), ("v1", 1)):
        source.token, source.records = token, {"a": value}
        assert source.run() == "a"


def test_a_token_is_not_kept_if_another_run_sent_meanwhile(app):
    store, versions = {}, iter(["new", "old", "new"])

    @app.handler(harvest)
    def handler(job, ctx):
        version, is_first = next(versions), not store
        if not ctx.source_unchanged(version):
            ctx.publish("k", version, store.__setitem__)
        if is_first:
            app.wait(reap(app))

    for _ in range(2):
        reap(app)
        app.work(until_idle=True)
    assert store == {"k": "new"}


def test_callbacks_hear_nothing_of_a_dry_run(source, app):
    heard = []
    app.on("delivered", name="heard")(lambda event: heard.append(event.handle))
    source.run(dry_run=True)
    source.run()
    assert heard == [source.last.handle]
