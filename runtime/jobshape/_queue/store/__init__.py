"""The core's SQL, for SQLite and PostgreSQL. The names below are those that callers use most.

A run, its targets and its events change only while its row is locked, and in one transaction.
"""

from jobshape._queue.store.claiming.claims import Demand as Demand
from jobshape._queue.store.claiming.claims import Exchange as Exchange
from jobshape._queue.store.claiming.claims import Report as Report
from jobshape._queue.store.claiming.starts import Claim as Claim
from jobshape._queue.store.connections.failures import first_line as first_line
from jobshape._queue.store.connections.failures import is_outage as is_outage
from jobshape._queue.store.connections.given import adapted as adapted
from jobshape._queue.store.connections.given import is_async_connection as is_async_connection
from jobshape._queue.store.connections.given import is_django_connection as is_django_connection
from jobshape._queue.store.events.callbacks import EVERY_EVENT as EVERY_EVENT
from jobshape._queue.store.events.callbacks import CallbackProgress as CallbackProgress
from jobshape._queue.store.events.delivery import EventWithInput as EventWithInput
from jobshape._queue.store.events.feed import Position as Position
from jobshape._queue.store.migrate import scripts as scripts
from jobshape._queue.store.query.filters import versions_left_out as versions_left_out
from jobshape._queue.store.query.predecessors import Predecessors as Predecessors
from jobshape._queue.store.query.reads import attempts_of as attempts_of
from jobshape._queue.store.store import Store as Store
