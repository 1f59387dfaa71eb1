"""One filter selects the same runs in Python, on the command line, over HTTP and in the view."""

import json
import re
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest
from jobshape import App
from jobshape.testing import advance_clock
from support.compilers import REPOSITORY
from support.projects import Project, closed
from support.runs import HOUR, Hand, ask, reap
from support.serving import client_of, problem
from support.submitting import listed_runs

from generated.jobs import harvest

ENDED = {"old", "mixed", "degraded"}
UNFINISHED = {"running", "pending"}
RECENT = (ENDED | UNFINISHED) - {"old"}


class Queue:
    """Five named runs, and each interface's way to select among them."""

    def __init__(self, project, app, url):
        self.project, self.app, self.client = project, app, client_of(app)
        with closing(App(url)) as earlier:
            advance_clock(earlier, -2 * HOUR)
            input = {"source": "old", "since": "2020-01-31T09:30:00Z"}
            self.handles = {"old": earlier.cancel(earlier.enqueue(harvest, input)[0].handle)[0]}
        hand = Hand(app, max_attempts=1)
        for name, endings in (("mixed", ["degraded", "failed"]), ("degraded", ["degraded"] * 2)):
            self.handles[name] = ask(app, "de", "fr")
            hand.attempt(*endings)
        self.handles["running"] = ask(app, "de", "fr")
        hand.claim()
        self.handles["pending"] = reap(app)

    def named(self, found):
        """Return the names of the runs whose handles occur in a result."""
        return {name for name, handle in self.handles.items() if handle in str(found)}

    def command(self, *words, **only):
        options = []
        for name, value in only.items():
            option = name.replace("_", "-")
            if isinstance(value, bool):
                options.append(f"--{option}" if value else f"--no-{option}")
            else:
                values = value if isinstance(value, list) else [value]
                options += (f"--{option}={each}" for each in values)
        return self.project.run(*words, *options)

    def printed(self, *words, **only):
        done = self.command(*words, "--json", **only)
        assert done.exit_code == 0, done.output
        return self.named(json.loads(done.stdout))

    def response(self, method, path, query):
        response = self.client.request(method, path, params=query)
        assert response.is_success, response.text
        return response.text

    def listed(self, only):
        return {
            "python": self.named([run.handle for run in self.app.runs(**only)]),
            "http": self.named(self.response("GET", "/runs", only)),
            "view": self.named(self.response("GET", "/queue", only).partition("</form>")[2]),
        }

    def would_change(self, action, only):
        question = self.response("GET", f"/queue/all/{action}", only)
        if link := re.search('href="(.*)">Include cancelled runs', question):
            question = self.client.get(unescape(link[1])).text
        return {
            "python": self.named(getattr(self.app, action)(dry_run=True, **only)),
            "command": self.printed(action, "--dry-run", **only),
            "http": self.named(self.response("POST", f"/runs/{action}", only | {"dry_run": True})),
            "view": self.named(listed_runs(question)),
        }

    def check(self, only, expected, actions=("cancel", "retry")):
        found = self.listed(only)
        assert found == dict.fromkeys(found, expected)
        for action in actions:
            eligible = UNFINISHED if action == "cancel" else ENDED
            found = self.would_change(action, only)
            assert found == dict.fromkeys(found, expected & eligible), action


@pytest.fixture(scope="module")
def shared_queue(tmp_path_factory):
    root = tmp_path_factory.mktemp("filters")
    shutil.copytree(REPOSITORY / "generated", root / "generated")
    with closing(App(url := f"sqlite:///{root}/jobs.db")) as app:
        yield Queue(Project(root), app, url)


@pytest.fixture
def queue(shared_queue, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", str(shared_queue.app.engine.url))
    return shared_queue


CASES = [
    ({"job": "harvest"}, {"old", "pending"}),
    ({"version": 1}, RECENT | {"old"}),
    ({"version": 2}, set()),
    ({"status": "degraded"}, {"degraded"}),
    ({"status": ["pending", "cancelled"]}, {"pending", "old"}),
    ({"run_status": "degraded"}, {"degraded"}),
    ({"target_status": "degraded"}, {"degraded", "mixed"}),
    ({"target_status": "pending"}, UNFINISHED),
    ({"status": "failed", "target_status": "degraded"}, {"mixed"}),
    ({"status": "failed", "run_status": "degraded"}, set()),
    ({"unresolved": True}, {"mixed"}),
    ({"unresolved": False, "job": "translate"}, {"degraded", "running"}),
    ({"stranded": True}, set()),
    ({"stranded": False, "job": "harvest"}, {"old", "pending"}),
    ({"stranded_reason": "another"}, set()),
    *(({"since": ago}, RECENT) for ago in ("1h", "1.5h", "30m", "30min", "1 h ago", "03600s")),
    ({"since": "1w", "until": " 1h "}, {"old"}),
    ({"since": "2020-01-31"}, RECENT | {"old"}),
]


@pytest.mark.parametrize(("only", "expected"), CASES, ids=[str(only) for only, _ in CASES])
def test_a_filter_selects_the_same_runs(queue, only, expected):
    queue.check(only, expected)


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dt%H:%M:60z", "%Y%m%dT%H%M+0030"],
)
def test_a_time_may_be_spelled_in_the_same_ways(queue, layout):
    queue.check({"until": (datetime.now(UTC) - HOUR).strftime(layout)}, {"old"}, ["dismiss"])


