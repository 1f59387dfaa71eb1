"""The tables of ledgers, their entries and the tokens of their sources."""

import sqlalchemy as sa

from jobshape._queue.store.db.tables import (
    metadata,
    required,
)

# There is one ledger for each job, scope and target. Each write locks its row and is counted.
ledgers = sa.Table(
    "jobshape_ledgers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *required(sa.BigInteger, "writes"),
)

# Keys and records are kept as digests, so that any length fits and nothing of them shows.
entries = sa.Table(
    "jobshape_ledger_entries",
    metadata,
    sa.Column("ledger", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    *required(sa.Text, "fingerprint", "state"),  # sending, sent, or unsure
    *required(sa.Text, "handle"),  # `handle` and `claims` identify the attempt that wrote it.
    *required(sa.Integer, "claims"),
    sqlite_with_rowid=False,
)

# What `ctx.source_unchanged` was given, by the digest of the version and input.
sources = sa.Table(
    "jobshape_sources",
    metadata,
    sa.Column("ledger", sa.Text, primary_key=True),
    sa.Column("input", sa.Text, primary_key=True),
    *required(sa.Text, "token"),  # Empty if no token is valid.
    *required(sa.BigInteger, "sends"),  # Counts the sends of all runs of that input.
)
