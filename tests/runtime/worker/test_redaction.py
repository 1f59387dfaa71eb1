"""An input's secrets appear in nothing that a run leaves, and the exact result is still kept."""

import asyncio
import html
import json
import logging
import random
import shlex
import threading
import tracemalloc
from base64 import b64encode, encodebytes, urlsafe_b64encode
from datetime import timedelta
from urllib.parse import quote, quote_plus

import pytest
from jobshape import Degraded, GiveUp
from jobshape._queue.worker.attempts import describe
from jobshape._secrets.scrubber import Scrubber
from markupsafe import escape
from pydantic import BaseModel, ValidationError
from support.projects import closed
from support.runs import eventually, working

SCHEMA = closed({"secret": {"writeOnly": True}})
TOKEN = "ghp_Zk3vQ9xLw27RtYb8NcD4mHs6JfU1aPe5GoXi"
AWKWARD = "p'a\"s\\n w+%41/\né\U0001f511?>~"
FILLER = [f"filler-{n:04}" for n in range(300)] + [random.Random(0).randbytes(300).hex()]
QUOTINGS = [
    str,
    repr,
    ascii,
    json.dumps,
    quote,
    quote_plus,
    lambda text: repr(text.encode()),
    lambda text: text.replace("'", "''"),
]


@pytest.fixture(params=[[], FILLER], ids=["few secrets", "many secrets"])
def scrubber(request, project):
    model = project.model(SCHEMA)
    return lambda secret: Scrubber(model(secret=[secret, *request.param]))


def test_a_secret_is_hidden_under_any_two_quotings(scrubber):
    scrub = scrubber(AWKWARD)
    for inner in QUOTINGS:
        for outer in QUOTINGS:
            shown = scrub(f"got {outer(inner(AWKWARD))} back")
            before, after = shown.split("<redacted>")
            assert set(before[4:] + after[:-5]) <= set("b'\"\\%27"), shown
            assert (before[:4], after[-5:]) == ("got ", " back")


MARKUP = "Tr0&3<é'\"x\\n%\U0001f511&lt;>z"  # No part is long enough to be found without unescaping.
ESCAPINGS = {
    "html": html.escape,
    "jinja": lambda text: str(escape(text)),
    "xml": lambda text: html.escape(text).replace("&#x27;", "&apos;").replace("é", "&eacute;"),
    "decimal": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "every sign": lambda text: "".join(c if c.isalnum() else f"&#x{ord(c):X};" for c in text),
    "json for html": lambda text: json.dumps(text).replace("&", r"\u0026").replace("<", r"\u003c"),
    "csv": lambda text: text.replace('"', '""'),
    "shell": lambda text: shlex.quote(text)[1:-1],
    "octal": lambda text: "".join(chr(b) if b < 128 else f"\\{b:o}" for b in text.encode()),
    "braces": lambda text: "".join(c if c.isascii() else f"\\u{{{ord(c):x}}}" for c in text),
}


@pytest.mark.parametrize("escaped", ESCAPINGS.values(), ids=ESCAPINGS)
def test_a_secret_is_hidden_when_escaped_also_inside_or_around_another_quoting(scrubber, escaped):
    scrub = scrubber(MARKUP)
    for other in (*QUOTINGS, html.escape):
        for text in (escaped(other(MARKUP)), other(escaped(MARKUP))):
            before, after = scrub(f"got {text} back").split("<redacted>")
            assert set(html.unescape(before[4:] + after[:-5])) <= set("b'\"\\%27"), text
            assert (before[:4], after[-5:]) == ("got ", " back")


def test_a_secret_that_an_error_page_echoes_is_not_stored(memory, job_of):
    @memory.handler(job := job_of(SCHEMA), max_attempts=1)
    def refused(given, ctx):
        raise ValueError(f"<p>Tom &amp; Kim: bad {html.escape(given.secret)}</p>")

    handle = memory.enqueue(job, {"secret": "Tr0ub4dor&3"})[0].handle
    memory.work(until_idle=True)
    [failed] = memory.get(handle).assignments
    assert failed.reason == "ValueError: <p>Tom &amp; Kim: bad <redacted></p>"


@pytest.mark.parametrize("secret", ["4821", "s3cr?t>", "päss~~~w?>", TOKEN])
def test_a_secret_is_hidden_in_base64_at_any_alignment(scrubber, secret):
    scrub = scrubber(secret)
    ways = [b64encode, urlsafe_b64encode, encodebytes, lambda b: quote(b64encode(b)).encode()]
    for user in ("", "a:", "ab:", "abc:", "u" * 53 + ":"):
        for encode in ways:
            for lead in ("", "x", "Basic ", "t/="):
                shown = scrub(lead + encode(f"{user}{secret}".encode()).decode())
                before, after = shown.split("<redacted>")
                assert len(before) <= len(lead + quote(b64encode(user.encode())))
                assert after.replace("%3D", "").strip("=\n") == ""


