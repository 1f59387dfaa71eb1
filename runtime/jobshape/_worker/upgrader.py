"""A worker's part in a change of version: it upgrades runs in turn, and retries stranded ones."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Sequence

from jobshape._catalog import Catalog
from jobshape._store.db.database import Database, log
from jobshape._store.db.tables import IS_DUE, runs
from jobshape._store.migrate import upgrades
from jobshape._store.query import summary
from jobshape._store.queue.due import ClaimQuery

_SECONDS_BETWEEN_TRIES = 30  # At least; a long try rests twenty times as long as it took.


class Upgrader:
    def __init__(self, database: Database, catalog: Catalog, closed: threading.Event):
        self._database, self._catalog = database, catalog
        self._closed, self.retry_at = closed, 0.0
        self._said: set[str] = set()

    def upgrade(self, handles: Sequence[str], offer: ClaimQuery) -> bool:
        which = runs.c.handle.in_(handles) & runs.c.digest.in_(offer.older)
        for batch in upgrades.batches(self._database, self._catalog, which):
            refused = (each for each in batch.results if each.reason)
            for (job, why), number in Counter((e.run.job, e.reason) for e in refused).items():
                log.warning("Stranded %d of %s: %s", number, job, why)
        return True

    def retry_stranded(self, offer: ClaimQuery) -> bool:
        """Tries the stranded runs again, since this code may be newer. Whether any has moved."""
        began, has_moved = time.monotonic(), False
        self._report_unknown(offer)
        stranded = runs.c.stranded.is_not(None) & runs.c.ended_at.is_(None)
        which = stranded & runs.c.digest.in_(offer.present | offer.older)
        for batch in upgrades.batches(self._database, self._catalog, which):
            has_moved |= not all(each.reason for each in batch.results)
            if self._closed.is_set():
                break
        now = time.monotonic()
        self.retry_at = now + max(_SECONDS_BETWEEN_TRIES, 20 * (now - began))
        return has_moved

    def _report_unknown(self, offer: ClaimQuery) -> None:
        waiting = IS_DUE & runs.c.job.in_(offer.policies)
        for each in self._database.read(lambda t: summary.unknown(t, self._catalog, waiting)):
            if (message := f"{each.job} that wait: {each.reason}") not in self._said:
                self._said.add(message)
                log.warning("This worker leaves %d runs of %s", each.runs, message)
