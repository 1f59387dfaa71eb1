"""Dealing with the events that a callback has given up on."""

from __future__ import annotations

from jobshape._app.base import Base
from jobshape._records import ALL_SCOPES, Scope
from jobshape._store.events import backlog
from jobshape._store.query.filters import in_scope


class Replaying(Base):
    def replay_callback(self, name: str, *, scope: Scope = ALL_SCOPES) -> int:
        """Have workers try a callback's failed events again, for up to another day.

        Args:
            name: The callback's name, as `callbacks()` lists it.
            scope: Replay only the events of this tenant.

        Returns:
            How many events will be tried again.

        Raises:
            LookupError: The database knows no such callback.
        """
        return self._change(lambda t: backlog.replay(t, name, in_scope(scope)))

    def discard_callback_failures(self, name: str, *, scope: Scope = ALL_SCOPES) -> int:
        """Drop a callback's failed events, so that their runs can be pruned.

        Args:
            name: The callback's name, as `callbacks()` lists it.
            scope: Drop only the events of this tenant.

        Returns:
            How many events were dropped.

        Raises:
            LookupError: The database knows no such callback.
        """
        return self._change(lambda t: backlog.discard(t, name, in_scope(scope)))
