"""Listing, the feed, cancel and retry by filter, pause, prune and scopes."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
import sqlalchemy as sa
from jobshape import ALL_SCOPES
from jobshape.testing import advance_clock, drain
from pydantic import ValidationError
from support.runs import HOUR, SECRET, UPLOAD, Hand, ask, dispositions, reap, request, statuses

from generated.jobs import harvest, ingest, translate


def targets(page):
    return [entry.target for entry in page]


def test_a_listing_is_paged_newest_first_and_unmoved_by_new_runs(app):
    old, new = ask(app, "de", "fr", "it"), reap(app)
    first = app.list(limit=2)
    reap(app)
    second = app.list(limit=2, after=first.cursor)
    assert [(e.handle, e.target) for e in (*first, *second)] == [
        (new, None),
        (old, "de"),
        (old, "fr"),
        (old, "it"),
    ]
    assert (second.cursor, second.items[0].input.collection) == (None, "pages")


def test_a_listing_filters_by_job_status_and_typed_columns(app):
    moment = datetime(2031, 1, 1, tzinfo=UTC)
    app.enqueue(translate, request("de", "fr", requester=7))
    app.enqueue(translate, request("it", publish=True, requester="Zo\u00eb"))
    app.enqueue_many(
        harvest,
        [{"source": "a", "since": "2031-01-01T01:00:00+01:00", "limit": 5}, {"source": "b"}],
    )
    app.enqueue(ingest, UPLOAD)
    Hand(app).attempt("delivered")

    def sources(where):
        return [entry.input.source for entry in app.list(job=harvest, where=where)]

    assert targets(app.list(job="translate", status="pending")) == ["it", "fr"]
    assert targets(app.list(job=translate, where={"publish": False, "requester": [7, "7"]})) == [
        "de",
        "fr",
    ]
    assert targets(app.list(job=translate, where={"requester": "Zo\u00eb"})) == ["it"]
    assert sources({"since": moment}) == sources(harvest.storage.table.c.limit < 9) == ["a"]
    assert sources({"since": None}) == ["b"]
    assert len(app.list(job=ingest, where={"knowledge_base": UUID(UPLOAD["knowledge_base"])})) == 1
    assert {k: v for k, v in app.counts(job=translate).items() if v} == {
        "pending": 2,
        "delivered": 1,
    }


@pytest.mark.parametrize(
    ("only", "message"),
    [
        ({"status": "done"}, "status should be one or more of pending"),
        ({"job": harvest, "where": {"limt": 1}}, "cannot be filtered by 'limt'"),
        ({"job": harvest, "where": {"limit": "1"}}, "'1' cannot match"),
        ({"job": harvest, "where": {"since": "today"}}, "'today' cannot match"),
        ({"job": ingest, "where": {"token": "x"}}, "cannot be filtered by 'token'"),
        (
            {"job": ingest, "where": ingest.storage.table.c.token.like("a%")},
            "cannot be filtered by 'token'",
        ),
        ({"job": ingest, "where": sa.column("token") == "a"}, "cannot be filtered by 'token'"),
        ({"job": translate, "where": {"target_locales": "de"}}, "holds a list or an object"),
        ({"where": {"limit": 1}}, "where needs job="),
        ({"limit": 0}, "limit should be"),
        ({"after": "x"}, "cursor"),
        ({"source": "a"}, "source is not a filter"),
    ],
)
def test_a_bad_filter_is_an_error_and_never_matches_everything(app, only, message):
    with pytest.raises((TypeError, ValueError), match=message):
        app.list(**only)


def test_reads_redact_secrets_and_what_they_give_cannot_be_enqueued(app):
    [answer] = app.enqueue(ingest, UPLOAD)
    for listed in (app.get(answer.handle).input, app.list().items[0].input):
        assert (listed.source.text, listed.model_dump(mode="json")["token"]) == ("a", "<redacted>")
        assert SECRET[:7] not in f"{listed!r} {listed.token} {listed.model_dump_json()}"
        with pytest.raises(ValidationError):
            app.enqueue(ingest, listed)
        with pytest.raises(ValueError, match="a secret is <redacted>"):
            app.enqueue(ingest, listed.model_dump(mode="json"))


def test_wait_returns_the_ended_run_or_times_out(app):
    handle = reap(app)
    with pytest.raises(TimeoutError):
        app.wait(handle, 0.01)
    app.cancel(handle)
    assert app.wait(handle, timedelta(0)).status == "cancelled"


def test_the_feed_resumes_across_runs_and_after_a_prune(app):
    first = ask(app, "de", "fr")
    page = app.feed(limit=1)
    app.cancel([first])
    rest = app.feed(after=page.cursor)
    assert [*page, *rest] == app.events(first)
    assert app.events(first, after=page.items[0].sequence) == rest.items
    app.prune(timedelta(0))
    assert app.feed(after=rest.cursor).items == []
    second = reap(app)
    assert [event.handle for event in app.feed(after=rest.cursor)] == [second]


def test_cancel_by_filter_and_its_dry_run(app):
    wanted, spared = reap(app, "a"), reap(app, "b")
    only = {"job": harvest, "where": {"source": "a"}}
    assert (app.cancel(**only, dry_run=True), app.counts()["cancelled"]) == ([wanted], 0)
    assert (app.cancel(**only), app.get(spared).status) == ([wanted], "pending")


def test_an_empty_list_matches_nothing_and_no_selection_is_an_error(app):
    handle = reap(app)
    assert (
        app.cancel([])
        == app.cancel(status=[])
        == app.cancel(job=harvest, where={"source": []})
        == []
    )
    for arguments in ({}, {"job": None}, {"handles": [handle], "status": "failed"}):
        with pytest.raises(TypeError, match="either handles"):
            app.cancel(**arguments)
    assert app.get(handle).status == "pending"


def test_a_retry_is_a_new_linked_run_of_the_undelivered_targets_made_once(app):
    old = ask(app, "de", "fr", "it", "es", priority=2)
    Hand(app, max_attempts=1).attempt("delivered", "error", "degraded")
    assert app.retry([old]) == []
    app.cancel([old])
    assert ({each.handle for each in app.retry([old], dry_run=True)}, app.counts()["pending"]) == (
        {old},
        0,
    )

    answers = app.retry(status="failed")
    new = app.get(answers[0].handle)
    assert dispositions(answers) == [("fr", "queued"), ("it", "queued"), ("es", "queued")]
    assert (new.retry_of, app.get(old).retried_as, new.priority) == (old, new.handle, 2)
    assert new.input.target_locales == list(statuses(app, new.handle)) == ["fr", "it", "es"]
    assert (app.retry([old]), app.retry(status="failed"), app.counts()["pending"]) == (
        answers,
        [],
        3,
    )


def test_a_retry_keeps_the_secret_and_a_delivered_run_has_none(app):
    seen = []
    app.handler(ingest)(lambda job, ctx: seen.append(job.token))
    [answer] = app.enqueue(ingest, UPLOAD)
    app.cancel([answer.handle])
    [again] = app.retry([answer.handle])
    drain(app)
    assert (seen, app.retry([again.handle])) == ([SECRET], [])


def test_run_now_starts_a_delayed_run(app):
    delayed, hand = reap(app, debounce=HOUR), Hand(app)
    assert (hand.claim(), app.run_now([delayed]), list(hand.claim())) == ({}, [delayed], [delayed])


def test_a_pause_is_stored_and_holds_one_job_in_every_scope(open_app):
    app = open_app()
    held, other = reap(app, scope="tenant"), ask(app, "de")
    app.pause(harvest)
    app.pause("harvest")
    hand = Hand(open_app())
    assert (hand.app.paused(), list(hand.claim(slots=5))) == (["harvest"], [other])
    app.resume(harvest)
    assert list(hand.claim()) == [held]


def test_prune_takes_old_endings_with_all_their_rows_and_no_unfinished_work(app):
    old, unfinished, recent = reap(app, idempotency_key="k"), ask(app, "de", "fr"), reap(app)
    Hand(app).attempt("delivered", "delivered")
    advance_clock(app, 2 * HOUR)
    app.cancel([recent])
    assert (app.prune(HOUR, dry_run=True).runs, app.prune(HOUR, job=translate).runs) == (1, 0)
    assert app.prune(HOUR).runs == 1
    assert {entry.handle for entry in app.list()} == {unfinished, recent}
    with app.engine.connect() as connection:
        for name in sa.inspect(connection).get_table_names():
            assert old not in str(connection.exec_driver_sql(f"SELECT * FROM {name}").all())


def test_prune_names_the_callback_that_has_yet_to_see_an_event(open_app):
    listener, app = open_app(), open_app()
    listener.on("cancelled", name="audit")(lambda event: None)
    listener.on("failed", name="pager")(lambda event: None)
    listener.counts()
    app.cancel([reap(app)])
    drain(listener)
    app.cancel([reap(app)])
    pruned = app.prune(timedelta(0))
    assert (pruned.runs, pruned.held_back) == (1, {"audit": 1})
    assert (app.forget_callback("audit"), app.forget_callback("audit")) == (True, False)
    assert app.prune(timedelta(0)).runs == 1


def test_the_view_joins_status_to_the_typed_table(app):
    ask(app, "de", "fr")
    Hand(app).attempt("degraded")
    query = """
        SELECT t.document_id, a.target, a.status, a.run_status, a.attempts, a.reason
        FROM jobshape_assignments a JOIN translate_v1 t ON t._handle = a.handle ORDER BY a.position
    """
    with app.engine.connect() as connection:
        assert list(map(tuple, connection.execute(sa.text(query)))) == [
            ("1", "de", "degraded", "pending", 1, "degraded!"),
            ("1", "fr", "pending", "pending", 0, None),
        ]


@pytest.mark.parametrize(("owner", "stranger"), [("acme", ""), ("", "acme"), ("acme", "ACME")])
def test_another_scope_sees_nothing(app, owner, stranger):
    waiting, ended = reap(app, scope=owner, debounce=HOUR), reap(app, scope=owner)
    app.cancel([ended], scope=owner)
    other = {"scope": stranger}
    assert app.get(waiting, **other) is app.wait(ended, 0, **other) is None
    assert app.events(waiting, **other) == app.list(**other).items == app.feed(**other).items == []
    assert app.cancel([waiting], **other) == app.cancel(job=harvest, **other) == []
    assert app.retry([ended], **other) == app.run_now([waiting], **other) == []
    assert sum(app.counts(**other).values()) == app.prune(timedelta(0), **other).runs == 0
    assert {entry.scope for entry in app.list(scope=ALL_SCOPES)} == {owner}
    assert app.cancel([waiting], scope=ALL_SCOPES) == [waiting]


def test_an_empty_where_is_no_filter(app):
    named, other = reap(app), ask(app, "de")
    with pytest.raises(TypeError, match="give either handles, or a filter"):
        app.cancel(where={})
    assert app.cancel(named, where={}) == [named]
    assert app.get(other).status == "pending"
