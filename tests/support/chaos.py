"""The App that chaos workers run and, as a script, a producer that prints each answer it gets."""

import json
import os
import random
import sys
import time
from dataclasses import replace
from datetime import timedelta

from celery import Celery
from jobshape import App, Degraded, Fail, RetryAfter
from jobshape._queue.store import is_outage
from jobshape.celery import attach
from jobshape.model import Rate

from generated import jobs
from generated.jobs import merge_pages, translate

TARGETS = int(os.environ.get("JOBSHAPE_CHAOS_TARGETS", "500"))
# A large test sends this many translations at a time, and each takes this many times less time.
PACE = max(1, min(TARGETS // 5000, 20))
MOST_PENDING = 300  # Producers wait above this, so the work is done amid the upsets.
LEASE_SECONDS = 1.5
MOST_MERGES = 2
LOCALES = ["de", "fr", "it", "es", "pt", "nl"]

# One job has a rate by page beside its concurrency limit by document, and one has only a rate.
scan_page = replace(jobs.scan_page, rate=Rate(by=("page",), limit=2, seconds=0.15))
harvest = replace(jobs.harvest, rate=Rate(by=(), limit=2, seconds=0.15))

app = App(lease=timedelta(seconds=LEASE_SECONDS))
if broker := os.environ.get("CHAOS_BROKER"):
    celery = Celery(broker=broker)
    celery.conf.worker_redirect_stdouts = False
    attach(celery, app, resend_after=timedelta(seconds=2))


@app.handler(translate, backoff=timedelta(milliseconds=10))
def handler(job, ctx):
    ctx.set_result({"began": time.time()})
    time.sleep(random.uniform(0, 0.1 / PACE))
    if random.random() < 0.05:
        raise RuntimeError("bad luck")
    return Degraded("nothing to do") if random.random() < 0.05 else None


@app.handler(scan_page, backoff=timedelta(milliseconds=10))
def scan(job, ctx):
    time.sleep(random.uniform(0, 0.05))
    if random.random() < 0.05:
        raise Fail("smudged")
    if random.random() < 0.05:
        raise RetryAfter(timedelta(milliseconds=10))
    if random.random() < 0.05:
        raise RuntimeError("bad luck")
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


def translation(chance, number):
    """Return a request. Those with nearby numbers overlap on purpose."""
    document = str(number // 2 + chance.randrange(20))
    request = {"collection": "c", "document_id": document, "source_locale": "en"}
    return request | {"target_locales": chance.sample(LOCALES, chance.randint(1, 4))}


def produce(seed):
    """Enqueue until the process is killed, or has sent far more than any test needs."""
    chance = random.Random(seed)
    for number in range(100_000):
        while number * PACE % 10 == 0 and persist(app.counts)["pending"] > MOST_PENDING:
            time.sleep(0.1)
        key = f"{seed}/{number}"
        requests = [translation(chance, number * PACE + offset) for offset in range(PACE)]
        results = persist(app.enqueue_many, translate, requests, idempotency_key=key)
        answers = [each for result in results for each in result]
        if number % 15 == 0:
            answers = fan_in(chance, key) + answers
        sys.stdout.write(json.dumps([[each.handle, each.target] for each in answers]) + "\n")
        sys.stdout.flush()
        if chance.random() < 0.02:
            persist(app.cancel, [answers[0].handle])
        time.sleep(0.02)


if __name__ == "__main__":
    produce(sys.argv[1])
