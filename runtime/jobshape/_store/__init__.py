"""The store for SQLite and PostgreSQL. Code outside this package uses only the names below.

A run, its targets and its events change only while its row is locked, and in one transaction.
"""

from jobshape._store.claiming.claims import Demand as Demand
from jobshape._store.claiming.claims import Exchange as Exchange
from jobshape._store.claiming.claims import Report as Report
from jobshape._store.claiming.messages import MESSAGE_BATCH as MESSAGE_BATCH
from jobshape._store.claiming.starts import Claim as Claim
from jobshape._store.connections.failures import first_line as first_line
from jobshape._store.connections.failures import is_outage as is_outage
from jobshape._store.connections.given import adapted as adapted
from jobshape._store.connections.given import is_async_connection as is_async_connection
from jobshape._store.connections.given import is_django_connection as is_django_connection
from jobshape._store.db.tables import TABLE_NAMES as TABLE_NAMES
from jobshape._store.events.archiving import ChangedRun as ChangedRun
from jobshape._store.events.callbacks import EVERY_EVENT as EVERY_EVENT
from jobshape._store.events.callbacks import CallbackProgress as CallbackProgress
from jobshape._store.events.delivery import EventWithInput as EventWithInput
from jobshape._store.events.feed import Position as Position
from jobshape._store.migrate import scripts as scripts
from jobshape._store.query.filters import versions_left_out as versions_left_out
from jobshape._store.query.predecessors import Predecessors as Predecessors
from jobshape._store.query.reads import attempts_of as attempts_of
from jobshape._store.store import Store as Store
