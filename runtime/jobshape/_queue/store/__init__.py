"""The core's SQL, for SQLite and PostgreSQL. The names below are those that callers use most.

A run, its targets and its events change only while its row is locked, and in one transaction.
"""

from jobshape._queue.store.claiming.claims import Claim as Claim
from jobshape._queue.store.claiming.claims import Demand as Demand
from jobshape._queue.store.claiming.claims import Exchange as Exchange
from jobshape._queue.store.claiming.claims import Report as Report
from jobshape._queue.store.connections.failures import is_outage as is_outage
from jobshape._queue.store.store import Store as Store
