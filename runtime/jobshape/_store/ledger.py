"""What each job, scope and target has published: an intent before a send, and its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._ledger.entries import Publication, Source, is_sent
from jobshape._rules.lifecycle import RunState
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import entries, ledgers, runs, sources, targets, workers


def _select(ledger: str) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*entries.c[Publication._fields]).where(entries.c.ledger == ledger)


def find(transaction: Transaction, ledger: str, key: str) -> Publication | None:
    row = transaction.execute(_select(ledger).where(entries.c.key == key)).first()
    return None if row is None else Publication(*row)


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


def is_running(transaction: Transaction, attempt: Publication) -> bool:
    """Whether that claim still stands, under a lease that no one has ended."""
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
    if (
        found
        and found.state == "sending"
        and found.handle != run.handle
        and is_running(transaction, found)
    ):
        return number, found, False
    put(transaction, ledger, intent)
    if has_source:
        watch_source(transaction, ledger, input)
    note_send(transaction, ledger, input=input)
    return number, found, True


def end_send(
    transaction: Transaction, ledger: str, run: RunState, intent: Publication, *, is_sent: bool
) -> int:
    """Even for a lost claim, whose send may have landed after that of its successor."""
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
    """Returns how many were new. What the ledger already says of a key is more recent."""
    lock(transaction, ledger)
    rows = [
        {"ledger": ledger, **Publication(key, fingerprint, "sent", "", 0)._asdict()}
        for key, fingerprint in dict(identities).items()
    ]
    insert = transaction.insert(entries).on_conflict_do_nothing().returning(entries.c.key)
    return len(transaction.execute(insert, rows).all())


def find_source(transaction: Transaction, ledger: str, input: str) -> Source:
    row = transaction.execute(sources.select().filter_by(ledger=ledger, input=input)).first()
    return Source(ledger, input, "") if row is None else Source(*row)


def watch_source(transaction: Transaction, ledger: str, input: str) -> None:
    """From now on its sends are counted."""
    insert = transaction.insert(sources).on_conflict_do_nothing()
    transaction.execute(insert, Source(ledger, input, "")._asdict())


def note_send(transaction: Transaction, ledger: str, **input: str) -> None:
    """What is published may no longer be what any token stood for."""
    stale = sources.update().filter_by(ledger=ledger, **input)
    transaction.execute(stale.values(token="", sends=sources.c.sends + 1))


def keep_source(transaction: Transaction, source: Source) -> None:
    """Unless another run of that input has sent something meanwhile."""
    watch_source(transaction, source.ledger, source.input)
    own = sources.update().filter_by(ledger=source.ledger, input=source.input, sends=source.sends)
    transaction.execute(own.values(token=source.token))
