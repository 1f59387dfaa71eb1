"""The values that a ledger stores, and the rule for when a record counts as sent."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Publication(NamedTuple):
    """A ledger's entry for one key. `handle` and `claims` identify the attempt that wrote it."""

    key: str
    fingerprint: str
    state: Literal["sending", "sent", "unsure"]
    handle: str
    claims: int


class Source(NamedTuple):
    """The token of an input's last complete delivery, and how many sends that input has made."""

    ledger: str
    input: str
    token: str
    sends: int = 0


def is_sent(found: Publication | None, intent: Publication, *, force_full: bool) -> bool:
    """Return whether the ledger's entry shows that the intended record was already sent.

    A forced run trusts only its own entries, so that it can still resume after a crash.
    """
    if found is None or (force_full and found.handle != intent.handle):
        return False
    return found.state == "sent" and found.fingerprint == intent.fingerprint
