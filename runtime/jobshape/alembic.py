"""For a project whose own migrations are Alembic's."""

from __future__ import annotations

import sqlalchemy as sa

from jobshape._store import TABLE_NAMES
from jobshape.table import HANDLE, REST

__all__ = ["include_object"]


def include_object(item: sa.schema.SchemaItem, *_: object) -> bool:
    """Keeps autogenerate away from the runtime's tables, and every job's of any version."""
    table = item if isinstance(item, sa.Table) else getattr(item, "table", None)
    return table is None or not (
        table.name in TABLE_NAMES or (HANDLE in table.c and REST in table.c)
    )
