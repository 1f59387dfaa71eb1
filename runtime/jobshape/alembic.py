"""Support for projects that run their own migrations with Alembic."""

from __future__ import annotations

import sqlalchemy as sa

from jobshape._store import TABLE_NAMES
from jobshape.table import HANDLE, REST

__all__ = ["include_object"]


def include_object(item: sa.schema.SchemaItem, *_: object) -> bool:
    """Keep Alembic's autogenerate away from jobshape's tables. Pass it to `context.configure`.

    Returns:
        False for the runtime's tables, any job's table and their parts, and True for all else.
    """
    table = item if isinstance(item, sa.Table) else getattr(item, "table", None)
    return table is None or not (
        table.name in TABLE_NAMES or (HANDLE in table.c and REST in table.c)
    )
