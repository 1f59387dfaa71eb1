"""How a feature keeps its own tables in step with the runs that they refer to."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Protocol

import sqlalchemy as sa

from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.store.db.transaction import Transaction
from jobshape._records import Scope


class Observer(Protocol):
    """Is told of the changes to runs that a feature cannot see for itself."""

    def on_retry(self, transaction: Transaction, retry: RunState) -> None:
        """Take note of a new run that retries an earlier one."""

    def on_prune(
        self, transaction: Transaction, job: str | None, scope: Scope, cutoff: datetime
    ) -> None:
        """Follow up on pruning the runs that had ended by `cutoff`. None stands for every job."""

    def on_reset(self, transaction: Transaction, handles: sa.Select[Any]) -> None:
        """Delete what belongs to the selected runs, which are about to be erased."""
