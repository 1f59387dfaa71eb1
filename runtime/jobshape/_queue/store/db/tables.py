"""The core's tables. A job's input is in its generated table, under the run's handle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import UserDefinedType

from jobshape.table._column import in_utc
from jobshape.table._types import TYPES, PostgresInstant

FORMAT = 3  # A change to these tables needs a step in `formats.py`.

# A feature declares its tables on this too, and adds its statements to each format's step. The App
# imports every feature, so every process creates and migrates the same tables.
metadata = sa.MetaData()
FEATURE_STEPS = defaultdict[int, list[str]](list)  # By the format that the step leads to.


class _TextTime(UserDefinedType[datetime]):
    """A time as SQLite text. Only jobshape writes these cells, so they have one fixed format."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "TEXT"

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[datetime | None], str | None]:
        return lambda value: None if value is None else in_utc(value).isoformat(" ", "microseconds")

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        return lambda value: value and datetime.fromisoformat(value)


SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME, _JSON = _TextTime().with_variant(PostgresInstant(), "postgresql"), TYPES["json"]


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _counters(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, server_default=sa.text("0")) for name in names]


def _flags(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(n, sa.Boolean, nullable=False, server_default=sa.false()) for n in names]


def partial_index(name: str, *columns: Any, where: sa.ColumnElement[bool]) -> sa.Index:
    return sa.Index(f"jobshape_{name}", *columns, sqlite_where=where, postgresql_where=where)


# The columns between `id` and `dismissed` are the fields of RunState.
runs = sa.Table(
    "jobshape_runs",
    metadata,
    sa.Column("id", SERIAL, primary_key=True),
    sa.Column("handle", sa.Text, nullable=False, unique=True),
    *required(sa.Text, "job", "digest", "scope", "status", "trigger"),
    *required(sa.Integer, "version", "priority", "size", "position", "claims"),
    *required(sa.Integer, "failures", "run_failures", "crashes", "max_crashes"),
    *required(sa.Boolean, "cancelled", "is_due", "dry_run", "force_full"),
    *required(TIME, "created_at", "run_at"),
    *optional(TIME, "ended_at", "sent_at"),
    *optional(sa.Text, "match_key", "retry_of", "retried_as", "worker", "worst_ending"),
    *optional(sa.Text, "stranded", "schedule", "overrode", "trace"),
    *_counters(sa.Integer, "isolations", "waiting_for"),
    *_flags("predecessor_failed", "has_followers"),
    *optional(TIME, "expires_at"),
    *optional(sa.Text, "start_when", "concurrency_key", "parked"),
    *_flags("dismissed"),
    sa.Index("jobshape_runs_by_scope", "scope", "id"),
    # Claims step over dead entries.
    info={"postgresql_with": "autovacuum_vacuum_scale_factor = 0.02"},
)
# The status is a literal, since a database cannot match a parameter to a partial index.
IS_PENDING = runs.c.status == sa.literal_column("'pending'")
_ZERO = sa.literal_column("0", sa.Integer)
IS_READY = IS_PENDING & runs.c.stranded.is_(None) & (runs.c.waiting_for == _ZERO)
IS_CLAIMABLE = IS_READY & runs.c.parked.is_(None)
# Due and delayed runs have separate indexes, so that a claim never reads past delayed ones.
IS_DUE, IS_DELAYED = IS_CLAIMABLE & runs.c.is_due, IS_CLAIMABLE & ~runs.c.is_due
QUEUE_ORDER = runs.c.priority.desc(), runs.c.run_at, runs.c.id
# The default scope comes last, so a claim that finds it first knows that no other scope is waiting.
TURN_ORDER = runs.c.priority.desc(), runs.c.scope.desc(), runs.c.run_at, runs.c.id
partial_index("runs_due", runs.c.job, *TURN_ORDER, where=IS_DUE)
partial_index("runs_delayed", runs.c.run_at, where=IS_DELAYED)
# A run that a limit holds back is parked under that limit's key.
IS_PARKED = runs.c.parked.is_not(None)
IS_IN_LINE = runs.c.concurrency_key.is_not(None) & IS_DUE
partial_index("runs_parked", runs.c.parked, *QUEUE_ORDER, where=IS_PARKED)
partial_index("runs_in_line", runs.c.concurrency_key, *QUEUE_ORDER, where=IS_IN_LINE)
MAY_EXPIRE = runs.c.expires_at.is_not(None) & IS_PENDING & (runs.c.claims == _ZERO)
HAS_ENDING_TO_PASS_ON = runs.c.has_followers & runs.c.ended_at.is_not(None)
partial_index("runs_expiring", runs.c.expires_at, where=MAY_EXPIRE)
partial_index("runs_to_pass_on", runs.c.ended_at, where=HAS_ENDING_TO_PASS_ON)
# These indexes find runs by status among many delivered ones.
IS_UNFINISHED = runs.c.ended_at.is_(None)
HAS_PROBLEM = runs.c.worst_ending != sa.literal_column("'delivered'")
partial_index("runs_unfinished", runs.c.scope, runs.c.id, where=IS_UNFINISHED)
partial_index("runs_with_mishaps", runs.c.scope, runs.c.id, where=HAS_PROBLEM)
IN_READY_INDEX = IS_READY & IS_UNFINISHED  # The redundant part keeps claims from using the index.
# These two give the longest wait, and the endings in part of a minute, without reading other runs.
partial_index("runs_ready", *runs.c["scope", "job", "version", "run_at"], where=IN_READY_INDEX)
partial_index("runs_ended", runs.c.ended_at, where=runs.c.ended_at.is_not(None))
partial_index("runs_stranded", runs.c.id, where=runs.c.stranded.is_not(None))
partial_index("runs_held", runs.c.worker, where=runs.c.worker.is_not(None))
partial_index("runs_joinable", runs.c.match_key, where=runs.c.match_key.is_not(None))

