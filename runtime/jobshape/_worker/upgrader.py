"""A worker's part in a change of version: it upgrades runs in turn, and retries stranded ones."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from jobshape._catalog import Catalog
from jobshape._store import summary, upgrades
from jobshape._store.database import Database, log
from jobshape._store.due import Offer
from jobshape._store.tables import IS_DUE, runs

_SECONDS_BETWEEN_SWEEPS = 30  # At least; a long sweep rests twenty times as long as it took.


class Upgrader:
    def __init__(self, database: Database, catalog: Catalog):
        self._database, self._catalog = database, catalog
        self._sweep: Iterator[upgrades.Batch] | None = None
        self._began = self._next = 0.0
        self._said: set[str] = set()

    def upgrade(self, handles: Sequence[str], offer: Offer) -> None:
        which = runs.c.handle.in_(handles) & runs.c.digest.in_(offer.older)
        for batch in upgrades.batches(self._database, self._catalog, which):
            refused = (each for each in batch.results if each.reason)
            for (job, why), number in Counter((e.run.job, e.reason) for e in refused).items():
                log.warning("Stranded %d of %s: %s", number, job, why)

    def sweep(self, offer: Offer) -> bool:
        """Tries one batch of stranded runs, since this code may be newer. False when it rests."""
        if self._sweep is None:
            if time.monotonic() < self._next:
                return False
            self._report_unknown(offer)
            stranded = runs.c.stranded.is_not(None) & runs.c.ended_at.is_(None)
            which = stranded & runs.c.digest.in_(offer.present | offer.older)
            self._sweep = upgrades.batches(self._database, self._catalog, which)
            self._began = time.monotonic()
        sweep, self._sweep = self._sweep, None  # After an outage, it starts again.
        if next(sweep, None) is not None:
            self._sweep = sweep
            return True
        now = time.monotonic()
        self._next = now + max(_SECONDS_BETWEEN_SWEEPS, 20 * (now - self._began))
        return False

    def _report_unknown(self, offer: Offer) -> None:
        waiting = IS_DUE & runs.c.job.in_(offer.policies)
        for each in self._database.read(lambda t: summary.unknown(t, self._catalog, waiting)):
            if (message := f"{each.job} that wait: {each.reason}") not in self._said:
                self._said.add(message)
                log.warning("This worker leaves %d runs of %s", each.runs, message)
