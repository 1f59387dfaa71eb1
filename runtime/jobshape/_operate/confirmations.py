"""What the view needs to offer an action, to confirm it for fixed runs, and to report on it.

A confirmation's runs are stored, since its filter would select others later. Nothing records that
it was carried out: no action changes a run twice, so the runs' own state says how far it has got.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from jobshape._features.schedules.sql import answer_key
from jobshape._operate.filters import Filter
from jobshape._queue import controlling
from jobshape._queue.rules.requests import digest_of, short_digest
from jobshape._queue.store.queue import answers, confirmations
from jobshape._queue.store.queue.confirmations import Member
from jobshape._records import Scope

if TYPE_CHECKING:
    from jobshape._app import App

__all__ = ["Member", "changeable", "load", "members", "save", "triggered"]


def changeable(
    app: App, action: str, *, scope: Scope, is_sample: bool = False, **only: Unpack[Filter]
) -> list[str]:
    """Return the matching runs that an action could change, or with `is_sample` only some.

    Unlike a dry run, this takes no lock, so any page can afford it.
    """
    store, which = app._ready_for(only)
    refusals = app._schedules.refusals(store) if action == "retry" else {}
    return controlling.changeable(store, action, scope, which, refusals, is_sample=is_sample)


def save(app: App, question: object, handles: Sequence[str]) -> str:
    """Store the runs that a question is about, and return a token for them.

    `question` is any JSON value. The token is good only together with the same one.
    """
    token = short_digest(*handles)
    app._ready().write(confirmations.save, digest_of("confirmation", question, token), handles)
    return token


def load(app: App, question: object, token: str) -> list[str]:
    """Return the handles that `save` stored, or none if the token is unknown."""
    stored = app._ready().read(answers.load, digest_of("confirmation", question, token))
    return [each.handle for each in stored[0]]


def members(app: App, action: str, handles: Sequence[str]) -> list[Member]:
    """Return the present state of each run, except those that have been pruned."""
    return app._ready().read(confirmations.members, action, handles)


def triggered(app: App, schedule: str, idempotency_key: str) -> list[str]:
    """Return the runs that `App.trigger` has made or joined with this key."""
    key = answer_key(app._schedules.named(schedule), idempotency_key)
    return sorted({each.handle for each in app._ready().read(answers.load, key)[0]})
