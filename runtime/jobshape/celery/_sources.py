"""A source for the built-in worker, which claims the runs that Celery's messages name."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from queue import SimpleQueue

from jobshape._queue.store import Demand, Exchange

_LOCK_SECONDS = 1  # A run that is locked for longer gives up its slot, and is sent again.


@dataclass
class Request:
    """One task's request for an attempt at a run."""

    handle: str
    # Set when the attempt is over, or if there is none to make. Setting it withdraws the request.
    done: threading.Event = field(default_factory=threading.Event)
    has_run_ended: bool = False


class Messages:
    """Claims the runs that Celery's tasks name. All tasks of a process share one worker."""

    description = "as Celery's messages ask"
    slots: int | None = None

    def __init__(self) -> None:
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self._waiting: dict[str, Request] = {}
        self._claimed: list[Request] = []
        self._locked_since: dict[str, float] = {}

    def request(self, handle: str) -> Request:
        """Ask for one attempt. Any thread may call this."""
        self._requests.put(request := Request(handle))
        return request

    def demand(self, running: int) -> Demand:
        while not self._requests.empty():
            request = self._requests.get()
            if self._waiting.setdefault(request.handle, request) is not request:
                request.done.set()
        self._waiting = {h: each for h, each in self._waiting.items() if not each.done.is_set()}
        return Demand(len(self._waiting), list(self._waiting))

    def update(self, exchange: Exchange | None, held: Collection[str]) -> None:
        ended = {run.handle for run in exchange.ended} if exchange else set()
        if exchange:
            now, admitted = time.monotonic(), exchange.admitted
            self._locked_since = {h: self._locked_since.get(h, now) for h in admitted.locked}
            given_up = [h for h, at in self._locked_since.items() if now - at >= _LOCK_SECONDS]
            for handle in (*admitted.unavailable, *given_up):
                self._waiting.pop(handle).done.set()
            self._claimed += (self._waiting.pop(claim.run.handle) for claim in exchange.claims)
        for request in self._claimed:
            if request.handle not in held:
                request.has_run_ended = request.handle in ended
                request.done.set()
        self._claimed = [each for each in self._claimed if each.handle in held]
