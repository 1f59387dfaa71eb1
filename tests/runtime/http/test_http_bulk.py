"""What counts as a bulk action's filter, and which runs a cancel reports."""

import re
from datetime import UTC, datetime, timedelta
from html import unescape
from typing import get_args

import pytest
import sqlalchemy as sa
from jobshape import Status
from support.runs import HOUR, ask, eventually, reap, scan
from support.serving import client_of, problem
from support.submitting import listed_runs

from generated.jobs import harvest, translate

ALL_STATUSES = list(get_args(Status))
WIDE = [
    {"unresolved": False},
    {"stranded": False},
    {"status": ALL_STATUSES},
    {"since": datetime(1970, 1, 1, tzinfo=UTC)},
    {"until": datetime(2999, 1, 1, tzinfo=UTC)},
    {"unresolved": False, "stranded": False, "since": datetime.min.replace(tzinfo=UTC)},
]


def query(only):
    return {k: v.isoformat() if isinstance(v, datetime) else v for k, v in only.items()}


@pytest.mark.parametrize("only", [*WIDE, {"run_status": ALL_STATUSES}])
def test_a_value_that_narrows_nothing_is_no_filter_for_the_app(memory, only):
    handle, _ = reap(memory), ask(memory, "de")
    for action in (memory.cancel, memory.retry, memory.dismiss):
        for handles in (None, handle):
            with pytest.raises(TypeError, match="either handles"):
                action(handles, **only)
    assert memory.cancel(job=harvest, **only) == [handle]


@pytest.mark.parametrize("options", [{}, {"jobs": [harvest, translate]}])
def test_a_value_that_narrows_nothing_is_no_filter_over_http(memory, options):
    handle, client = reap(memory), client_of(memory, **options)
    for only in map(query, WIDE):
        for action in ("cancel", "retry", "dismiss"):
            problem(client.post(f"/runs/{action}", params=only), 403)
            assert client.get(f"/queue/all/{action}", params=only).status_code == 403
        listing = client.get("/queue", params=only).text
        assert (handle in listing, "/all/cancel" in listing) == (True, False)
    assert memory.get(handle).status == "pending"


def test_a_period_or_some_statuses_are_a_filter(memory):
    handle, client, now = reap(memory), client_of(memory), datetime.now(UTC)
    for only in ({"since": now - HOUR}, {"until": now}, {"status": ["pending", "running"]}):
        assert memory.cancel(dry_run=True, **only) == [handle]
        response = client.post("/runs/cancel", params=query(only | {"dry_run": True}))
        assert response.json() == {"handles": [handle]}


def test_the_view_counts_the_follow_ups_that_a_cancel_ends(memory):
    first = ask(memory, "de")
    last = reap(memory, after=[reap(memory, after=[first])])
    client, path = client_of(memory), "/queue/all/cancel?job=translate"
    question = client.get(path)
    assert "Cancel 3 runs?" in question.text
    late = reap(memory, after=[last])
    assert "would be cancelled too: 1 run." in client.get(question.url).text
    result = client.post(question.url).text
    assert ("All 3 runs have been cancelled" in result, "left alone" in result) == (True, False)
    assert memory.get(late).status == "cancelled"
    assert "its predecessor" in memory.get(last).assignments[0].reason


def test_a_confirmation_lists_all_of_its_runs_in_pages(memory):
    enqueued = memory.enqueue_many(harvest, [{"source": f"s-{n}"} for n in range(60)])
    client = client_of(memory)
    first = client.get("/queue/all/cancel?job=harvest")
    query = unescape(re.search('href="(.*)" rel="next"', first.text)[1])
    second = client.get(f"/queue/all/cancel{query}")
    assert listed_runs(first.text + second.text) == sorted(each.handle for [each] in enqueued)
    assert "All 60 runs have been cancelled" in client.post(second.url).text
    for start in ("-1", "x", "9" * 5000):
        assert client.get(f"{first.url}&from={start}").status_code == 200


def test_a_confirmation_lasts_as_long_as_any_of_its_runs(memory):
    reap(memory), ask(memory, "de")
    client = client_of(memory)
    address = client.get("/queue/all/cancel?status=pending").url
    client.post(address)
    memory.prune(timedelta(0), job=harvest)
    assert "1 run of this list can no longer be shown" in client.get(address).text
    memory.prune(timedelta(0))
    assert (client.get(address).status_code, client.post(address).status_code) == (404, 404)


def test_a_cancel_names_no_follow_up_of_a_job_that_is_not_served(memory):
    client = client_of(memory, jobs=[harvest, translate])
    first = ask(memory, "de")
    hidden = scan(memory, after=[first])
    served = sorted([first, reap(memory, after=[hidden])])
    assert listed_runs(client.get("/queue/all/cancel?status=pending").text) == served
    assert (
        sorted(client.post("/runs/cancel?status=pending&dry_run=true").json()["handles"]) == served
    )
    assert sorted(client.post(f"/runs/{first}/cancel").json()["handles"]) == served


def test_a_dry_run_sees_a_follow_up_that_ends_with_runs_of_two_served_jobs(memory):
    both = [ask(memory, "de"), reap(memory)]
    until = datetime.now(UTC)
    eventually(lambda: memory._store.now() > until)
    follower = reap(memory, after=both, when="failed")
    client = client_of(memory, jobs=[harvest, translate])
    response = client.post("/runs/cancel", params=query({"until": until, "dry_run": True}))
    assert sorted(response.json()["handles"]) == sorted([*both, follower])


def test_a_server_of_some_jobs_asks_about_them_all_at_once(open_app):
    app, statements = open_app(), []
    served = [reap(app), scan(app), reap(app, "b")]
    ask(app, "de")
    sa.event.listen(app.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))

    def cost(**options):
        client = client_of(app, **options)
        client.get("/runs")
        statements.clear()
        listed = [run["handle"] for run in client.get("/runs?handle=" + served[1]).json()["items"]]
        assert listed == served[1:2]
        return len(statements)

    assert 0 < cost(jobs=["harvest", "ingest", "scan_page"]) == cost()
    client = client_of(app, jobs=["harvest", "scan_page"])
    assert "<b>3</b> all" in client.get("/queue").text
    for hidden in ("translate", "translat"):  # A suggestion would give away the hidden name.
        response = client.post(f"/runs/cancel?job={hidden}")
        assert response.json() == {"handles": []}
    assert app.run_counts()["pending"] == 4
