"""The list of runs and the other pages of the queue view, in a browser."""

from datetime import timedelta

from jobshape import ALL_SCOPES, App, Fail
from jobshape._job import IMPORTED
from playwright.sync_api import expect
from support.projects import closed
from support.runs import HOUR, Hand, ask, eventually, reap, working

from generated.jobs import harvest, translate

TEXT = {"type": "string"}


def rows(page):
    return page.locator("tbody tr:not(.why)")


def filtered(view, label, text):
    view.page.get_by_label(label, exact=True).fill(text)
    view.press("Filter")
    return rows(view.page)


def failing(app, *sources):
    @app.handler(harvest)
    def refuse(job, ctx):
        raise Fail(
            "no such source" if job.source == "odd" else f"timeout after {len(job.source)} s"
        )

    handles = [reap(app, each) for each in sources]
    app.work(until_idle=True)
    return handles


def test_after_back_the_controls_match_the_address(view):
    page = view.open("?job=harvest")
    page.locator("select[name='harvest.mode']").select_option("incremental")
    view.press("Filter")
    page.go_back()
    expect(page.locator("select[name='harvest.mode']")).to_have_value("")


def test_a_failed_target_and_a_long_value_can_be_read_in_the_list(view):
    ask(view.app, "de", "fr", "it", "es", "pl")
    Hand(view.app, max_attempts=1).attempt(*["delivered"] * 4, "failed")
    reap(view.app, source := "a" * 60 + "end")
    page = view.open("/")
    assert page.url.endswith(f"{view.prefix}/queue")
    expect(page.locator(".chip").first).to_have_text("pl failed")
    expect(page.locator(".why")).to_have_text("pl: failed!")
    view.open("?job=harvest").locator("tbody summary").click()
    expect(page.get_by_text(source)).to_be_visible()


def test_an_older_versions_values_are_shown_and_filtered(view, project):
    old = project.release(closed({"name": TEXT, "size": {"enum": ["s", "m"]}}))
    view.app.enqueue(old, {"name": "before", "size": "s"})
    new = project.release(closed({"title": TEXT, "size": {"enum": ["m", "l"]}}), version=2)
    view.app.enqueue(new, {"title": "after"})
    page = view.open("?job=job")
    expect(rows(page)).to_contain_text(["after", "before"])
    expect(page.locator("select option")).to_have_text(["any", "m", "l", "s", "null"])
    expect(filtered(view, "name (v1)", "before")).to_have_count(1)
    view.press("Clear")
    expect(filtered(view, "title", "after")).to_have_count(1)
    expect(page.locator(".notice")).to_contain_text("leaves out any runs of version 1")


def test_a_filter_takes_null_times_spaces_and_short_handles(view, job_of):
    job = job_of(
        closed({"who": {"type": ["string", "null"]}, "at": TEXT | {"format": "date-time"}})
    )
    inputs = [
        {"who": None},
        {"who": "a"},
        {"who": "b "},
        {"who": " ", "at": "2027-01-31T09:30:00Z"},
    ]
    handles = [view.app.enqueue(job, each)[0].handle for each in inputs]
    page = view.open("?job=job")
    assert '" "' in rows(page).first.inner_text()
    for label, text, index in (
        *(("who", "null", 0), ("who", "a ", 1), ("who", "b ", 2), ("who", '" "', 3)),
        *(("at", "2027-01-31 09:30", 3), ("Handle", f"…{handles[1][-8:]}", 1)),
    ):
        view.open("?job=job")
        expect(filtered(view, label, text).locator("a")).to_have_text([f"…{handles[index][-8:]}"])
    view.open("?job=job")
    expect(filtered(view, "Since", "1h")).to_have_count(4)
    expect(filtered(view, "Until", "30m")).to_have_count(0)
    filtered(view, "at", "2027-01-31")
    expect(page.get_by_role("alert")).to_contain_text("such as 2027-01-31 09:30")


def test_a_stranded_row_leads_to_its_own_runs(view, project):
    old = project.release(closed({"name": TEXT}))
    handles = [view.app.enqueue(old, {"name": name})[0].handle for name in "aabbb"]
    new = project.release(closed({"title": TEXT}), version=2)
    view.app.upgrade(new, from_version=1)(lambda input: {}[input["name"]])
    view.app.cancel(handles[0])
    view.app.upgrade_stored(new)
    page = view.open("/stranded")
    view.press("job, version 1", rows(page).filter(has_text="'a'"))
    expect(rows(page)).to_have_count(2)
    expect(view.open(f"/runs/{handles[0]}").locator("#notices")).to_contain_text("jobshape upgrade")


