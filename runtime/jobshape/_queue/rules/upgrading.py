"""Turns an input of an older version into one of the current version, or says why it cannot."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from pydantic import ValidationError

from jobshape._job import Job
from jobshape._queue.rules.derived import NameTaken, Rewriter
from jobshape._records import Target
from jobshape._secrets.scrubber import Scrubber
from jobshape._text import summary_of
from jobshape.model import Model
from jobshape.model._errors import Path
from jobshape.model._properties import declared_properties
from jobshape.model._reader import as_stored
from jobshape.model._result import RESULT
from jobshape.model._wire import properties_of, to_wire

Step = Callable[[dict[str, Any]], dict[str, Any]]
Conversion = Callable[[Any], Any]
Steps = Mapping[tuple[str, int], Callable[[Any], Any]]
"""An App's steps and conversions, by a job or shared definition and the version that they leave."""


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
    steps: Steps,
    source: Job[Any, Any],
    stored: Model,
    correct: Step | None = None,
) -> Model:
    """Return a stored input in the job's current version, or raise UpgradeError.

    The input is validated in each kept version, so that a step gets only what it was written for.
    A version's renames and conversions come before its step, which therefore sees the new names.
    `correct` may change anything, even the targets, before the current version validates it.
    """
    model, version, seen = stored, source.version, [stored]
    own = {number: step for (name, number), step in steps.items() if name == job.name}
    for later in (each for each in job.versions if each.version > source.version):
        scrub = Scrubber(*seen)  # A value may be a secret in only one of the versions.
        leaving = sorted(number for number in own if version <= number < later.version)
        rewriter = Rewriter(later.input_upgrade, type(model), partial(_convert, steps, scrub))
        data = _rewritten(rewriter, to_wire(model)[0])
        for number in leaving:
            data = _take(own[number], number, data, scrub)
        if correct and later.version == job.version:
            data = correct(data)
        how = f"after the step from version {leaving[-1]}" if leaving else ""
        how = how or ("after its conversions" if rewriter.converted else "")
        how = how or f"there is no step from version {version}, and"
        try:
            with as_stored(model):
                moved: Model = later.model.model_validate(data).with_defaults()
        except ValidationError as error:
            why = f"{how} the input is not valid in version {later.version}"
            raise UpgradeError(scrub(f"{why}: {summarize_errors(error)}")) from None
        # A version between the two may have been retired without a step of its own.
        missing = next((n for n in range(version, later.version) if n not in own), None)
        if missing and (lost := next(_undeclared(model, moved, (), rewriter), None)):
            raise UpgradeError(
                f"there is no step from version {missing}, "
                f"and version {later.version} does not declare {Scrubber(*seen, moved)(lost)}"
            )
        model, version = moved, later.version
        seen.append(moved)
    if not correct and set(targets_of(job, model)) != set(targets_of(source, stored)):
        raise UpgradeError(f"its targets would not be the same in version {job.version}")
    return model


def upgrade_result(
    job: Job[Any, Any], steps: Steps, version: int, stored: Any, scrub: Scrubber
) -> dict[str, Any] | None:
    """Return a stored result as the job's current version has it, under the key `RESULT`.

    Results have no steps of their own, so this is None if nothing is derived for them, or if the
    result does not fit the schemas before and after.

    Raises:
        UpgradeError: A conversion is missing or has failed.
    """
    data = None
    for before, later in pairwise(job.versions):
        if before.version >= version and later.result_upgrade:
            assert before.result and later.result
            data = data or {RESULT: stored}
            if (held := before.result.hold_stored(data[RESULT])) is None:
                return None
            scrub.add(held)
            convert = partial(_convert, steps, scrub)
            data = _rewritten(Rewriter(later.result_upgrade, before.result.holder, convert), data)
            data, errors = to_wire(data)
            if errors or later.result.hold_stored(data[RESULT]) is None:
                return None
    return data


def summarize_errors(error: ValidationError) -> str:
    """Return the first three errors of a ValidationError as one line."""
    said = [f"{'.'.join(map(str, e['loc'])) or '(root)'}: {e['msg']}" for e in error.errors()]
    return "; ".join(said[:3]) + (f"; and {len(said) - 3} more" if said[3:] else "")


def _rewritten(rewriter: Rewriter, data: dict[str, Any]) -> Any:
    try:
        return rewriter(copy.deepcopy(data))
    except NameTaken as error:
        raise UpgradeError(f"a rename would overwrite its undeclared property {error}") from None


def _convert(steps: Steps, scrub: Scrubber, key: tuple[str, int], value: Any) -> Any:
    what = f"conversion of {key[0]} from version {key[1]}"
    if key not in steps:
        raise UpgradeError(f"there is no {what}")
    result = _call(steps[key], f"the {what}", value, scrub)
    if result is None and value is not None:  # Where null is valid, this would lose the value.
        raise UpgradeError(f"the {what} returned nothing")
    return result


def _take(step: Step, version: int, data: dict[str, Any], scrub: Scrubber) -> dict[str, Any]:
    """Run one upgrade step, and turn its exception or wrong result into an UpgradeError."""
    result = _call(step, f"the step from version {version}", data, scrub)
    if not isinstance(result, dict):
        returned = "nothing" if result is None else f"a {type(result).__name__}"
        raise UpgradeError(f"the step from version {version} returned {returned}, not a dict")
    return result


def _call(function: Conversion, name: str, value: Any, scrub: Scrubber) -> object:
    try:
        return function(value)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001 - A failing step must strand only this run.
        raise UpgradeError(scrub(f"{name} raised {summary_of(error)}")) from None


def _undeclared(old: Any, new: Any, path: Path, rewriter: Rewriter) -> Iterator[str]:
    """Yield the path of each value that the old version declared and the new one does not."""
    if path in rewriter.converted:
        return
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        for index, (was, now) in enumerate(zip(old, new, strict=False)):
            yield from _undeclared(was, now, (*path, index), rewriter)
    elif isinstance(old, Model | dict):
        (declared, before), (still, after) = _properties(old), _properties(new)
        for key, value in before.items():
            below, name = (*path, key), rewriter.renamed.get(path, {}).get(key, key)
            is_lost = key in declared and name not in still and name in after
            # An array's items share one type, so a map may have been read as another item's class.
            if is_lost and rewriter.declares(path, key):
                yield "".join("[]" if isinstance(e, int) else f".{e}" for e in below)[1:]
            else:
                yield from _undeclared(value, after.get(name), below, rewriter)


def _properties(value: Any) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Return the properties that a value's class declares, and the value's contents by name."""
    if not isinstance(value, Model):
        return {}, value if isinstance(value, dict) else {}
    return declared_properties(type(value)).by_wire, properties_of(value)
