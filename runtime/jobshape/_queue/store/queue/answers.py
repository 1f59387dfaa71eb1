"""Keeps the first answer that was given under a key, until all of its runs are pruned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from jobshape._errors import IdempotencyConflict
from jobshape._queue.store.db.tables import answers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._records import Enqueued

_Result = list[Enqueued[Any]]


def load(
    transaction: Transaction, key: str, digests: Collection[str] = ()
) -> defaultdict[int, _Result]:
    """Return a key's results by the number of their input, which is empty if the key is new.

    Raises:
        IdempotencyConflict: `digests` are given, and the key was saved with none of them.
    """
    query = answers.select().where(answers.c.key == key).order_by(answers.c.number)
    rows, results = transaction.execute(query).all(), defaultdict[int, _Result](list)
    if rows and digests and set(rows[0].digests.split()).isdisjoint(digests):
        raise IdempotencyConflict("this idempotency key was already used with a different input")
    for row in rows:
        results[row.item].append(Enqueued(row.target, row.handle, row.disposition))
    return results


def save(
    transaction: Transaction, key: str, digests: Collection[str], results: Sequence[_Result]
) -> None:
    """Store the result of each input under a key, which must be new and locked."""
    common = {"key": key, "digests": " ".join(digests)}
    rows = [
        {**common, "item": item, **vars(each)}
        for item, result in enumerate(results)
        for each in result
    ]
    transaction.each(answers.insert(), [row | {"number": n} for n, row in enumerate(rows)])
