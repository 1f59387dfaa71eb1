"""A stored run reaches the present version whole, or is stranded whole."""

import json
import threading
from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import ALL_SCOPES, App, IdempotencyConflict
from jobshape._queue.store.db.tables import workers
from jobshape._queue.store.migrate import additions
from jobshape.testing import advance_clock
from support.databases import run_script
from support.projects import closed
from support.runs import LEASE, Hand, dispositions, eventually, kinds, wait_for_renewals, working

TEXT = {"type": "string"}
TO = {"type": "array", "items": TEXT}
V1 = closed({"user": TEXT, "to": TO, "key": {**TEXT, "writeOnly": True}}, "to")
V2 = closed({"user_id": {**TEXT, "default": "nobody"}, "to": TO}, "to")
OPTIONS = {"targets": "to", "coalesce": "live"}


def rename(data):
    return {"user_id": data["user"], "to": data["to"]}


@pytest.fixture
def versions(project):
    return project.release(V1, **OPTIONS), project.release(V2, version=2, **OPTIONS)


@pytest.fixture
def deploy(open_app):
    """An App as a new process would make it. `seen` has what its handler got."""

    def deployed(job, *steps):
        app = open_app()
        app.seen = []
        app.handler(job)(lambda given, ctx: app.seen.append(json.loads(given.model_dump_json())))
        for version, step in enumerate(steps, 1):
            if step:
                app.upgrade(job, from_version=version)(step)
        return app

    return deployed


def send(app, job, user, to=("a",), **options):
    return app.enqueue(job, {"user": user, "to": list(to)}, **options)[0].handle


def where_stored(app):
    with app.engine.connect() as connection:
        return [connection.scalar(sa.text(f"SELECT count(*) FROM job_v{n}")) for n in (1, 2)]


def reasons(app):
    return [(each.runs, each.reason) for each in app.summary().stranded]


def test_an_old_run_is_upgraded_when_its_turn_comes(versions, deploy):
    old, new = versions
    producer, app = deploy(old), deploy(new, rename)
    first = send(producer, old, "1")
    app.enqueue(new, {"user_id": "2", "to": ["a"]})
    send(producer, old, "3")
    later = send(producer, old, "4", debounce=timedelta(hours=1))
    app.work(until_idle=True, concurrency=1)
    assert [each["user_id"] for each in app.seen] == ["1", "2", "3"]
    assert (app.get(first).version, kinds(app, first)) == (2, ["queued", "started", "delivered"])
    assert (app.get(later).version, app.get(later).input.user) == (1, "4")
    assert where_stored(app) == [1, 3]


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)  # SQLite has one writer at a time.
@pytest.mark.usefixtures("quick_renewals")
def test_a_run_keeps_its_turn_while_its_upgrade_is_being_stored(versions, deploy, monkeypatch):
    def carry_over_later(*given):
        is_locked.set()
        assert go_on.wait(60)
        return carry_over(*given)

    is_locked, go_on = threading.Event(), threading.Event()
    old, new = versions
    app, carry_over = deploy(new, rename), additions.carry_over
    send(deploy(old), old, "1")
    app.enqueue(new, {"user_id": "2", "to": ["a"]})
    monkeypatch.setattr(additions, "carry_over", carry_over_later)
    monkeypatch.setattr("jobshape._queue.worker.maintenance._UPGRADE_SECONDS", 3600)
    with working(app, concurrency=1):
        assert is_locked.wait(30)
        for _ in range(2):  # Each renewal is a chance to claim the second run.
            wait_for_renewals(app, 1)
        go_on.set()
        eventually(lambda: len(app.seen) == 2)
    assert [each["user_id"] for each in app.seen] == ["1", "2"]


def test_steps_chain_even_past_a_retired_version(project, versions, deploy):
    old, _ = versions
    send(deploy(old), old, "1")
    (project.root / "schema/baseline/job.v2.json").unlink()
    third = project.release(closed({"users": TO, "to": TO}, "to"), version=3, **OPTIONS)
    app = deploy(third, rename, lambda data: {"users": [data["user_id"]], "to": data["to"]})
    app.work(until_idle=True)
    assert app.seen == [{"users": ["1"], "to": ["a"]}]


