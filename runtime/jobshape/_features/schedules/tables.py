"""The tables of schedules and their ticks."""

import sqlalchemy as sa

from jobshape._queue.store.db.tables import (
    FEATURE_STEPS,
    SERIAL,
    TIME,
    metadata,
    optional,
    partial_index,
    required,
)

# The columns after `name` are the fields of ScheduleState.
schedules = sa.Table(
    "jobshape_schedules",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    *required(sa.Text, "cadence"),
    *required(TIME, "active_since"),
    *optional(TIME, "last_due", "last_fire"),
    *required(sa.Boolean, "paused"),
    *optional(sa.Text, "retired"),
    *optional(sa.Text, "job", "scope"),  # Unknown for a migrated schedule, until it is next saved.
)

# Ticks are kept apart from runs, since a tick may have no run, or join someone else's.
ticks = sa.Table(
    "jobshape_ticks",
    metadata,
    sa.Column("id", SERIAL, primary_key=True),
    *required(sa.Text, "schedule", "trigger", "outcome"),
    *required(TIME, "due"),
    *optional(sa.Text, "handle", "reason"),
    *optional(sa.Text, "awaited"),  # The handle again, until a later tick finds all work done.
    *optional(sa.Text, "scope"),  # The schedule's at that time. It may be unknown after migrating.
    sa.Index("jobshape_ticks_by_schedule", "schedule", "id"),
)
partial_index("ticks_awaited", ticks.c.schedule, where=ticks.c.awaited.is_not(None))

_LATEST_RUN = (
    "FROM jobshape_ticks AS t JOIN jobshape_runs AS r ON r.handle = t.handle "
    "WHERE t.schedule = jobshape_schedules.name ORDER BY t.id DESC LIMIT 1"
)
FEATURE_STEPS[2] += [
    "ALTER TABLE jobshape_schedules RENAME COLUMN since TO active_since",
    "ALTER TABLE jobshape_schedules ADD COLUMN job TEXT",
    "ALTER TABLE jobshape_schedules ADD COLUMN scope TEXT",
    (
        "UPDATE jobshape_schedules "
        f"SET job = (SELECT r.job {_LATEST_RUN}), scope = (SELECT r.scope {_LATEST_RUN})"
    ),
]
FEATURE_STEPS[3] += [
    "ALTER TABLE jobshape_ticks ADD COLUMN scope TEXT",
    (
        "UPDATE jobshape_ticks SET scope = coalesce("
        "(SELECT r.scope FROM jobshape_runs AS r WHERE r.handle = jobshape_ticks.handle), "
        "(SELECT s.scope FROM jobshape_schedules AS s WHERE s.name = jobshape_ticks.schedule))"
    ),
]
