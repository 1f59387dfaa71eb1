"""Real producers and workers under SIGKILL, SIGSTOP and failing servers: `make chaos`."""

import json
import random
import signal
import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from contextlib import ExitStack
from datetime import timedelta

import pytest
import sqlalchemy as sa
from celery import Celery
from jobshape import App
from jobshape._queue.rules.lifecycle import ENDINGS
from jobshape._queue.store.db.tables import events
from jobshape._queue.store.store import _MIN_IDLE_TIMEOUT
from redis import Redis
from support.chaos import LEASE_SECONDS, MOST_MERGES, PACE, TARGETS, harvest, scan_page
from support.counting import check_counts
from support.databases import cluster
from support.processes import processes, signal_all
from support.runs import eventually
from support.servers import redis_url

MOST_ROUNDS = 200 + TARGETS // 500


@pytest.mark.parametrize("setting", ["sqlite", "postgresql", "celery"])
def test_every_acknowledged_assignment_has_exactly_one_ending(setting, tmp_path):
    with ExitStack() as stack:
        url, crashed = f"sqlite:///{tmp_path}/jobs.db", None
        if setting != "sqlite":
            given, crashed = stack.enter_context(cluster())
            url = given.render_as_string(hide_password=False)
        broker = stack.enter_context(redis_url()) if setting == "celery" else ""
        app = App(url)
        stack.callback(app.close)
        with processes(tmp_path, url, CHAOS_BROKER=broker) as group:
            answers = Answers(group)
            upsets = upset(group, answers, app, crashed, broker)
        check(app, group, answers.acknowledged(), upsets, setting)


class Answers:
    """The assignments that the producers have printed. Each line is read only once."""

    def __init__(self, group):
        self._folder, self._offsets, self._seen = group.folder, Counter(), set()
        self.recent_handles = deque(maxlen=500)

    def acknowledged(self):
        for path in self._folder.glob("producer-*.out"):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                *whole, _ = file.read().split(b"\n")  # The last line may be half written.
            for line in whole:
                self._offsets[path] += len(line) + 1
                pairs = json.loads(line)
                self._seen.update(map(tuple, pairs))
                self.recent_handles += (handle for handle, _ in pairs)
        return self._seen


def upset_broker(broker, handles, chance):
    """Loses every message, and repeats some of runs in every state."""
    with Celery(broker=broker, set_as_current=False) as celery, Redis.from_url(broker) as redis:
        done = Counter({"broker flushes": redis.flushall()})
        for handle in chance.choices(handles, k=50) if handles else ():
            celery.send_task("jobshape.run", [handle])
            done["messages repeated"] += 1
    return done


def drain(app):
    """Wait until every run has ended and been heard of. Fail if a minute brings no progress."""

    def remaining():
        time.sleep(0.2)  # Counting without a pause would take the workers' time.
        counts = app.counts()
        return counts["pending"] + counts["running"], app.callbacks()[0].waiting

    while any(before := remaining()):
        eventually(lambda before=before: remaining() < before, 60)


def upset(group, answers, app, crashed, broker):
    chance, upsets, totals = random.Random(0), Counter(), []

    def worker():
        if broker:  # Half of them fork.
            pool = ("prefork", "3") if len(group.started) % 4 < 2 else ("threads", "10")
            return group.celery("support.chaos:celery", "--pool", pool[0], "--concurrency", pool[1])
        return group.worker("support.chaos:app", "--concurrency", "10")

    def producer():
        return group.start("producer", "support.chaos", str(len(group.started)))

    def lost_leases():
        return sum("lease expired;" in line for line in group.lines("worker-*.log"))

    def has_reclaimed():
        crashed = sa.select(events.c.handle).where(events.c.kind == "crashed").limit(1)
        return app._ready().database.read(lambda transaction: transaction.execute(crashed).first())

    workers, producers = [worker() for _ in range(3)], [producer() for _ in range(3)]
    eventually(lambda: len(group.lines("worker-*.log")) >= 3 and group.lines("worker-*.out"), 60)
    for number in range(MOST_ROUNDS):
        # The oldest worker is the one most likely to be busy.
        signal_all(workers[0], signal.SIGSTOP)
        time.sleep(2.5 * LEASE_SECONDS)
        if crashed and number % 4 == 1:
            # A worker that is stopped in a transaction keeps its lease until PostgreSQL ends that.
            time.sleep(_MIN_IDLE_TIMEOUT.total_seconds())
        signal_all(workers[0], signal.SIGCONT)
        time.sleep(chance.uniform(0.5, 1))
        for running, start in ((workers, worker), (producers, producer)):
            assert [each.poll() for each in running] == [None] * 3, group.lines("*.log")[-30:]
            signal_all(running.pop(0), signal.SIGKILL)
            running.append(start())
        upsets.update(["workers stopped", "workers killed", "producers killed"])
        totals.append(len(answers.acknowledged()))
        assert len(totals) <= 10 or totals[-1] > totals[-11], "ten rounds brought no progress"
        if broker:
            upsets += upset_broker(broker, answers.recent_handles, chance)
        if crashed and number % 4 == 0:
            with crashed():
                pass
            upsets["database restarts"] += 1
        time.sleep(chance.uniform(1, 2) + (PACE - 1) / 2)
        # A worker may have been idle when it was stopped or killed.
        if len(answers.acknowledged()) >= TARGETS and lost_leases() and has_reclaimed():
            break
    for each in producers:
        each.kill()
        each.wait()
    drain(app)
    logs = [f"worker-{group.started.index(each)}.log" for each in workers]
    # Celery's sweep logs the first of these, perhaps before its parent can handle a signal.
    signs = ("Working on", "@test ready") if broker else ("Working on",)
    eventually(lambda: all(s in "".join(group.lines(log)) for s in signs for log in logs), 60)
    for each in workers:
        each.terminate()
    assert [each.wait(30) for each in workers] == [0] * 3
    check_counts(app)
    return upsets + Counter({"leases lost by a live worker": lost_leases()})