def nested(name):
    return {
        "type": "object",
        "properties": {
            "list": {
                "type": "array",
                "items": {"type": "object", "properties": {name: {**TEXT, "default": "x"}}},
            }
        },
    }


def test_without_a_step_a_forgotten_rename_does_not_run_on_a_default(project, deploy):
    old, new = project.release(nested("user")), project.release(nested("user_id"), version=2)
    deploy(old).enqueue_many(old, [{"list": [{"user": "1"}]}, {"list": [], "extra": 1}])
    app = deploy(new)
    app.work(until_idle=True)
    assert app.seen == [{"list": [], "extra": 1}]
    why = "there is no step from version 1, and version 2 does not declare list[].user"
    assert reasons(app) == [(1, why)]


def leak(data):
    raise KeyError(data["key"])


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (None, "there is no step from version 1, and the input is not valid in version 2: "),
        (leak, "the step from version 1 raised KeyError: '"),
        (lambda data: data.clear(), "the step from version 1 returned nothing, not a dict"),
        (lambda data: {"user_id": 1, "to": ["a"]}, "is not valid in version 2: user_id: "),
        (lambda data: {"to": ["a", "b"]}, "its targets would not be the same"),
    ],
)
def test_a_run_that_cannot_be_upgraded_is_stranded_whole_until_its_step_is_fixed(
    versions, deploy, step, reason, caplog
):
    old, new = versions
    [stuck] = deploy(old).enqueue(old, {"user": "1", "to": ["a"], "key": "hunter2"}, priority=9)
    app = deploy(new, step)
    app.enqueue(new, {"to": ["a"]})
    app.work(until_idle=True, concurrency=1)

    run = app.get(stuck.handle)
    assert app.seen == [{"user_id": "nobody", "to": ["a"]}]
    assert (run.status, run.version, run.input.user) == ("pending", 1, "1")
    assert kinds(app, run.handle) == ["queued"]
    assert reason in run.stranded
    assert reasons(app) == [(1, run.stranded)]
    assert run.stranded in caplog.text
    assert "hunter2" not in caplog.text

    fixed = deploy(new, rename)
    fixed.work(until_idle=True)
    assert (fixed.get(run.handle).status, reasons(fixed)) == ("delivered", [])


def test_a_stranded_run_matches_nothing_and_can_be_cancelled(versions, deploy):
    old, new = versions
    producer, app = deploy(old), deploy(new)
    stuck = send(producer, old, "1")
    app.work(until_idle=True)
    assert send(producer, old, "1") != stuck
    assert app.cancel(stranded=True) == [stuck]
    assert (kinds(app, stuck), reasons(app)) == (["queued", "cancelled"], [])


def test_a_rollback_runs_what_the_new_version_stranded(versions, deploy):
    old, new = versions
    send(deploy(old), old, "1")
    deploy(new).work(until_idle=True)
    app = deploy(old)
    app.work(until_idle=True)
    assert (app.seen, reasons(app)) == ([{"user": "1", "to": ["a"]}], [])


def test_upgrading_in_batches_keeps_handles_and_history_and_is_idempotent(versions, deploy):
    old, new = versions
    producer, app = deploy(old), deploy(new, rename)
    done = send(producer, old, "done", scope="other")
    producer.work(until_idle=True)
    history = producer.events(done, scope="other")
    producer.enqueue_many(old, [{"user": str(n), "to": ["a"]} for n in range(70)] + [{"to": ["a"]}])

    progress = []
    tried = app.upgrade_stored(new, dry_run=True)
    assert (where_stored(app), reasons(app)) == ([72, 0], [])
    assert app.upgrade_stored(new, progress=lambda *at: progress.append(at)) == tried
    assert (tried.moved, [each.runs for each in tried.stranded]) == (71, [1])
    assert (progress[0], progress[-1], where_stored(app)) == ((10, 72), (72, 72), [1, 71])
    assert app.events(done, scope="other") == history
    assert app.get(done, scope="other").input.user_id == "done"

    before = app.list(scope=ALL_SCOPES)
    assert (app.upgrade_stored(new).moved, app.list(scope=ALL_SCOPES)) == (0, before)
    joined = app.enqueue(new, {"user_id": "7", "to": ["a", "b"]})
    assert dispositions(joined) == [("a", "covered"), ("b", "appended")]
    assert dispositions(app.enqueue(new, {"user_id": "done", "to": ["a"]}, scope="other")) == [
        ("a", "queued")
    ]