def test_a_handle_may_be_pasted_as_the_view_shows_it_and_a_group_named_by_its_key(queue):
    queue.check({"handle": f" …{queue.handles['old'][-8:].upper()}"}, {"old"}, ["dismiss"])
    queue.check({"error": queue.app.failures()[0].key}, {"mixed"}, ["dismiss"])


def test_in_a_listing_of_assignments_status_is_the_assignments_own(queue):
    for only, expected in (
        ({"status": "degraded"}, {"degraded", "mixed"}),
        ({"run_status": "degraded"}, {"degraded"}),
        ({"status": "degraded", "target_status": "failed"}, set()),
    ):
        assert queue.named(queue.app.list(**only)) == queue.printed("runs", **only) == expected
    assert queue.app.counts(status="degraded")["degraded"] == 3
    assert sum(queue.app.run_counts(status="degraded").values()) == 1


def test_a_field_is_matched_by_a_typed_time_and_by_null(queue):
    typed, moment = "2020-01-31 09:30", datetime(2020, 1, 31, 9, 30, tzinfo=UTC)
    for value, option, query, box, expected in (
        (moment, f"since={typed}", {"harvest.since": typed}, typed, {"old"}),
        (None, "since:=null", {"unset": "harvest.since"}, "null", {"pending"}),
    ):
        assert queue.named(queue.app.runs(job=harvest, where={"since": value})) == expected
        assert queue.printed("runs", job="harvest", where=option) == expected
        assert queue.named(queue.response("GET", "/runs", query)) == expected
        assert queue.named(queue.response("GET", "/queue", {"harvest.since": box})) == expected


def test_only_a_box_of_the_view_takes_the_word_null_for_a_missing_text(
    job_of, project, url_of, monkeypatch
):
    """The others have their own spelling, and would cancel more if the word meant that too."""
    job = job_of(closed({"note": {"type": "string"}}))
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url := url_of("sqlite"))
    with closing(App(url)) as app:
        missing, word = (run.handle for [run] in app.enqueue_many(job, [{}, {"note": "null"}]))
        view, api = (client_of(app).get(f"/{at}?job.note=null").text for at in ("queue", "runs"))
    command = project.run("runs", "--job", "job", "--where", "note=null").output
    found = [(missing in each, word in each) for each in (view, api, command)]
    assert found == [(True, True), (False, True), (False, True)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("since", each) for each in ("yesterday", "1", "1701121200000", "2020-02-30")),
        ("since", "2020-01-31T09:30:00 01:00"),  # A URL turns an unescaped + into this space.
        ("until", "-1h"),
        ("handle", "abc"),
        ("error", "boom"),
        ("version", 0),
        ("target_status", "done"),
    ],
)
def test_a_bad_value_is_rejected_everywhere_in_the_same_words(queue, name, text):
    with pytest.raises(ValueError, match=f"^{name} should be ") as raised:
        queue.app.cancel(**{name: text})
    remedy = str(raised.value).removeprefix(name)
    done = queue.command("cancel", **{name: text})
    assert (done.exit_code, remedy in " ".join(re.findall(r"[^\s│]+", done.output))) == (2, True)
    response = queue.client.post("/runs/cancel", params={name: text})
    assert (problem(response, 422), remedy in response.text) == ([[name]], True)
    page = queue.client.get("/queue", params={name: text})
    assert (page.status_code, remedy in page.text.replace("&#39;", "'")) == (422, True)


def test_a_second_value_is_an_error_and_does_not_replace_the_first(queue):
    only = {"since": ["1h", "1w"]}
    done = queue.command("dismiss", "--dry-run", **only)
    assert (bool(done.exit_code), "give --since once" in done.output) == (True, True)
    assert problem(queue.client.post("/runs/dismiss", params=only), 422) == [["since"]]
    assert queue.client.get("/queue/all/dismiss", params=only).status_code == 422


def test_the_text_false_is_not_taken_for_true(queue):
    with pytest.raises(ValueError, match="unresolved should be true or false"):
        queue.app.dismiss(unresolved="false", dry_run=True)


def test_http_refuses_what_the_app_refuses_by_its_own_clock(memory):
    reap(memory)
    advance_clock(memory, -timedelta(minutes=10))
    until = datetime.now(UTC).isoformat()
    problem(client_of(memory).post("/runs/cancel", params={"until": until}), 403)