def test_any_twelve_characters_of_a_secret_are_hidden(scrubber):
    scrub = scrubber(TOKEN)
    for start in range(len(TOKEN) - 11):
        assert scrub(f"<{TOKEN[start : start + 12]}>") == "<<redacted>>"
    assert scrub.data({"url": f"/?t={TOKEN[5:35]}"}) == {"url": "/?t=<redacted>"}
    assert scrub(TOKEN[:11]) == TOKEN[:11]


def test_a_secret_is_hidden_however_an_error_cuts_or_indents_it(scrubber):
    class Counted(BaseModel):
        n: int

    key = "".join(f"line{n}-{'qwertyuiopasdfghjklzxcvbnm'[n:]}\n" for n in range(3))
    errors = [ExceptionGroup("all", [ValueError(key)]), ValueError(f"bad key {key}")]
    with pytest.raises(ValidationError) as raised:
        Counted(n=key)
    for error in (*errors, raised.value):
        said = " ".join(describe(error, scrubber(key)))
        assert ("<redacted>" in said, "tyuiop" in said, "xcvbnm" in said) == (True, False, False)


def test_shortening_a_long_text_exposes_no_part_of_a_secret(scrubber):
    scrub = scrubber("QWERTYUIOP")
    for pad in range(30, 50):
        shown = scrub("." * pad + "QWERTYUIOP" + "." * 5000 + "QWERTYUIOP" + "." * pad, 100)
        assert len(shown) < 120
        assert shown == shown.lower()


def test_short_secrets_are_hidden_only_where_they_mean_something(scrubber):
    scrub = scrubber({"DNT": "1", "lang": "de", "cvv": 737, "pin": 4821, "password": "frog"})
    harmless = "10.0.1.12 de 737 frogs 148210 password"
    assert scrub(harmless) == harmless
    assert scrub(r"pin=4821, 'a\nfrog', u%3Afrog").count("<redacted>") == 3
    result = [1, "1", "de", True, None, 7370, "frogs"]
    assert scrub.data(result) is result
    assert scrub.data([737, "737", 4821.0, "frog"]) == ["<redacted>"] * 4


def test_numbers_and_keys_are_hidden_and_no_entry_is_lost(scrubber):
    scrub = scrubber({"account": 90817263, "a": "first-key", "b": "other-key", TOKEN: True})
    assert scrub(f"{90817263:,} {TOKEN}") == "<redacted> <redacted>"
    shown = scrub.data({"first-key": 90817263, "other-key": 2, "<redacted>": 3})
    assert shown == {"<redacted> (2)": "<redacted>", "<redacted> (3)": 2, "<redacted>": 3}


def test_text_full_of_broken_escapes_is_left_alone(scrubber):
    scrub, choose = scrubber(TOKEN), random.Random(2).choices
    pieces = [*"\\\\%%'xuU+=\n\0\ud800é", "25", "c3", "a9", "ed", "f4", "d83d", "dd11", "ffff"]
    pieces += [*'&&#;;"{}', "amp;", "lt", "303", "777"]
    for length in range(2000):
        text = "".join(choose(pieces, k=length % 12))
        assert scrub(text) == text
        assert "<redacted>" in scrub(text + TOKEN + text)


def test_a_failure_to_redact_hides_everything_and_loses_no_result(memory, job_of, monkeypatch):
    def fail(self, text):
        raise MemoryError

    monkeypatch.setattr(Scrubber, "_mask", fail)
    memory.handler(job := job_of(SCHEMA))(lambda given, ctx: ctx.set_result(1) or Degraded(TOKEN))
    handle = memory.enqueue(job, {"secret": TOKEN})[0].handle
    with working(memory):
        [shown] = memory.wait(handle, 30).assignments
    assert (shown.status, shown.reason, shown.result) == ("degraded", "<redacted>", "<redacted>")
    assert memory.get(handle, reveal=True).assignments[0].result == 1


def test_a_large_secret_needs_little_memory(project):
    secret = random.Random(1).randbytes(25_000).hex()
    scrub = Scrubber(project.model(SCHEMA)(secret=secret))
    tracemalloc.start()
    try:
        assert scrub(f"at {secret[30_001:30_013]}!") == "at <redacted>!"
        assert tracemalloc.get_traced_memory()[1] < 20 * len(secret)
    finally:
        tracemalloc.stop()
    assert scrub(f"bad {secret}!", 1000) == "bad <redacted>!"


