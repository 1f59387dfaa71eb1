import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "store.settings")

app = Celery("store", task_cls="store.guards:RestrictWriterTask")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
app.autodiscover_tasks(lambda: ["store.product"], related_name="backfills")


@app.on_after_finalize.connect
def add_entries(sender, **_):
    sender.add_periodic_task(90, sender.tasks["store.order.tasks.send_email"].s(7))
