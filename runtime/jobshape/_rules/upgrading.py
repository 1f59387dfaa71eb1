"""Turns an input of an older version into one of the current version, or says why it cannot."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from jobshape._job import Job
from jobshape._records import Target
from jobshape._secrets.scrubber import Scrubber
from jobshape._text import summary_of
from jobshape.model import Model
from jobshape.model._properties import attributes_of, declared_properties
from jobshape.model._wire import to_wire

Step = Callable[[dict[str, Any]], dict[str, Any]]


class UpgradeError(Exception):
    """An input cannot be upgraded. The message becomes the run's reason, and holds no secret."""


def targets_of(job: Job[Any, Any], model: Model) -> list[Target]:
    """Return an input's targets in wire form and in order, including any repeats."""
    if job.targets is None:
        return [None]
    member = declared_properties(type(model)).by_wire[job.targets]
    items = to_wire(getattr(model, member.attribute), member.annotation)[0]
    return [each if isinstance(each, str) else int(each) for each in items]


def upgrade(
    job: Job[Any, Any],
    steps: Mapping[int, Step],
    source: Job[Any, Any],
    stored: Model,
    correct: Step | None = None,
) -> Model:
    """Return a stored input in the job's current version, or raise UpgradeError.

    The input is validated in each kept version, so that a step gets only what it was written for.
    `correct` may change anything, even the targets, before the current version validates it.
    """
    model, version, seen = stored, source.version, [stored]
    for later in (each for each in job.versions if each.version > source.version):
        scrub = Scrubber(*seen)  # A value may be a secret in only one of the versions.
        leaving = sorted(number for number in steps if version <= number < later.version)
        data = copy.deepcopy(to_wire(model)[0])
        for number in leaving:
            data = _take(steps[number], number, data, scrub)
        if correct and later.version == job.version:
            data = correct(data)
        how = f"after the step from version {leaving[-1]}" if leaving else ""
        how = how or f"there is no step from version {version}, and"
        try:
            moved: Model = later.model.model_validate(data).with_defaults()
        except ValidationError as error:
            why = f"{how} the input is not valid in version {later.version}"
            raise UpgradeError(scrub(f"{why}: {summarize_errors(error)}")) from None
        # A version between the two may have been retired without a step of its own.
        missing = next((n for n in range(version, later.version) if n not in steps), None)
        if missing and (lost := next(_undeclared(model, moved, ""), None)):
            raise UpgradeError(
                f"there is no step from version {missing}, "
                f"and version {later.version} does not declare {Scrubber(*seen, moved)(lost)}"
            )
        model, version = moved, later.version
        seen.append(moved)
    if not correct and set(targets_of(job, model)) != set(targets_of(source, stored)):
        raise UpgradeError(f"its targets would not be the same in version {job.version}")
    return model


def summarize_errors(error: ValidationError) -> str:
    """Return the first three errors of a ValidationError as one line."""
    said = [f"{'.'.join(map(str, e['loc'])) or '(root)'}: {e['msg']}" for e in error.errors()]
    return "; ".join(said[:3]) + (f"; and {len(said) - 3} more" if said[3:] else "")


def _take(step: Step, version: int, data: dict[str, Any], scrub: Scrubber) -> dict[str, Any]:
    """Run one upgrade step, and turn its exception or wrong result into an UpgradeError."""
    try:
        result: object = step(data)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001 - A failing step must strand only this run.
        summary = summary_of(error)
        raise UpgradeError(scrub(f"the step from version {version} raised {summary}")) from None
    if not isinstance(result, dict):
        returned = "nothing" if result is None else f"a {type(result).__name__}"
        raise UpgradeError(f"the step from version {version} returned {returned}, not a dict")
    return result


def _undeclared(old: Any, new: Any, path: str) -> Iterator[str]:
    """Yield the path of each value that the old version declared and the new one does not."""
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        for pair in zip(old, new, strict=False):
            yield from _undeclared(*pair, f"{path}[]")
    elif isinstance(old, Model | dict):
        (declared, before), (still, after) = _properties(old), _properties(new)
        for name, value in before.items():
            below = f"{path}.{name}" if path else name
            if name in declared and name not in still and name in after:
                yield below
            else:
                yield from _undeclared(value, after.get(name), below)


def _properties(value: Any) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Return the properties that a value's class declares, and the value's contents by name."""
    if not isinstance(value, Model):
        return {}, value if isinstance(value, dict) else {}
    members = declared_properties(type(value))
    held = {members.by_attribute[name].wire: each for name, each in attributes_of(value).items()}
    return members.by_wire, held | (value.model_extra or {})