def test_a_run_under_a_live_lease_is_left_for_later(versions, deploy):
    old, new = versions
    producer, app = deploy(old), deploy(new, rename)
    send(producer, old, "1")
    assert Hand(producer, jobs=[old]).claim()
    assert (app.upgrade_stored(new).left_for_later, where_stored(app)) == (1, [1, 0])
    advance_clock(app, 2 * LEASE)
    assert (app.upgrade_stored(new).moved, where_stored(app)) == (1, [0, 1])


def test_a_target_appended_while_the_step_runs_is_not_lost(versions, deploy):
    old, new = versions
    producer = deploy(old)
    handle = send(producer, old, "1")
    app = deploy(new, lambda data: send(producer, old, "1", "ab") and rename(data))
    assert app.upgrade_stored(new).left_for_later == 1
    assert deploy(new, rename).upgrade_stored(new).moved == 1
    assert app.get(handle).input.to == ["a", "b"]


def test_the_users_own_keys_and_constraints_strand_only_their_rows(versions, deploy):
    old, new = versions
    producer, app = deploy(old), deploy(new, rename)
    handles = [send(producer, old, user) for user in "12"]
    handles += [send(producer, old, "2", scope="other"), send(producer, old, "3")]
    app.migrate(new)
    run_script(
        app.engine,
        f"""CREATE UNIQUE INDEX mine ON job_v2 (user_id);
        CREATE TABLE "My notes" (handle text REFERENCES job_v1 ON DELETE CASCADE);
        INSERT INTO "My notes" VALUES ('{handles[0]}')""",
    )
    assert app.upgrade_stored(new, dry_run=True).moved == 3  # Only trying shows a clash.
    assert app.upgrade_stored(new).moved == 2
    stranded = [app.get(each, scope=ALL_SCOPES).stranded for each in handles]
    assert [each and each[:16] for each in stranded] == [
        "a foreign key of",
        None,
        "the database ref",
        None,
    ]


def test_an_old_worker_leaves_a_newer_revision_alone_and_says_so(project, deploy, caplog):
    old = project.release(closed({"to": TO}, "to"), **OPTIONS)
    new = project.release(closed({"to": TO, "note": TEXT}, "to"), **OPTIONS)
    newer, older = deploy(new), deploy(old)
    [noted] = newer.enqueue(new, {"to": ["a"], "note": "keep"})
    older.work(until_idle=True)
    assert (older.seen, older.get(noted.handle).input) == ([], None)
    assert "does not know their revision" in caplog.text
    assert "does not know their revision" in reasons(older)[0][1]

    newer.cancel(noted.handle)
    with pytest.raises(LookupError, match="cannot be read"):
        older.retry(noted.handle)


def test_appending_to_an_older_revisions_run_takes_it_from_old_workers(project, deploy):
    def schema(*values):
        return closed({"to": {"type": "array", "items": {"enum": list(values)}}}, "to")

    old, new = project.release(schema("a"), **OPTIONS), project.release(schema("a", "b"), **OPTIONS)
    older, newer = deploy(old), deploy(new)
    [first] = older.enqueue(old, {"to": ["a"]})
    assert dispositions(newer.enqueue(new, {"to": ["b"]})) == [("b", "appended")]
    older.work(until_idle=True)
    assert kinds(newer, first.handle) == ["queued", "queued"]


