"""Has an Engine's connections assume a role, as Django's `assume_role` option does."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa

from jobshape._queue.store.connections.servers import quoted

_IS_POOLED = "jobshape_is_pooled"


def assume(engine: sa.Engine, role: str) -> None:
    """Set the role for each session, or for each transaction if a pooler shares the sessions."""

    def on_connect(driver: Any, entry: Any) -> None:
        backend = driver.execute("SELECT pg_backend_pid()").fetchone()[0]
        entry.info[_IS_POOLED] = backend != driver.info.backend_pid
        if not entry.info[_IS_POOLED]:
            driver.execute(f"SET ROLE {quoted(role)}")
        driver.commit()

    def on_begin(connection: sa.Connection) -> None:
        if connection.info[_IS_POOLED]:
            statement = f"SET LOCAL ROLE {quoted(role)}"
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    sa.event.listen(engine, "connect", on_connect)
    sa.event.listen(engine, "begin", on_begin)
