"""Baselines that a release wrote keep their digests, and its pipelines go on where they were."""

import json
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from jobshape import ALL_SCOPES, App, testing
from jobshape._queue.store.db.tables import workers
from support.connections import scalar
from support.counting import check_counts
from support.databases import run_script
from support.release import COMMITS, unpack
from support.runs import eventually

CASES = "awkward_names", "composition", "scalars", "suspect"
DIGESTS = """
import json, jobshape, generated.jobs
jobs = [getattr(generated.jobs, name) for name in generated.jobs.__all__]
print(json.dumps({job.name: job.digests for job in jobs}))
"""


@pytest.mark.parametrize(
    ("release", "folder"),
    [
        *((version, "schema") for version in COMMITS),
        *(("0.2.0", f"tests/generator/cases/{case}/schema") for case in CASES),
    ],
    indirect=["release"],
)
def test_a_releases_baselines_are_accepted_as_they_are(project, release, folder):
    unpack(release.version, project.root / "released", folder)
    shutil.copytree(project.root / "released" / folder, project.root / "schema", dirs_exist_ok=True)
    for command in ("accept", "generate"):
        release.command(project.root, command)
    digests = json.loads(release.run(project.root, "-c", DIGESTS))
    baselines = project.files("schema/baseline")
    assert len(baselines) == len(digests) > 0

    project.generate()
    checked = project.run("check")
    assert checked.exit_code == 0, checked.output
    module = project.module("jobs")
    jobs = [getattr(module, name) for name in module.__all__]
    assert {job.name: list(job.digests) for job in jobs} == digests
    assert project.files("schema/baseline") == baselines


# This ends as a crash would, while its worker holds the only two places of a concurrency key.
PIPELINES = """
import json, os, threading, time
from datetime import UTC, datetime, timedelta
from generated.jobs import harvest, merge_pages, scan_page, translate
from jobshape import App, GiveUp

app, hung = App(lease=timedelta(seconds=0.5)), threading.Semaphore(0)

def hang():
    hung.release()
    time.sleep(600)

@app.handler(harvest)
def split(job, ctx):
    if job.source == "broken":
        raise GiveUp("no such source")
    document = {"document_id": job.source}
    pages = [ctx.enqueue(scan_page, {**document, "page": n})[0].handle for n in range(1, 6)]
    ctx.enqueue(merge_pages, document, after=pages)

app.handler(scan_page)(lambda job, ctx: {"page": 1, "text": "old"} if job.page == 1 else hang())
app.handler(translate)(lambda job, ctx: "old" if ctx.target == "de" else hang())

def enqueue(job, given, **options):
    return app.enqueue(job, given, **options)[0].handle

broken = enqueue(harvest, {"source": "broken"})
follower = enqueue(merge_pages, {"document_id": "retried"}, after=broken)
app.work(until_idle=True)
app.retry(follower)
enqueue(harvest, {"source": "report"})
translation = enqueue(translate, TRANSLATION, scope="acme")
threading.Thread(target=app.work, daemon=True).start()
for _ in range(3):
    assert hung.acquire(timeout=60)
soon = datetime.now(UTC) + timedelta(minutes=1)
expiring = enqueue(merge_pages, {"document_id": "late"}, after=broken, when="ended",
                   expires_at=soon)
page = app.feed()
found = dict(broken=broken, translation=translation, expiring=expiring, cursor=page.cursor)
print(json.dumps(found | {"counts": app.counts(), "events": len(page.items)}), flush=True)
os._exit(0)
"""
TRANSLATION = {
    "collection": "pages",
    "document_id": "1",
    "source_locale": "en",
    "target_locales": ["de", "fr"],
}


@pytest.mark.parametrize("way", ["command", "sql"])
@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_pipelines_that_a_releases_worker_left_midway_are_finished(
    project, release, url, way, monkeypatch
):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    unpack(release.version, project.root, "schema", "generated")
    left = json.loads(release.run(project.root, "-c", f"{TRANSLATION=}{PIPELINES}"))
    project.generate()
    jobs, ran = project.module("jobs"), []

    with closing(App(url)) as app:
        assert scalar(app.engine, "SELECT count(parked) FROM jobshape_runs") == 2
        with app.engine.connect() as connection:  # Wait out the lease of the worker that died.
            expires_at = connection.scalar(sa.select(sa.func.max(workers.c.expires_at)))
        eventually(lambda: datetime.now(UTC) > expires_at)
        if way == "sql":
            run_script(app.engine, project.run("migrate", "--sql").stdout)
        else:
            assert project.run("migrate").exit_code == 0
        assert app.counts() == left["counts"]
        assert (len(app.feed().items), app.feed(after=left["cursor"]).items) == (left["events"], [])
        check_counts(app)

        app.handler(jobs.harvest)(lambda job, ctx: ran.append(job.source))
        app.handler(jobs.translate)(lambda job, ctx: ran.append(ctx.target))
        app.handler(jobs.scan_page)(lambda job, ctx: {"page": job.page, "text": "new"})

        @app.handler(jobs.merge_pages)
        def merge(job, ctx):
            ran.append(job.document_id)
            results = (run.assignments[0].result for run in ctx.predecessors)
            return " ".join(each.text for each in results if each)

        more = TRANSLATION | {"target_locales": ["fr", "it"]}
        joined = app.enqueue(jobs.translate, more, scope="acme")
        assert {each.handle for each in joined} == {left["translation"]}
        app.retry(left["broken"])
        testing.advance_clock(app, timedelta(minutes=2))
        testing.drain(app)

        assert sorted(ran) == ["broken", "fr", "it", "report", "retried"]
        [merged] = app.runs(job=jobs.merge_pages, where={"document_id": "report"})
        assert app.get(merged.handle).assignments[0].result == "old new new new new"
        assert app.get(left["expiring"]).status == "cancelled"
        assert not app.runs(scope=ALL_SCOPES, status=["pending", "running"]).items
        check_counts(app)
