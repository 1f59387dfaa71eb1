"""Stores what each job, scope and target has published: an intent, and then the send's result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._features.ledger.entries import Publication, Source, is_sent
from jobshape._features.ledger.tables import entries, ledgers, sources
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.store.db.tables import runs, targets, workers
from jobshape._queue.store.db.transaction import Transaction


def _select(ledger: str) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*entries.c[Publication._fields]).where(entries.c.ledger == ledger)


def find(transaction: Transaction, ledger: str, key: str) -> Publication | None:
    row = transaction.execute(_select(ledger).where(entries.c.key == key)).first()
    return None if row is None else Publication(*row)


def page(transaction: Transaction, ledger: str, after: str, limit: int) -> Sequence[Any]:
    """Return up to `limit` of a ledger's entries whose keys come after `after`, in key order."""
    query = _select(ledger).where(entries.c.key > after).order_by(entries.c.key).limit(limit)
    return transaction.execute(query).all()


def writes(transaction: Transaction, ledger: str) -> int:
    """Return how many times a ledger has been written to."""
    return transaction.execute(sa.select(ledgers.c.writes).filter_by(id=ledger)).scalar() or 0


def lock(transaction: Transaction, ledger: str) -> int:
    """Lock a ledger until the transaction ends, and return the number of this write."""
    upsert = transaction.insert(ledgers).on_conflict_do_update(
        index_elements=["id"], set_={"writes": ledgers.c.writes + 1}
    )
    row = {"id": ledger, "writes": 1}
    return int(transaction.execute(upsert.returning(ledgers.c.writes), row).scalar_one())


def is_running(transaction: Transaction, attempt: Publication) -> bool:
    """Return whether the attempt that wrote an entry still holds its claim and its lease."""
    query = sa.select(runs.c.id).join(workers, workers.c.id == runs.c.worker)
    which = query.where(runs.c.handle == attempt.handle, runs.c.claims == attempt.claims)
    return transaction.execute(which).first() is not None


def put(transaction: Transaction, ledger: str, entry: Publication) -> None:
    insert = transaction.insert(entries)
    changed = {name: insert.excluded[name] for name in Publication._fields[1:]}
    upsert = insert.on_conflict_do_update(index_elements=["ledger", "key"], set_=changed)
    transaction.execute(upsert, {"ledger": ledger, **entry._asdict()})


def begin_send(
    transaction: Transaction,
    ledger: str,
    run: RunState,
    intent: Publication,
    input: str,
    *,
    has_source: bool,
) -> tuple[int, Publication | None, bool] | None:
    """Try to take a key for sending, or return None if the attempt has lost its claim.

    Returns:
        The number of this write, the entry that was there, and whether the key is now taken.
    """
    number = lock(transaction, ledger)
    if not is_running(transaction, intent):
        return None
    found = find(transaction, ledger, intent.key)
    if is_sent(found, intent, force_full=run.force_full):
        return number, found, False
    is_taken = found and found.state == "sending" and found.handle != run.handle
    if found and is_taken and is_running(transaction, found):
        return number, found, False
    put(transaction, ledger, intent)
    if has_source:
        watch_source(transaction, ledger, input)
    note_send(transaction, ledger, input=input)
    return number, found, True


def end_send(
    transaction: Transaction, ledger: str, run: RunState, intent: Publication, *, is_sent: bool
) -> int:
    """Record the result of a send, and return the number of this write.

    A lost claim is recorded too, since its send may have arrived after that of its successor.
    """
    number, found = lock(transaction, ledger), find(transaction, ledger, intent.key)
    if found == intent:
        put(transaction, ledger, intent._replace(state="sent" if is_sent else "unsure"))
        assignment = targets.update().filter_by(handle=run.handle, position=run.position)
        transaction.execute(assignment.values(published=targets.c.published + int(is_sent)))
    elif found and found.fingerprint != intent.fingerprint:
        put(transaction, ledger, found._replace(state="unsure"))
        note_send(transaction, ledger)
    return number


def adopt(transaction: Transaction, ledger: str, identities: Iterable[tuple[str, str]]) -> int:
    """Enter keys and fingerprints as sent, keeping existing entries. Return how many were new."""
    lock(transaction, ledger)
    rows = [
        {"ledger": ledger, **Publication(key, fingerprint, "sent", "", 0)._asdict()}
        for key, fingerprint in dict(identities).items()
    ]
    insert = transaction.insert(entries).on_conflict_do_nothing().returning(entries.c.key)
    return len(transaction.execute(insert, rows).all())


def find_source(transaction: Transaction, ledger: str, input: str) -> Source:
    """Return the stored token and send count of an input. Both are empty for a new input."""
    row = transaction.execute(sources.select().filter_by(ledger=ledger, input=input)).first()
    return Source(ledger, input, "") if row is None else Source(*row)


def watch_source(transaction: Transaction, ledger: str, input: str) -> None:
    """Start counting an input's sends, if they are not counted yet."""
    insert = transaction.insert(sources).on_conflict_do_nothing()
    transaction.execute(insert, Source(ledger, input, "")._asdict())


def note_send(transaction: Transaction, ledger: str, **input: str) -> None:
    """Count a send and clear the token, for one input or for all inputs of the ledger."""
    stale = sources.update().filter_by(ledger=ledger, **input)
    transaction.execute(stale.values(token="", sends=sources.c.sends + 1))


def keep_source(transaction: Transaction, source: Source) -> None:
    """Save a source's token, unless another run of that input has sent something meanwhile."""
    watch_source(transaction, source.ledger, source.input)
    own = sources.update().filter_by(ledger=source.ledger, input=source.input, sends=source.sends)
    transaction.execute(own.values(token=source.token))
