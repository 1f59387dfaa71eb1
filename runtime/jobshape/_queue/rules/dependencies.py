"""Decides when a follow-up may start, and when its condition can no longer hold.

A follow-up that ends before its condition held keeps a `waiting_for` above zero. That is how its
retry knows to wait again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from jobshape._queue.rules.lifecycle import Move, RunState, cancel


class Dependency(NamedTuple):
    """The link from a follow-up to one predecessor."""

    handle: str
    number: int  # The predecessor's position in `after`.
    retries: int  # This is 0 for the run that was named, 1 for that run's retry, and so on.
    predecessor: str
    awaits: Literal["ending", "retry"] | None  # None once the link holds nothing back.

    def to_retry(self, retry: str) -> Dependency:
        """Return the link that takes this one's place when the predecessor is retried."""
        return self._replace(retries=self.retries + 1, predecessor=retry, awaits="ending")


def named(handle: str, after: Sequence[str]) -> list[Dependency]:
    """Return the links of a new follow-up."""
    return [Dependency(handle, number, 0, each, "ending") for number, each in enumerate(after)]


def begin(
    run: RunState, links: Sequence[Dependency], predecessors: Mapping[str, RunState], now: datetime
) -> tuple[Move, list[Dependency]]:
    """Make a new run wait, and count the predecessors that have already ended."""
    if not links and run.start_when == "failed":
        return cancel(run._replace(waiting_for=1), now, "it has no predecessor that could fail"), []
    move: Move = run._replace(waiting_for=sum(bool(link.awaits) for link in links)), []
    counted = []
    for link in links:
        predecessor = predecessors[link.predecessor]
        has_ended = link.awaits == "ending" and predecessor.ended_at
        if has_ended and not move[0].ended_at:
            move = count_ending(move[0], predecessor, now)
        counted.append(link._replace(awaits=None) if has_ended else link)
    return move, counted


def count_ending(run: RunState, predecessor: RunState, now: datetime) -> Move:
    """Apply one predecessor's ending to a follow-up, which may release or cancel it."""
    if run.ended_at:
        return run, []
    handle, ending = predecessor.handle, predecessor.status
    if run.start_when == "delivered" and ending != "delivered":
        return cancel(run, now, f"its predecessor {handle} ended as {ending}")
    if ending == "failed":
        run = run._replace(predecessor_failed=True)
    if run.waiting_for > 1:
        return run._replace(waiting_for=run.waiting_for - 1), []
    if run.start_when == "failed" and not run.predecessor_failed:
        return cancel(run, now, f"no predecessor failed; the last, {handle}, ended as {ending}")
    return run._replace(waiting_for=0, run_at=max(run.run_at, now)), []


def for_retry(
    run: RunState, retry: str, links: Sequence[Dependency], predecessors: Mapping[str, RunState]
) -> list[Dependency]:
    """Return the links of a follow-up's retry.

    If the follow-up's condition had held, the retry has the same predecessors and need not wait.
    Otherwise it waits for each predecessor's latest retry, or for one that is yet to be asked for.
    A link may name a run that is not in `predecessors`, because it has been pruned.
    """
    copied = {(e.number, e.retries): e._replace(handle=retry, awaits=None) for e in links}
    if run.waiting_for:
        for latest in {number: copied[number, n] for number, n in sorted(copied)}.values():
            link = latest
            while (last := predecessors.get(link.predecessor)) and last.retried_as:
                link = link.to_retry(last.retried_as)._replace(awaits=None)
                copied[link.number, link.retries] = link
            has_failed = last and last.ended_at and last.status != "delivered"
            copied[link.number, link.retries] = link._replace(
                awaits="retry" if has_failed and run.start_when == "delivered" else "ending"
            )
    return list(copied.values())
