"""The App that chaos workers run and, as a script, a producer that prints each answer it gets."""

import json
import os
import random
import sys
import time
from datetime import timedelta

from celery import Celery
from jobshape import App, Degraded, Fail, RetryAfter
from jobshape._queue.store import is_outage
from jobshape.celery import attach

from generated.jobs import harvest, merge_pages, scan_page, translate

LEASE_SECONDS = 1.5
MOST_MERGES = 2
LOCALES = ["de", "fr", "it", "es", "pt", "nl"]

app = App(lease=timedelta(seconds=LEASE_SECONDS))
if broker := os.environ.get("CHAOS_BROKER"):
    celery = Celery(broker=broker)
    celery.conf.worker_redirect_stdouts = False
    attach(celery, app, resend_after=timedelta(seconds=2))


@app.handler(translate, backoff=timedelta(milliseconds=10))
def handler(job, ctx):
    ctx.set_result({"began": time.time()})
    time.sleep(random.uniform(0, 0.1))
    if random.random() < 0.05:
        raise RuntimeError("bad luck")
    return Degraded("nothing to do") if random.random() < 0.05 else None


@app.handler(scan_page)
def scan(job, ctx):
    time.sleep(random.uniform(0, 0.05))
    if random.random() < 0.05:
        raise Fail("smudged")
    if random.random() < 0.05:
        raise RetryAfter(timedelta(milliseconds=10))
    return {"page": job.page, "text": ""}


@app.handler(merge_pages, max_running=MOST_MERGES)
def merge(job, ctx):
    ctx.enqueue(harvest, {"source": f"h{ctx.handle}"})
    time.sleep(random.uniform(0, 0.05))
    return " ".join(each.status for each in ctx.predecessors)


app.handler(harvest)(lambda job, ctx: None)


def heard(event):
    sys.stdout.write(f"heard {event.handle} {event.target}\n")
    sys.stdout.flush()


for ending in ("delivered", "degraded", "failed", "cancelled"):
    app.on(ending, name="endings")(heard)


def persist(call, *arguments, **options):
    for _ in range(600):
        try:
            return call(*arguments, **options)
        except Exception as error:
            if not is_outage(error) or app.engine.name == "sqlite":
                raise
            time.sleep(0.1)
    raise TimeoutError("the database never came back")


def fan_in(chance, key):
    """Enqueue four pages and a follow-up, and return their assignments."""
    document = {"document_id": str(chance.randrange(5))}
    pages = [document | {"page": number} for number in range(1, 5)]
    parts = [each for [each] in persist(app.enqueue_many, scan_page, pages, idempotency_key=key)]
    after, when = [each.handle for each in parts], chance.choice(["delivered", "failed", "ended"])
    options = {"after": after, "when": when, "idempotency_key": key}
    return parts + persist(app.enqueue, merge_pages, document, **options)


def produce(seed):
    """Until it is killed, or has sent far more than any run needs. Documents overlap on purpose."""
    chance = random.Random(seed)
    for number in range(100_000):
        document = str(number // 2 + chance.randrange(20))
        request = {"collection": "c", "document_id": document, "source_locale": "en"}
        request["target_locales"] = chance.sample(LOCALES, chance.randint(1, 4))
        answers = persist(app.enqueue, translate, request, idempotency_key=f"{seed}/{number}")
        if number % 15 == 0:
            answers = fan_in(chance, f"{seed}/{number}") + answers
        sys.stdout.write(json.dumps([[each.handle, each.target] for each in answers]) + "\n")
        sys.stdout.flush()
        if chance.random() < 0.02:
            persist(app.cancel, [answers[0].handle])
        time.sleep(0.02)


if __name__ == "__main__":
    produce(sys.argv[1])