def test_runs_that_the_checkout_does_not_know_are_reported(
    project, versions, deploy, url, monkeypatch
):
    old, new = versions
    send(deploy(old), old, "1")
    deploy(new).enqueue(new, {"to": ["a"]})
    assert "does not know version 2, only 1" in deploy(old).upgrade_stored(old).stranded[0].reason

    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    (project.root / "schema/baseline/job.v1.json").unlink()
    project.generate()
    assert not (project.root / "generated/job/v1").exists()
    assert "name the App" in project.run("upgrade").stderr  # It would skip the steps.
    project.write("tasks.py", "from jobshape import App\napp = App()")
    upgraded, status = project.run("upgrade", "--app", "tasks"), project.run("status")
    assert (upgraded.exit_code, status.exit_code) == (1, 0)
    for output in (upgraded.stdout, status.stdout):
        assert "does not know version 1; restore its baseline" in output
    tallies = json.loads(project.run("status", "--json").stdout)["tallies"]
    assert [(t["version"], t["status"], t["runs"]) for t in tallies] == [
        (1, "pending", 1),
        (2, "pending", 1),
    ]


def test_a_callback_gets_the_present_version_even_if_an_old_worker_held_it(versions, deploy):
    old, new = versions
    older, newer, heard = deploy(old), deploy(new, rename), []
    for app, job in ((older, old), (newer, new)):
        app.on("cancelled", job=job, name="same")(lambda event: heard.append(event.input))
    older.pause(old)
    first, second = (send(older, old, user) for user in "12")
    with working(older):
        older.cancel(first)
        eventually(lambda: heard)
        with working(newer):
            eventually(lambda: all(each._lease.worker for each in newer._workers))
            newer.cancel(newer.enqueue(new, {"user_id": "3", "to": ["a"]})[0].handle)
            older.cancel(second)
            eventually(lambda: len(heard) == 3)
    assert (heard[0].user, heard[1].user_id, heard[2].user_id) == ("1", "3", "2")


def test_a_filter_on_a_field_finds_older_versions_that_have_it(project, deploy):
    old = project.release(closed({"team": TEXT, "user": TEXT}))
    new = project.release(closed({"team": TEXT, "user_id": TEXT}), version=2)
    deploy(old).enqueue_many(old, [{"team": "a", "user": "1"}, {"team": "b"}])
    app = deploy(new)
    app.enqueue(new, {"team": "a", "user_id": "1"})
    assert [each.version for each in app.list(job=new, where={"team": "a"})] == [2, 1]
    assert [each.version for each in app.list(job=new, where={"user_id": "1"})] == [2]
    assert app.counts(job=new, version=1)["pending"] == 2


def test_a_resend_is_still_known_after_a_default_has_changed(project, open_app):
    old, new = (project.release(closed({"a": {**TEXT, "default": each}})) for each in "xy")
    first = open_app().enqueue(old, {}, idempotency_key="k")
    open_app().migrate(new)
    assert open_app().enqueue(new, {}, idempotency_key="k") == first
    with pytest.raises(IdempotencyConflict):
        open_app().enqueue(new, {"a": "z"}, idempotency_key="k")


def test_a_step_that_could_never_run_is_refused(versions, deploy):
    app = deploy(versions[1], rename)
    with pytest.raises(ValueError, match="is at version 2, so no step leads from 2"):
        app.upgrade(versions[1], from_version=2)
    with pytest.raises(ValueError, match="already has a step"):
        app.upgrade(versions[1], from_version=1)(leak)

    async def step(data): ...

    with pytest.raises(TypeError, match="is async"):
        app.upgrade(versions[1], from_version=1)(step)


