"""What each job, scope and target has published: an intent before a send, and its result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from jobshape._records import Target
from jobshape._rules.lifecycle import RunState
from jobshape._store.database import Transaction
from jobshape._store.requests import digest_of
from jobshape._store.tables import entries, ledgers, runs, sources, targets, workers
from jobshape.model._wire import to_wire


class Entry(NamedTuple):
    key: str
    fingerprint: str
    state: Literal["sending", "sent", "unsure"]
    handle: str
    claims: int


class Source(NamedTuple):
    ledger: str
    input: str
    token: str


def short_digest(*parts: Any) -> str:
    return digest_of(*parts)[:32]


def ledger_of(job: str, scope: str, target: Target) -> str:
    return short_digest(job, scope, target)


def wire_form(value: object, what: str) -> Any:
    wire, faults = to_wire(value)
    if faults:
        where = "".join(f"[{step!r}]" for step in faults[0].path)
        raise ValueError(faults[0].message.replace("Input", f"{what}{where}", 1))
    return wire


def identify(key: object, record: object, volatile: str | Collection[str]) -> tuple[str, str]:
    """The key's digest and the record's fingerprint. Stored ledgers depend on both."""
    name, content = wire_form(key, "The key"), wire_form(record, "The record")
    if type(name) not in (str, int) or name == "":
        raise ValueError(f"The key should be an integer, or text that is not empty, not {key!r}")
    for path in [volatile] if isinstance(volatile, str) else volatile:
        _remove(content, path)
    return short_digest(str(name)), short_digest(content)


def _remove(value: Any, path: str) -> None:
    """A dot leads into an object, and into each item of a list."""
    if isinstance(value, list):
        for item in value:
            _remove(item, path)
    elif isinstance(value, dict):
        name, _, rest = path.partition(".")
        if path in value:
            del value[path]
        elif rest:
            _remove(value.get(name), rest)


def _select(ledger: str) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*entries.c[Entry._fields]).where(entries.c.ledger == ledger)


def find(transaction: Transaction, ledger: str, key: str) -> Entry | None:
    row = transaction.execute(_select(ledger).where(entries.c.key == key)).first()
    return None if row is None else Entry(*row)


def page(transaction: Transaction, ledger: str, after: str, limit: int) -> Sequence[Any]:
    query = _select(ledger).where(entries.c.key > after).order_by(entries.c.key).limit(limit)
    return transaction.execute(query).all()


def writes(transaction: Transaction, ledger: str) -> int:
    return transaction.execute(sa.select(ledgers.c.writes).filter_by(id=ledger)).scalar() or 0


def lock(transaction: Transaction, ledger: str) -> int:
    """Returns the number of this write."""
    upsert = transaction.insert(ledgers).on_conflict_do_update(
        index_elements=["id"], set_={"writes": ledgers.c.writes + 1}
    )
    row = {"id": ledger, "writes": 1}
    return int(transaction.execute(upsert.returning(ledgers.c.writes), row).scalar_one())


def is_running(transaction: Transaction, attempt: Entry | RunState) -> bool:
    """Whether that claim still stands, under a lease that no one has ended."""
    query = sa.select(runs.c.id).join(workers, workers.c.id == runs.c.worker)
    which = query.where(runs.c.handle == attempt.handle, runs.c.claims == attempt.claims)
    return transaction.execute(which).first() is not None


def put(transaction: Transaction, ledger: str, entry: Entry) -> None:
    insert = transaction.insert(entries)
    changed = {name: insert.excluded[name] for name in Entry._fields[1:]}
    upsert = insert.on_conflict_do_update(index_elements=["ledger", "key"], set_=changed)
    transaction.execute(upsert, {"ledger": ledger, **entry._asdict()})


def conclude(
    transaction: Transaction, ledger: str, run: RunState, intent: Entry, *, is_sent: bool
) -> None:
    """Even for a lost claim, whose send may have landed after that of its successor."""
    found = find(transaction, ledger, intent.key)
    if found == intent:
        put(transaction, ledger, intent._replace(state="sent" if is_sent else "unsure"))
        assignment = targets.update().filter_by(handle=run.handle, position=run.position)
        transaction.execute(assignment.values(published=targets.c.published + int(is_sent)))
    elif found and found.fingerprint != intent.fingerprint:
        put(transaction, ledger, found._replace(state="unsure"))
        transaction.execute(sources.delete().filter_by(ledger=ledger))


def adopt(transaction: Transaction, ledger: str, identities: Iterable[tuple[str, str]]) -> int:
    """Returns how many were new. What the ledger already says of a key is more recent."""
    lock(transaction, ledger)
    rows = [
        {"ledger": ledger, **Entry(key, fingerprint, "sent", "", 0)._asdict()}
        for key, fingerprint in dict(identities).items()
    ]
    insert = transaction.insert(entries).on_conflict_do_nothing().returning(entries.c.key)
    return len(transaction.execute(insert, rows).all())


def is_fresh(transaction: Transaction, source: Source) -> bool:
    return transaction.execute(sources.select().filter_by(**source._asdict())).first() is not None


def forget_source(transaction: Transaction, source: Source) -> None:
    transaction.execute(sources.delete().filter_by(ledger=source.ledger, input=source.input))


def keep_source(transaction: Transaction, source: Source) -> None:
    upsert = transaction.insert(sources).on_conflict_do_update(
        index_elements=["ledger", "input"], set_={"token": source.token}
    )
    transaction.execute(upsert, source._asdict())