@pytest.mark.parametrize("ending", [ValueError, GiveUp, Degraded])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_secret_that_the_handler_removes_from_its_input_stays_hidden(
    memory, job_of, caplog, ending, is_async
):
    def plain(given, ctx):
        password = given.secret.pop("password")
        ctx.progress(1, 2, f"using {password}")
        ctx.set_result({"used": password})
        if ending is Degraded:
            return Degraded(f"refused {password}")
        raise ending(f"refused {password}")

    async def awaited(given, ctx):
        return plain(given, ctx)

    caplog.set_level(logging.INFO, "jobshape")
    memory.handler(job := job_of(SCHEMA), max_attempts=1)(awaited if is_async else plain)
    [answer] = memory.enqueue(job, {"secret": {"password": "hunter2"}})
    memory.work(until_idle=True)
    [done] = memory.get(answer.handle).assignments
    assert (done.progress.message, done.result) == ("using <redacted>", {"used": "<redacted>"})
    assert "refused <redacted>" in done.reason
    assert "refused <redacted>" in caplog.text
    assert "hunter2" not in f"{done} {done.attempts[0].traceback} {caplog.text}"


def test_a_secret_that_an_upgrade_step_removes_stays_hidden(project, open_app):
    open_app().enqueue(project.release(SCHEMA), {"secret": {"password": "hunter2"}})
    job, app = project.release(SCHEMA, version=2), open_app()

    @app.upgrade(job, from_version=1)
    def step(data):
        raise ValueError(data["secret"].pop("password"))

    app.handler(job)(lambda given, ctx: None)
    app.work(until_idle=True)
    assert app.summary().stranded[0].reason.endswith("raised ValueError: <redacted>")


def test_the_exact_result_and_input_are_read_only_on_request(app, job_of):
    secret, url = {"host": "example.com", "user": "reports"}, "https://example.com/reports/1.pdf"
    app.handler(job := job_of(SCHEMA))(lambda given, ctx: ctx.set_result(url))
    handle = app.enqueue(job, {"secret": secret})[0].handle
    app.work(until_idle=True)
    assert app.get(handle).assignments[0].result == "https://<redacted>/<redacted>/1.pdf"
    assert "example" not in f"{app.get(handle)} {app.list()} {app.runs()} {app.events(handle)}"
    for run in (app.get(handle, reveal=True), asyncio.run(app.aio.get(handle, reveal=True))):
        assert (run.assignments[0].result, run.input.secret) == (url, secret)


def test_a_new_attempt_clears_the_exact_result(app, job_of):
    @app.handler(job := job_of(SCHEMA), backoff=timedelta(0))
    def handler(given, ctx):
        ctx.set_result(given.secret if ctx.attempt == 1 else "harmless")
        assert ctx.attempt == 2

    handle = app.enqueue(job, {"secret": TOKEN})[0].handle
    app.work(until_idle=True)
    assert app.get(handle, reveal=True).assignments[0].result == "harmless"


@pytest.mark.parametrize("is_async", [False, True])
def test_no_search_runs_on_the_workers_thread_or_the_loop(memory, job_of, monkeypatch, is_async):
    places, mask, go_on = [], Scrubber._mask, threading.Event()

    def spy(self, text):
        places.append((threading.current_thread(), asyncio._get_running_loop()))
        return mask(self, text)

    def plain(given, ctx):
        for done in range(1000):
            ctx.progress(done, 999, f"using {given.secret}")
        go_on.wait(30)
        ctx.set_result(given.secret)

    async def awaited(given, ctx):
        await asyncio.to_thread(plain, given, ctx)

    monkeypatch.setattr(Scrubber, "_mask", spy)
    memory.handler(job := job_of(SCHEMA))(awaited if is_async else plain)
    handle = memory.enqueue(job, {"secret": TOKEN})[0].handle
    with working(memory) as worker:
        progress = eventually(lambda: memory.get(handle).assignments[0].progress)
        go_on.set()
        assert memory.wait(handle, 30).assignments[0].result == "<redacted>"
    assert progress.message == "using <redacted>"
    assert 2 <= len(places) < 100
    assert not any(thread is worker or loop for thread, loop in places)


def test_the_time_that_redaction_takes_does_not_time_an_attempt_out(memory, job_of, monkeypatch):
    data = Scrubber.data
    monkeypatch.setattr(
        Scrubber, "data", lambda *given: threading.Event().wait(2.2) or data(*given)
    )
    memory.handler(job := job_of(SCHEMA), timeout=timedelta(seconds=2), max_attempts=1)(
        lambda given, ctx: ctx.set_result(1)
    )
    handle = memory.enqueue(job, {"secret": TOKEN})[0].handle
    memory.work(until_idle=True)
    assert memory.get(handle).status == "delivered"