def test_nothing_that_the_user_added_to_a_row_is_lost(versions, deploy):
    old, new = versions
    app = deploy(new, rename)
    handles = [send(deploy(old), old, user) for user in "123"]
    app.migrate(new)
    run_script(
        app.engine,
        """ALTER TABLE job_v1 ADD COLUMN both_have text DEFAULT 'kept';
        ALTER TABLE job_v2 ADD COLUMN both_have text;
        ALTER TABLE job_v1 ADD COLUMN mine text;
        UPDATE job_v1 SET mine = 'x' WHERE "user" = '2';
        CREATE UNIQUE INDEX pair ON job_v1 ("user", both_have);
        CREATE TABLE notes (a text, b text,
            FOREIGN KEY (a, b) REFERENCES job_v1 ("user", both_have) ON DELETE CASCADE);
        INSERT INTO notes VALUES ('1', 'kept')""",
    )
    assert app.upgrade_stored(new).moved == 1
    referred, filled, _ = (app.get(each).stranded for each in handles)
    assert ("foreign key of notes" in referred, "own column mine" in filled) == (True, True)
    with app.engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT user_id, both_have FROM job_v2").all() == [
            ("3", "kept")
        ]


def test_a_triggers_error_shows_no_secret(project, url_of):
    schema, app = closed({"key": {**TEXT, "writeOnly": True}}), App(url_of("postgresql"))
    app.enqueue(project.release(schema), {"key": "hunter2"})
    app.migrate(new := project.release(schema, version=2))
    run_script(
        app.engine,
        """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN RAISE 'bad %', new; END$$;
        CREATE TRIGGER t BEFORE INSERT ON job_v2 FOR EACH ROW EXECUTE FUNCTION f()""",
    )
    assert ",<redacted>," in app.upgrade_stored(new).stranded[0].reason
    app.close()


def test_a_rename_in_a_retired_version_is_not_forgotten(project, deploy):
    old = project.release({"type": "object", "properties": {"a": TEXT, "limit": TEXT}})
    new = project.release({"type": "object", "properties": {"b": TEXT, "most": TEXT}}, version=3)
    deploy(old).enqueue_many(old, [{"a": "1", "limit": "5"}, {"a": "2"}])
    app = deploy(new, lambda data: {"b": data.pop("a"), **data})
    app.work(until_idle=True)
    assert app.seen == [{"b": "2"}]
    assert reasons(app) == [
        (1, "there is no step from version 2, and version 3 does not declare limit")
    ]


def test_a_later_revisions_default_does_not_fail_an_earlier_ones_run(project, deploy):
    first = project.release(closed({}))
    second = project.release(closed({"mode": {"enum": ["slow"], "default": "slow"}}))
    third = project.release(closed({"mode": {"enum": ["slow", "fast"], "default": "fast"}}))
    deploy(third).migrate(third)
    deploy(first).enqueue(first, {})
    app = deploy(second)
    app.work(until_idle=True)
    assert app.seen == [{}]


def test_a_slow_step_keeps_no_lease_from_being_renewed(versions, open_app):
    old, new = versions
    entered, release = threading.Event(), threading.Event()
    app = open_app(lease=timedelta(seconds=0.3))
    app.handler(new)(lambda given, ctx: None)
    app.upgrade(new, from_version=1)(
        lambda data: entered.set() or (release.wait(30) and rename(data))
    )
    handle = send(open_app(), old, "1")

    def renewed_at():
        return app._ready().database.read(
            lambda t: t.execute(sa.select(workers.c.renewed_at)).scalar()
        )

    with working(app):
        assert entered.wait(30)
        before = renewed_at()
        eventually(lambda: renewed_at() > before)
        release.set()
        assert app.wait(handle, 30).status == "delivered"


def test_a_property_that_has_become_secret_is_hidden_in_older_runs(project, deploy):
    old = project.release(closed({"login": closed({"key": TEXT})}))
    [stored] = deploy(old).enqueue(old, {"login": {"key": "hunter2"}})
    new = project.release(
        closed({"login": closed({"key": {**TEXT, "writeOnly": True}})}), version=2
    )
    assert (
        deploy(new).get(stored.handle).input.model_dump_json() == '{"login":{"key":"<redacted>"}}'
    )
