"""Each of these tasks always fails, so that a test can count its attempts."""

from collections import Counter

from store.celeryconf import app

attempts = Counter()


class Refused(OSError):
    pass


def fail(name, error=OSError):
    attempts[name] += 1
    raise error(name)


def retry_later(task, error):
    task.retry(exc=error, countdown=10, **task.retry_kwargs)


@app.task
def plain():
    fail("plain")


@app.task(max_retries=5)
def never_retries():
    fail("never_retries")


@app.task(autoretry_for=(OSError,))
def by_default():
    fail("by_default")


@app.task(autoretry_for=(Refused, KeyError), max_retries=5, retry_backoff=2.5, retry_backoff_max=60)
def five():
    fail("five", Refused)


@app.task(autoretry_for=(OSError,), max_retries=9, retry_kwargs={"max_retries": 1, "countdown": 7})
def by_kwargs():
    fail("by_kwargs")


@app.task(autoretry_for=(KeyError,))
def other_error():
    fail("other_error")


@app.task(autoretry_for=(OSError,), dont_autoretry_for=(Refused,))
def excepted():
    fail("excepted", Refused)


@app.task(bind=True, autoretry_for=(OSError,), max_retries=2)
def bound(self):
    fail("bound")


@app.task(bind=True)
def by_hand(self):
    attempts["by_hand"] += 1
    raise self.retry(countdown=30, max_retries=6)


@app.task(bind=True)
def bound_without_retry(self):
    fail("bound_without_retry" if self.request.id else "")


@app.task(bind=True, retry_backoff=10, retry_kwargs={"max_retries": 5})
def by_helper(self):
    try:
        fail("by_helper")
    except OSError as error:
        retry_later(self, error)