targets = sa.Table(
    "jobshape_targets",
    metadata,
    sa.Column("handle", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    *optional(_JSON, "target", "progress", "result"),
    *optional(sa.Text, "label", "reason"),  # `label` is the target as plain text, for the view.
    *required(sa.Text, "written_status"),  # See TARGET_STATUS.
    *required(sa.Integer, "attempts"),
    *_counters(sa.BigInteger, "published", "unchanged", "withheld"),
    *optional(_JSON, "exact_result"),  # Set only if `result` had a secret removed from it.
    sqlite_with_rowid=False,
    info={"postgresql_with": "fillfactor = 50"},  # Free space keeps an update on its own page.
)
# Most runs have one target, which is delivered at the first attempt. So the start of a run's first
# attempt is not written to `targets`, nor is its delivery if that ends the run. The run's row then
# stands for the target's, so read a status or a number of attempts only through these expressions.
FOLLOWS_RUN = (
    (targets.c.position == _ZERO) & (targets.c.attempts == _ZERO) & (runs.c.claims > _ZERO)
)
TARGET_STATUS = sa.case((FOLLOWS_RUN, runs.c.status), else_=targets.c.written_status).label(
    "status"
)
TARGET_ATTEMPTS = sa.case((FOLLOWS_RUN, runs.c.claims), else_=targets.c.attempts).label("attempts")
ASSIGNMENTS = runs.join(targets, targets.c.handle == runs.c.handle)

# Each row links a follow-up to a predecessor. The columns are the fields of Dependency.
dependencies = sa.Table(
    "jobshape_dependencies",
    metadata,
    sa.Column("handle", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("retries", sa.Integer, primary_key=True),
    *required(sa.Text, "predecessor"),
    *optional(sa.Text, "awaits"),
    sa.Index("jobshape_dependencies_by_predecessor", "predecessor"),
    sqlite_with_rowid=False,
)

events = sa.Table(
    "jobshape_events",
    metadata,
    sa.Column("sequence", SERIAL, primary_key=True),
    *required(sa.Text, "handle", "kind"),
    *required(sa.Integer, "position"),
    *required(TIME, "at"),
    *optional(sa.Integer, "attempt"),
    *optional(sa.Text, "reason", "traceback"),
    *optional(sa.BigInteger, "place"),  # The position in the feed, used only on PostgreSQL.
    *optional(sa.Text, "worker"),  # The worker that started the attempt.
    sa.Index("jobshape_events_by_run", "handle"),
    sqlite_autoincrement=True,  # Pruning must not let a number be used twice.
)
# A dismissal is logged only so that an archive notices it. Callers never see that event, since an
# assignment's events end with its ending.
DISMISSAL = "dismissed"
IS_PUBLIC = events.c.kind != DISMISSAL
IS_UNSENT = IS_DUE & runs.c.sent_at.is_(None)
POSTGRESQL_ONLY = (
    partial_index("runs_unsent", *QUEUE_ORDER, where=IS_UNSENT),
    partial_index("events_placed", events.c.place, where=events.c.place.is_not(None)),
    partial_index("events_unplaced", events.c.sequence, where=events.c.place.is_(None)),
)

# Writers only append their changes to the counts, so they never wait for each other.
count_changes = sa.Table(
    "jobshape_count_changes",
    metadata,
    sa.Column("id", SERIAL, primary_key=True),
    *required(sa.Text, "scope", "job", "digest"),
    *required(sa.Text, "status"),  # An ending, or "stored" for the count of every status.
    *required(sa.Integer, "version"),
    *required(sa.BigInteger, "minute", "runs", "assignments"),  # Minutes are counted from 1970.
)

# The changes are later added to these totals. A kind leaves the keys that it does not use empty.
counts = sa.Table(
    "jobshape_counts",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),  # runs, assignments, or endings
    sa.Column("minute", sa.BigInteger, primary_key=True),
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("scope", "job", "status", "digest")),
    sa.Column("version", sa.Integer, primary_key=True),
    *required(sa.BigInteger, "number"),
    sqlite_with_rowid=False,
)

