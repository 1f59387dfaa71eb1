"""A run leaves no text that was under a credential's name, in its input or in its result."""

import asyncio
import logging

import pytest
from support.projects import closed

TEXT, FREE = {"type": "string"}, {"type": "object"}
SCHEMA = closed({"password": TEXT, "config": FREE})
DATA = {"password": "hunter2-one", "config": {"host": "seen.example", "apiKey": "hunter2-two"}}


def test_a_failed_run_shows_no_credential_and_its_handler_gets_them(
    project, open_app, url, caplog, monkeypatch
):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    job, app, seen = project.release(SCHEMA), open_app(), []

    @app.handler(job, max_attempts=1)
    def refused(given, ctx):
        seen.append(given.model_dump())
        ctx.progress(1, 2, f"using {given.password}")
        raise ValueError(f"{given.password} and {given.config} were refused")

    caplog.set_level(logging.INFO, "jobshape")
    handle = app.enqueue(job, DATA)[0].handle
    app.work(until_idle=True)
    assert seen == [DATA] == [app.get(handle, reveal=True).input.model_dump()]
    run = app.get(handle)
    for shown in (
        f"{run} {run.assignments[0].attempts[0].traceback} {app.events(handle)} {app.runs()}",
        run.input.model_dump_json(),
        caplog.text,
        *(project.run("show", handle, *more).output for more in ([], ["--json"])),
    ):
        assert ("hunter2" in shown, "seen.example" in shown) == (False, True), shown


def test_a_shown_input_cannot_be_enqueued_in_error(memory, job_of):
    job = job_of(SCHEMA)
    shown = memory.get(memory.enqueue(job, {"config": DATA["config"]})[0].handle).input
    with pytest.raises(ValueError, match="give the real one"):
        memory.enqueue(job, shown.model_dump(mode="json"))


RESULT = {"access_token": "hunter2-new", "url": "/?t=hunter2-new", "tokens": 500}
RESULTS = {
    "no schema": {},
    "free-form": {"result": FREE},
    "declared": {"result": closed({"access_token": TEXT, "url": TEXT, "tokens": {}})},
}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("options", RESULTS.values(), ids=RESULTS)
def test_a_credential_in_a_result_is_hidden_and_kept(memory, job_of, options, is_async):
    def plain(given, ctx):
        ctx.set_result(RESULT)

    async def awaited(given, ctx):
        await asyncio.sleep(0)
        plain(given, ctx)

    memory.handler(job := job_of(closed({}), **options))(awaited if is_async else plain)
    handle = memory.enqueue(job, {})[0].handle
    memory.work(until_idle=True)
    shown = dict(memory.get(handle).assignments[0].result)
    assert list(map(str, shown.values())) == ["<redacted>", "/?t=<redacted>", "500"]
    assert dict(memory.get(handle, reveal=True).assignments[0].result) == RESULT


def test_a_result_can_opt_out(memory, job_of):
    job = job_of(closed({}), result=FREE | {"writeOnly": False})
    memory.handler(job)(lambda given, ctx: RESULT)
    handle = memory.enqueue(job, {})[0].handle
    memory.work(until_idle=True)
    assert memory.get(handle).assignments[0].result == RESULT


def test_a_credential_still_works_as_a_filter_and_a_concurrency_key(memory, job_of):
    options = {"index": [["session_id"]], "concurrency": {"by": ["api_key"], "limit": 1}}
    job = job_of(closed(dict.fromkeys(["session_id", "api_key"], TEXT)), **options)
    memory.handler(job)(lambda given, ctx: None)
    for each in ("hunter2-a", "hunter2-b"):
        memory.enqueue(job, {"session_id": each, "api_key": each})
    for name in ("session_id", "api_key"):
        [found] = memory.runs(job=job, where={name: "hunter2-a"})
        assert "hunter2" not in f"{found} {found.input.model_dump_json()}"
    memory.work(until_idle=True)
    assert memory.counts()["delivered"] == 2
