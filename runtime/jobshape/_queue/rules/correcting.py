"""Makes the input of a corrected retry from a run's stored input, without a database."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from jobshape._job import Job
from jobshape._queue.rules import upgrading
from jobshape._queue.rules.upgrading import Steps, UpgradeError, targets_of
from jobshape._records import REMOVE, Target
from jobshape._secrets.keeping import StoredSecrets
from jobshape.model import Model
from jobshape.model._properties import declared_properties, holds_secret
from jobshape.model._redaction import redact
from jobshape.model._wire import to_wire


def path_of(job: Job[Any, Any], field: str) -> list[str]:
    """Split a field such as `options.tags.0` at each dot that has no backslash before it."""
    if not isinstance(field, str):
        raise TypeError(f"a changed field should be named by a string, not {field!r}")
    first, *rest = (step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", field))
    members = declared_properties(job.model)
    if first not in members.by_wire and first in members.by_attribute:
        first = members.by_attribute[first].wire
    return [first, *rest]


def apply(job: Job[Any, Any], changes: Mapping[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of an input's wire form with the changes made, in their order.

    Raises:
        ValueError: A path leads nowhere. The message quotes no part of the input.
    """
    data = copy.deepcopy(data)
    for field, value in changes.items():
        *parents, last = path_of(job, field)
        holder: Any = data
        for step in parents:
            key = _key_in(holder, step, field)
            if not _has(holder, key) or holder[key] is None:
                _set(holder, key, {})
            holder = holder[key]
        key = _key_in(holder, last, field)
        if value is not REMOVE:
            # Validation later converts what depends on its field's type, such as a Decimal, and
            # says what is wrong with any other value that does not convert.
            wire, errors = to_wire(value, Any)
            _set(holder, key, value if errors else copy.deepcopy(wire))
        elif _has(holder, key):
            del holder[key]
        else:
            raise ValueError(f"the input has no {field!r} to remove")
    return data


def _key_in(holder: Any, step: str, field: str) -> str | int:
    if isinstance(holder, dict):
        return step
    if not isinstance(holder, list):
        raise ValueError(f"{field!r} leads into a value that is not an object or a list")  # noqa: TRY004
    if not re.fullmatch("[0-9]{1,9}", step) or int(step) > len(holder):
        raise ValueError(f"in {field!r}, {step!r} should be a list's index, from 0 to its length")
    return int(step)


def _has(holder: Any, key: str | int) -> bool:
    return key < len(holder) if isinstance(key, int) else key in holder


def _set(holder: Any, key: str | int, value: Any) -> None:
    if key == len(holder):
        holder.append(value)
    else:
        holder[key] = value


def corrected(
    job: Job[Any, Any], base: Model, given: Mapping[str, Any] | None, changes: Mapping[str, Any]
) -> Model:
    """Return the whole input that was given, or else `base` with the changes made, validated.

    In either, redacted text keeps the secret that `base` has there.
    """
    secrets = StoredSecrets(base)
    data = apply(job, changes, secrets.marked(to_wire(base)[0])) if given is None else dict(given)
    model: Model = job.model.model_validate(secrets.filled(data))
    secrets.require_hidden(model)
    return model


def changed_while_upgrading(
    job: Job[Any, Any],
    steps: Steps,
    source: Job[Any, Any],
    stored: Model,
    changes: Mapping[str, Any],
    stranded_for: str,
) -> Model:
    """Return a stranded input in the present version, with the changes made before validation.

    Raises:
        ValueError: The changes are not enough. For a job with secrets, the message gives only
            `stranded_for`. A redacted error that quoted a change would confirm a guessed secret.
    """
    secrets = StoredSecrets(stored)

    def correct(data: dict[str, Any]) -> Any:
        return secrets.filled(apply(job, changes, secrets.marked(data)))

    try:
        model = upgrading.upgrade(job, steps, source, stored, correct)
    except UpgradeError as error:
        has_secrets = redact(stored) is not stored or any(
            holds_secret(cast(Any, each.model)) for each in job.versions
        )
        why = f"{stranded_for}; these changes do not make it valid" if has_secrets else error
        raise ValueError(f"{why}; change more fields, or give the whole input") from None
    secrets.require_hidden(model)
    return model


def targets_to_run(
    listed: Sequence[Target], job: Job[Any, Any], base: Model | None, undelivered: Sequence[Target]
) -> list[Target]:
    """Return the targets of a corrected input, except those that only fill its list.

    Where a schema refuses a shorter list, `base` also lists targets that must not run again.
    """
    filling = set() if base is None else set(targets_of(job, base)) - set(undelivered)
    if wanted := [each for each in listed if each not in filling]:
        return wanted
    raise ValueError("the corrected input has no target left to run")
