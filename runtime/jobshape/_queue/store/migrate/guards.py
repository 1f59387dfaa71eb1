"""SQL that checks the state of a database before it changes anything.

No statement here holds a semicolon followed by a line break, since users split printed SQL there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jobshape._queue.store.dialects.base import Dialect


class Step(NamedTuple):
    """One change to a database, as SQL that will be run later.

    Attributes:
        guards: Statements that fail unless the database is in the state that the change needs.
        statements: The statements that make the change.
        done: A condition that is true if the database already has the change.
    """

    guards: Sequence[str]
    statements: Sequence[str]
    done: str | None = None


def script(steps: Sequence[Step], dialect: Dialect) -> list[str]:
    """Join steps into a script.

    On PostgreSQL it is one statement, so it is atomic however it is run, and it skips the steps
    that are done. SQLite has no conditional DDL, so there every guard comes before any change.
    """
    if not dialect.has_conditional_ddl:
        guards = [each for step in steps for each in step.guards]
        return [*guards, *(each for step in steps for each in step.statements)]
    parts = []
    for step in steps:
        body = [*step.guards, *step.statements]
        parts += [only_if(f"NOT ({step.done})", body)] if step.done else body
    return [block(parts)] if parts else []


def block(statements: Sequence[str]) -> str:
    """Join statements into one PostgreSQL DO statement."""
    body, tag = "\n; ".join([*statements, "END"]), "$jobshape$"
    while tag in body:  # A nested block, or a schema's own text, may have the tag.
        tag = f"{tag[:-1]}_$"
    return f"DO {tag} BEGIN\n{body} {tag}"


def only_if(condition: str, statements: Sequence[str]) -> str:
    """Make statements conditional, for use in a `block`."""
    return f"IF {condition} THEN\n" + "\n; ".join([*statements, "END IF"])