def test_after_a_rollback_the_page_the_list_and_the_metrics_agree(view, project):
    old = project.release(closed({"name": TEXT}))
    newer = App(view.app.engine.url)
    newer.enqueue_many(project.release(closed({"title": TEXT}), version=2), [{}] * 3)
    newer.close()
    IMPORTED["job"] = old
    page = view.open("/stranded")
    expect(page.locator("[data-label=Runs]")).to_have_text("3")
    view.press("job, version 2")
    expect(rows(page)).to_have_count(3)
    expect(rows(view.open("?stranded=true"))).to_have_count(3)
    metrics = page.request.get(page.url.partition("/queue")[0] + "/metrics").text()
    assert 'jobshape_stranded_runs{job_name="job"} 3.0' in metrics

    view.app.enqueue(old, {}), view.app.cancel(job="job")
    expect(view.open("/all/retry?job=job").get_by_role("heading")).to_have_text("Retry 1 run?")


def test_a_group_of_failures_is_retried_or_dismissed_after_asking(view):
    app, (*slow, odd) = view.app, failing(view.app, "a", "bb", "ccc", "odd")
    page = view.open("/failures")
    expect(page.locator("[data-label=Runs]")).to_have_text(["3 runs", "1 run"])
    view.press("Dismiss all", rows(page).last)
    view.press("Dismiss 1 run")
    assert app.get(odd).dismissed

    view.open("/failures")
    view.press("Retry all")
    late = reap(app, "dddd")
    app.work(until_idle=True)
    app.dismiss(slow[0])
    view.press("Retry 3 runs")
    expect(page.get_by_role("heading")).to_have_text("2 of 3 runs have been retried")
    assert [bool(app.get(each).retried_as) for each in (*slow, odd, late)] == [0, 1, 1, 0, 0]

    view.open("?status=pending")
    view.press("Cancel all")
    view.press("Cancel 2 runs")
    assert app.run_counts()["cancelled"] == 2


def test_an_operator_pauses_a_job_sees_the_workers_and_replays_a_callback(view):
    app, view.scope = view.app, ALL_SCOPES
    app.on("failed", name="tell")(lambda notice: 1 / 0)
    app.handler(harvest, max_attempts=1)(lambda job, ctx: 1 / 0)
    reap(app), ask(app, "de")
    with working(app, concurrency=3):
        eventually(lambda: app.callbacks()[0].retrying)
        page = view.open("/overview")
        expect(page.locator("#workers")).to_contain_text("0 of 3")
        expect(page.locator("rect.failed")).to_have_count(1)
        expect(rows(page).filter(has_text="translate")).to_contain_text("no worker")
    app._store.database.advance_clock(timedelta(days=2))
    app.work(until_idle=True)
    view.open("/overview")
    expect(page.locator("#callbacks")).to_contain_text("ZeroDivisionError")
    view.press("Replay tell")
    assert (app.callbacks()[0].failed, app.callbacks()[0].waiting) == (0, 1)
    view.press("Pause translate")
    assert app.paused() == [translate.name]
    view.press("Resume translate")
    assert app.paused() == []


def test_a_schedule_shows_its_own_zone_and_last_ending_and_can_be_paused(view):
    app, name = view.app, "night/ly"
    app.schedule(name, harvest, {"source": "a"}, cron="30 3 * * *", timezone="Asia/Tokyo")
    app.schedule("long-" * 20, harvest, {"source": "a"}, every=HOUR, retired="It is gone. " * 30)
    [handle] = app.cancel(app.trigger(name)[0].handle)
    page = view.open("/schedules")
    row = rows(page).filter(has_text=name)
    expect(row).to_contain_text("03:30 JST")
    expect(row.locator("[data-label='Last run']")).to_contain_text(f"cancelled …{handle[-8:]}")
    for width in (1920, 1024, 360, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.locator(".scroll").evaluate("e => e.scrollWidth - e.clientWidth") == 0, width
    view.press(f"Pause {name}")
    expect(row).to_contain_text("paused")
    view.press(f"Resume {name}")
    assert not any(each.paused for each in app.schedules())
