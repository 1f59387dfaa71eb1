from datetime import datetime
from decimal import Decimal
from typing import TypedDict
from uuid import UUID

from celery import shared_task
from django.db import connection

from store.celeryconf import app
from store.settings import HOSTILE

calls = []


class Line(TypedDict):
    sku: str
    price: Decimal


@app.task
def send_email(order_id: int, language: str = "en"):
    calls.append((order_id, language))


@shared_task(bind=True)
def expire(self):
    calls.append((connection.vendor, self.app.main, self.request.retries))


@app.task(queue="money", acks_late=True, soft_time_limit=50, time_limit=60)
def charge(token: UUID, at: datetime, lines: list[Line], password: str = "from-the-environment"):
    calls.append((token, at, lines, password))


@app.task(name=HOSTILE)
def hostile(text: str):
    '''Ends with """ and \\'''
    calls.append(text)