def check_rate(job, runs, feed):
    """Check the starts of each key against a job's rate, and return how many windows were full."""
    starts, limit = defaultdict(list), job.rate.limit
    for event in feed:
        if (event.job, event.kind) == (job.name, "started"):
            given = runs[event.handle].input
            starts[tuple(getattr(given, name) for name in job.rate.by)].append(event.at)
    window, full = timedelta(seconds=job.rate.seconds), 0
    for key, times in starts.items():
        times.sort()
        for index, first in enumerate(times):
            within = bisect_left(times, first + window) - index
            assert within <= limit, f"{job.name} {key} started {within} times from {first}"
            full += within == limit
    return full


def check_follow_ups_and_limits(runs, feed):
    """Replay the feed, whose order agrees with what each claim could see."""
    endings, running, most, merged = {}, defaultdict(set), Counter(), []
    for event in feed:
        if (run := runs.get(event.handle)) is None:
            continue
        group = running[run.job, run.job == "scan_page" and run.input.document_id]
        if event.kind == "started":
            assert run.handle not in group
            assert run.handle not in endings
            group.add(run.handle)
            most[run.job] = max(most[run.job], len(group))
            assert run.when is None or holds(run.when, [endings[each] for each in run.after])
        elif event.attempt is not None:
            group.remove(run.handle)
        if event.kind in ENDINGS:
            endings[run.handle] = event.kind
    assert most["scan_page"] == scan_page.concurrency.limit
    assert 0 < most["merge_pages"] <= MOST_MERGES
    for run in runs.values():
        if run.when:
            seen = [endings[each] for each in run.after]
            assert (run.status == "cancelled") is not holds(run.when, seen)
            if run.status == "delivered":
                assert run.assignments[0].result == " ".join(seen)
                merged.append(run.handle)
    assert merged
    assert sorted(r.input.source[1:] for r in runs.values() if r.job == "harvest") == sorted(merged)
    return len(merged)


def holds(when, endings):
    return {"delivered": set(endings) == {"delivered"}, "failed": "failed" in endings}.get(
        when, True
    )


def check(app, group, wanted, upsets, name):
    logged, feed, page = defaultdict(list), [], app.feed(limit=1000)
    while page.items:
        feed += page
        for event in page:
            logged[event.handle, event.target].append(event.kind)
        page = app.feed(after=page.cursor, limit=1000)

    assert len(wanted) >= TARGETS
    assert wanted <= logged.keys()
    for kinds in logged.values():
        assert (kinds[0], [kind for kind in kinds if kind in ENDINGS]) == ("queued", kinds[-1:])
    printed = map(str.split, group.lines("worker-*.out"))
    heard = {tuple(words[1:]) for words in printed if words[:1] == ["heard"]}
    assert heard == {(handle, str(target)) for handle, target in logged}

    crashed = [key for key, kinds in logged.items() if "crashed" in kinds]
    assert crashed
    assert upsets["leases lost by a live worker"]
    for handle, target in crashed:
        [assignment] = (each for each in app.get(handle).assignments if each.target == target)
        # A result must come from the last attempt, not from one that was lost.
        if target and assignment.result:
            assert assignment.result["began"] >= assignment.attempts[-1].started_at.timestamp()
    assert [line for line in group.lines("*.log") if "database is locked" in line] == []

    handles = {event.handle for event in feed if event.job != "translate"}
    runs = {handle: app.get(handle) for handle in handles}
    merged = check_follow_ups_and_limits(runs, feed)
    full_windows = {job.name: check_rate(job, runs, feed) for job in (scan_page, harvest)}
    assert full_windows["scan_page"]  # Otherwise the rate never held a run back.
    endings = Counter(kinds[-1] for kinds in logged.values())
    print(
        f"\n{name}: {len(wanted):,} acknowledged, {len(crashed)} reclaimed, {merged} follow-ups,",
        f"{sum(full_windows.values()):,} full windows",
        dict(endings),
        dict(upsets),
    )
