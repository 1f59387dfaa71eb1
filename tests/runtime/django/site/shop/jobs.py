from django.db import connection
from jobshape import App
from jobshape.django import database_url

from generated.jobs import harvest, translate
from shop.models import Order

app = App(database_url())


def drop_connection():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")


@app.handler(harvest, max_attempts=1)
def take_order(job, ctx):
    if job.source == "drop":
        drop_connection()
    Order.objects.create(name=job.source)


@app.handler(translate, max_attempts=1)
async def translate_order(job, ctx):
    from asgiref.sync import sync_to_async

    if ctx.target == "de":
        await sync_to_async(drop_connection)()
    await Order.objects.acreate(name=ctx.target)
