from celery import shared_task
from celery.exceptions import Ignore

from store.celeryconf import app


@shared_task
def send_email(product_id):
    return product_id


@app.task
def reindex(filters: dict, picture: bytes = b""):
    raise Ignore


@app.task
def anything(*args, **kwargs):
    pass


def make(name):
    @app.task(name=name)
    def export():
        pass


make("export.csv")
make("export.xml")
reindex.delay({})
