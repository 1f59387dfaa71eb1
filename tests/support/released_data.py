"""For a released jobshape: fills a database with every kind of row, and prints the runs."""

import json
import logging
import os
import threading
import time
from datetime import timedelta

from jobshape import ALL_SCOPES, App, Degraded, GiveUp

from generated.jobs import job, other

app = App(lease=timedelta(seconds=0.5))
started, stopping, draining = threading.Event(), threading.Event(), threading.Event()


@app.on("degraded", name="webhook")
def webhook(event):
    raise ConnectionError("the receiver is down")


@app.on("queued", name="audit")
def audit(event):
    if stopping.is_set():  # A draining worker still calls callbacks, and these events must wait.
        time.sleep(600)


@app.handler(job, backoff=timedelta(hours=1), max_backoff=timedelta(hours=1))
def handler(given, ctx):
    ctx.progress(1, 2, "half")
    ctx.set_result({"big": 10**30, "text": "\u00e9\0"})
    if given.who == "failed":
        raise GiveUp("no such user")
    if given.who == "backing off":
        raise RuntimeError("not yet")
    if given.who == "running":
        started.set()
        time.sleep(600)
    ctx.publish("record", {"n": 1}, lambda key, record: None)
    return Degraded("nothing to do") if given.who == "degraded" else None


def note_draining(record):
    """Tell from the worker's log that it will claim no more runs."""
    if record.getMessage().startswith("Stopping"):
        draining.set()
    return True


def enqueue(who, **options):
    return app.enqueue(job, {"who": who}, **options)[0].handle


app.schedule("nightly", job, {"who": "scheduled"}, every=timedelta(days=3000), scope="acme")
handles = {who: enqueue(who) for who in ("failed", "degraded", "cancelled")}
handles["delivered"] = enqueue("delivered", idempotency_key="once")
handles["scheduled"] = app.trigger("nightly")[0].handle
app.cancel([handles["cancelled"]])
app.work(until_idle=True)

handles |= {who: enqueue(who) for who in ("backing off", "running")}
threading.Thread(target=app.work, daemon=True).start()
started.wait(60)
while not (
    app.get(handles["backing off"]).assignments[0].reason
    and app.get(handles["running"]).assignments[0].progress
):
    time.sleep(0.05)
app.pause(other)
while any(each.waiting for each in app.callbacks() if each.name == "audit"):
    time.sleep(0.05)
stopping.set()
logging.getLogger("jobshape").setLevel(logging.INFO)
logging.getLogger("jobshape").addFilter(note_draining)
app.stop()
draining.wait(60)
handles["paused"] = app.enqueue(other, {})[0].handle
handles["version 1"] = app.enqueue(job.older[0], {"user": "version 1"})[0].handle
handles["delayed"] = enqueue("delayed", debounce=timedelta(days=1))
runs = {who: repr(app.get(handle, scope=ALL_SCOPES)) for who, handle in handles.items()}
print(json.dumps({"handles": handles, "runs": runs}), flush=True)
os._exit(0)