# This table has one row: the format, the database's identity and the feed's last position.
store = sa.Table(
    "jobshape_store",
    metadata,
    *required(sa.Integer, "format"),
    sa.Column("id", sa.Text, primary_key=True),
    *required(sa.BigInteger, "last_place"),
)

workers = sa.Table(
    "jobshape_workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *required(TIME, "renewed_at", "expires_at"),
    *required(_JSON, "callbacks", "digests"),  # The worker's callbacks and readable revisions.
    *required(sa.Integer, "abandoned_threads"),
    *optional(_JSON, "max_running"),  # The option of each of its handlers, by job.
    *optional(sa.BigInteger, "slots"),
    *optional(TIME, "started_at"),
)

callbacks = sa.Table(
    "jobshape_callbacks",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    *required(_JSON, "wants"),  # Pairs of an event kind and a job's name, or null for any job.
    *required(sa.BigInteger, "seen"),  # The callback's position in the feed.
    *required(sa.Boolean, "is_calling"),
    *optional(sa.Text, "worker"),
)

# The events that a callback's position has passed, but that it has not handled. The columns after
# `name` are the fields of Delivery.
callback_backlog = sa.Table(
    "jobshape_callback_backlog",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("sequence", sa.BigInteger, primary_key=True),
    *required(sa.Text, "handle"),
    *required(TIME, "added_at"),
    *optional(TIME, "retry_at"),
    *required(sa.Integer, "tries", "crashes"),
    *required(sa.Boolean, "failed"),
    *optional(sa.Text, "error"),
    sa.Index("jobshape_callback_backlog_by_run", "handle", "name", "failed", "sequence"),
)
partial_index(
    "callback_backlog_due",
    *callback_backlog.c["name", "retry_at"],
    where=callback_backlog.c.retry_at.is_not(None),
)

# The result of the first request under each idempotency key, with a row for each assignment.
answers = sa.Table(
    "jobshape_answers",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    *required(sa.Text, "digests", "handle", "disposition"),
    *required(sa.Integer, "item"),
    *optional(_JSON, "target"),
)

# Locks are rows, since PostgreSQL has room for only a few thousand advisory locks.
locks = sa.Table(
    "jobshape_locks",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    *required(TIME, "used_at"),
)

# The latest Revision of each version. Pruning finds the inputs by it, without generated code.
input_tables = sa.Table(
    "jobshape_input_tables",
    metadata,
    sa.Column("job", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    *required(sa.Text, "name"),
    *required(_JSON, "revision"),
)

# The attempts that count towards a rate. A row stands for one claim's starts of one key.
starts = sa.Table(
    "jobshape_starts",
    metadata,
    sa.Column("group_key", sa.Text, primary_key=True),  # The key's `limits.group_of`.
    sa.Column("at", TIME, primary_key=True),
    *required(sa.Text, "key"),
    *required(sa.BigInteger, "number", "total"),  # `total` is the running sum of `number`.
    *required(TIME, "due_at"),  # When its window ends or, if `is_over`, when to delete it.
    *_flags("is_over"),
    sa.Index("jobshape_starts_due", "due_at"),
    sqlite_with_rowid=False,
)

pauses = sa.Table("jobshape_pauses", metadata, sa.Column("job", sa.Text, primary_key=True))

VIEW_NAME = "jobshape_assignments"
_IF_FOLLOWS_RUN = "CASE WHEN t.position = 0 AND t.attempts = 0 AND r.claims > 0"
VIEW = f"""\
SELECT r.handle, r.job, r.version, r.scope, t.position, t.label AS target,
       {_IF_FOLLOWS_RUN} THEN r.status ELSE t.written_status END AS status,
       {_IF_FOLLOWS_RUN} THEN r.claims ELSE t.attempts END AS attempts,
       t.reason, t.progress, t.result, r.status AS run_status, r.priority, r.created_at, r.run_at,
       r.ended_at, r.retry_of, r.stranded, r.trigger, r.schedule, r.dry_run, t.published,
       t.unchanged
FROM jobshape_runs AS r JOIN jobshape_targets AS t ON t.handle = r.handle"""
