import os
from datetime import timedelta

from celery.beat import BeatLazyFunc
from celery.schedules import crontab

from store.guards import WhenDirty

INSTALLED_APPS = ["store.order", "store.broken", "store.product", "store.webhook"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "store.db"}}
TIME_ZONE = "Europe/Oslo"

HOSTILE = 'a"""\'\nraise SystemExit("ran")  # {x} \\'
EMAIL, EXPIRE = "store.order.tasks.send_email", "store.order.tasks.expire"

CELERY_BROKER_URL = CELERY_RESULT_BACKEND = os.environ["STORE_BROKER"]
CELERY_IMPORTS = ["store.nowhere"]
CELERY_TASK_ROUTES = {"store.webhook.*": {"queue": "hooks"}, HOSTILE: {"queue": HOSTILE}}
CELERY_TASK_ANNOTATIONS = {EXPIRE: {"rate_limit": "10/m"}}
CELERY_BEAT_SCHEDULE = {
    "nightly": {"task": EXPIRE, "schedule": crontab(minute=30, hour=2), "options": {"expires": 9}},
    "first-monday": {
        "task": EMAIL,
        "schedule": crontab(minute=0, hour=9, day_of_month="1-7", day_of_week="mon"),
        "args": [1],
        "kwargs": {"language": "de"},
    },
    HOSTILE: {"task": HOSTILE, "schedule": timedelta(hours=1), "args": [HOSTILE]},
    "conditional": {"task": EXPIRE, "schedule": WhenDirty(20)},
    "lazy": {"task": EMAIL, "schedule": 5, "args": [BeatLazyFunc(int)]},
    "ill-typed": {"task": EMAIL, "schedule": 5, "args": ["one"]},
    "too-many": {"task": EXPIRE, "schedule": 5, "args": [1]},
    "keyed": {
        "task": "store.product.tasks.reindex",
        "schedule": 5,
        "args": [{"api_key": "hunter2-hunter2"}],
    },
    "foreign": {"task": "elsewhere.task", "schedule": 5},
}
