"""Everything in which the store's SQL differs between SQLite and PostgreSQL."""

from jobshape._queue.store.dialects.postgres import POSTGRES
from jobshape._queue.store.dialects.sqlite import SQLITE

BY_NAME = {each.name: each for each in (POSTGRES, SQLITE)}
