"""Validates a request for runs and prepares it for storing, without a database."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple, get_args

from jsonschema_rs import canonical

from jobshape import _tracing
from jobshape._context import ChildOptions
from jobshape._errors import UnstorableValue
from jobshape._job import Job
from jobshape._queue.rules.lifecycle import Origin, RunState
from jobshape._queue.rules.selection import checked_scope
from jobshape._queue.rules.upgrading import targets_of
from jobshape._records import Enqueued, Target, When
from jobshape._secrets.scrubber import secrets_of
from jobshape.model import Model
from jobshape.model._defaults import write_defaults
from jobshape.model._properties import REDACTED
from jobshape.model._wire import to_wire

MAX_TARGETS = 10_000
MAX_PREDECESSORS = 10_000
_MAX_LINKS = 1_000_000  # The limit on a request's inputs times its predecessors.
_API = Origin()


def digest_of(*parts: Any) -> str:
    """Return the SHA-256 of the parts as canonical JSON. Stored keys depend on this form."""
    return sha256(canonical.json.to_string(list(parts)).encode()).hexdigest()


def short_digest(*parts: Any) -> str:
    """Return the first half of `digest_of`, for the keys of limits and ledgers."""
    return digest_of(*parts)[:32]


def new_handle(now: datetime) -> str:
    """Return a handle. It starts with the time, so that new rows stay together in the indexes."""
    return f"{int(now.timestamp() * 1000):012x}{secrets.token_hex(10)}"


def match_key(job: Job[Any, Any], scope: str, model: Model) -> str | None:
    """Return the key shared by runs that may coalesce, or None if the job does not coalesce."""
    return None if job.coalesce is None else input_key(job, scope, model)


def input_key(job: Job[Any, Any], scope: str, model: Model) -> str:
    """Return a digest that is the same for inputs that differ only in their targets."""
    rest = {key: value for key, value in to_wire(model)[0].items() if key != job.targets}
    return digest_of(job.name, job.version, scope, rest)


class EnqueueOptions(ChildOptions, total=False):
    """The keyword options of `App.enqueue`, whose docstring explains each."""

    scope: str
    idempotency_key: str | None


class Item(NamedTuple):
    """One validated input of a request."""

    given: Model
    model: Model  # The same input with its defaults filled in.
    row: dict[str, Any]
    targets: list[Target]  # Without repeats.
    match_key: str | None


@dataclass(frozen=True)
class Request:
    """Validated inputs of one job, with the options that apply to all of them."""

    job: Job[Any, Any]
    items: list[Item]
    scope: str
    run_at: datetime | None
    debounce: timedelta | None
    priority: int
    key: str | None
    trace: str | None
    origin: Origin = _API
    after: tuple[str, ...] | None = None  # The predecessors, without repeats.
    when: When = "delivered"
    expires_at: datetime | None = None
    handles: tuple[str, ...] | None = None  # One for each input, if they were chosen beforehand.

    def coming_from(self, origin: Origin) -> Request:
        """Return this request with another origin, which may rule out coalescing."""
        items = [
            each if origin.may_coalesce else each._replace(match_key=None) for each in self.items
        ]
        return replace(self, items=items, origin=origin)


def make_request(
    job: Job[Any, Any],
    given: Iterable[Model | Mapping[str, Any]],
    *,
    scope: str = "",
    run_at: datetime | None = None,
    debounce: timedelta | None = None,
    priority: int = 0,
    idempotency_key: str | None = None,
    after: str | Iterable[str] | None = None,
    when: When = "delivered",
    expires_at: datetime | None = None,
) -> Request:
    """Return a checked request. Raise for a bad option, or an invalid or unstorable input."""
    if not isinstance(scope, str):
        raise TypeError("a run belongs to one scope, which is a string")
    checked_scope(scope)
    for name, time in (("run_at", run_at), ("expires_at", expires_at)):
        if time is not None and (not isinstance(time, datetime) or time.utcoffset() is None):
            raise ValueError(f"{name} should be a datetime with a time zone")
    predecessors = _predecessors(after, when)
    if debounce is not None and (not isinstance(debounce, timedelta) or debounce < timedelta(0)):
        raise ValueError("debounce should be a timedelta that is not negative")
    if type(priority) is not int or abs(priority) >= 2**31:
        raise ValueError("priority should be a 32-bit integer")
    key = None
    if idempotency_key is not None:
        if not isinstance(idempotency_key, str) or not idempotency_key:
            raise ValueError("idempotency_key should be a string that is not empty")
        key = digest_of("key", job.name, scope, ascii(idempotency_key))
    if isinstance(given, Mapping | Model):
        raise TypeError("enqueue_many takes a list of inputs; use enqueue for one")
    items = [_item(job, scope, each) for each in given]
    if len(items) * len(predecessors or ()) > _MAX_LINKS:
        raise ValueError(f"inputs times predecessors is past the limit of {_MAX_LINKS:,} in a call")
    if predecessors is not None or expires_at:  # Sharing a run would break either condition.
        items = [each._replace(match_key=None) for each in items]
    options = scope, run_at, debounce, priority, key, _tracing.current()
    return Request(job, items, *options, after=predecessors, when=when, expires_at=expires_at)


def child_request(
    job: Job[Any, Any], given: Iterable[Model | Mapping[str, Any]], parent: RunState, **options: Any
) -> tuple[Request, list[list[Enqueued[Any]]]]:
    """Return a request that a handler makes, and the assignments for each of its inputs.

    The handles are chosen now, before the runs are stored, so the request joins no existing run.
    """
    if options.pop("scope", parent.scope) != parent.scope:
        raise ValueError("ctx.enqueue makes runs only in the attempt's own scope")
    if options.get("idempotency_key") is not None:
        raise ValueError("ctx.enqueue takes no idempotency_key, since it never stores a run twice")
    request = make_request(job, given, scope=parent.scope, **options)
    handles = tuple(new_handle(datetime.now(UTC)) for _ in request.items)
    results = [
        [Enqueued(target, handle, "queued") for target in item.targets]
        for item, handle in zip(request.items, handles, strict=True)
    ]
    return replace(request, handles=handles), results


def _predecessors(after: str | Iterable[str] | None, when: When) -> tuple[str, ...] | None:
    if when not in get_args(When):
        raise ValueError(f'when should be "delivered", "failed" or "ended", not {when!r}')
    if after is None:
        if when != "delivered":
            raise ValueError("when needs after=, with the handles of the runs to wait for")
        return None
    handles: dict[str, None] = {}
    for each in after if isinstance(after, Iterable) and not isinstance(after, str) else [after]:
        if not isinstance(each, str):
            raise TypeError(f"after should list handles as strings, not a {type(each).__name__}")
        handles[each] = None
        if len(handles) > MAX_PREDECESSORS:
            raise ValueError(f"after is past the limit of {MAX_PREDECESSORS:,} predecessors")
    return tuple(handles)


def _item(job: Job[Any, Any], scope: str, given: Model | Mapping[str, Any]) -> Item:
    if isinstance(given, Model) and not isinstance(given, job.model):
        raise TypeError(f"{job.name} takes a {job.model.__name__}, not a {type(given).__name__}")
    if isinstance(given, Model):  # Validate it again, since its lists may have been changed.
        valid, model = given, given.with_defaults()
        wire = to_wire(model)[0]
    else:
        valid = job.model.model_validate(given)
        wire = to_wire(valid)[0]
        model = write_defaults(valid, wire)
    if REDACTED in map(str.strip, secrets_of(model)):
        raise ValueError(f"a secret is {REDACTED}; give the real one")
    targets = list(dict.fromkeys(targets_of(job, model)))
    if len(targets) > MAX_TARGETS:
        message = f"{len(targets):,} targets is past the limit of {MAX_TARGETS:,} in a run"
        raise UnstorableValue(message, (str(job.targets),))
    return Item(valid, model, job.storage.row_of_wire(wire), targets, match_key(job, scope, model))
