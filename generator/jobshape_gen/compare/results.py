"""Compares two revisions of a job's result schema."""

from __future__ import annotations

from dataclasses import replace

from jobshape.codegen import RESULT

from jobshape_gen.compare.changes.differences import Difference
from jobshape_gen.compare.compatibility import Verdict
from jobshape_gen.compare.readers import ANY_RESULT, reader_verdict
from jobshape_gen.compare.schemas import compare_schemas
from jobshape_gen.compare.secrets import without_example_secrets
from jobshape_gen.description import (
    DerivedUpgrade,
    ResultDescription,
    SchemaDescription,
    has_secret,
)

_PATH = ("x-job", "result")
# Differences are worded for inputs. These phrases do not fit a result.
_REWORDED = {
    "may refuse stored inputs": "may refuse stored results",
    "but stored inputs were": "but stored results were",
}


def compare_results(
    old: ResultDescription | None, new: ResultDescription | None, declared: DerivedUpgrade
) -> tuple[Verdict, Verdict, list[Difference]]:
    """Return the verdicts on stored results and on older readers, and the differences."""
    compatible = Verdict("compatible")
    if old is None:
        return compatible, compatible, [_added()] if new else []
    if new is None:
        readers = _unheld(reader_verdict(old.holder.document, ANY_RESULT), old.holder)
        return compatible, readers, [_of_readers(_removed(old), readers)]
    examples = [{RESULT: each} for each in old.document.get("examples", ())]
    verdict, differences = compare_schemas(old.holder, new.holder, examples, declared)
    if not differences:
        return verdict, compatible, []
    readers = reader_verdict(old.holder.document, new.holder.document)
    verdict, readers = (_unheld(each, old.holder, new.holder) for each in (verdict, readers))
    if readers.kind != "compatible" and not any(each.widens for each in differences):
        message, origin = "may allow more values", differences[0].origin
        differences.append(Difference((RESULT,), message, widens=True, origin=origin))
    return verdict, readers, [_of_readers(_of_result(d, verdict), readers) for d in differences]


def _unheld(verdict: Verdict, *holders: SchemaDescription) -> Verdict:
    """Return a verdict whose witness is a result that can be shown, instead of its holder."""
    if verdict.kind != "breaking":
        return verdict
    verdict = without_example_secrets(verdict, *holders)
    return replace(verdict, witness=verdict.witness[RESULT])


def _of_readers(difference: Difference, readers: Verdict) -> Difference:
    if difference.widens and readers.kind != "compatible":
        return replace(difference, affects=(*difference.affects, "readers"))
    return difference


def _added() -> Difference:
    message = "was added; a stored result that it rejects is read as plain data"
    return Difference(_PATH, message, ("behaviour",))


def _removed(old: ResultDescription) -> Difference:
    is_secret = has_secret(old.holder.shape, old.holder.types)
    consequence = "stored writeOnly values would be shown" if is_secret else "results are untyped"
    message = f"was removed, so {consequence}"
    return Difference(_PATH, message, ("names", "behaviour"), needs_version=is_secret, widens=True)


def _of_result(difference: Difference, verdict: Verdict) -> Difference:
    """Restate a difference between two holders as one between their results."""
    message = difference.message
    for phrase, reworded in _REWORDED.items():
        message = message.replace(phrase, reworded)
    is_affected = verdict.kind != "compatible" or difference.needs_version
    rejects = "inputs" in difference.affects and is_affected
    others = tuple(each for each in difference.affects if each != "inputs")
    return replace(
        difference,
        path=(*_PATH, *difference.path[1:]),
        message=message,
        affects=("results", *others) if rejects else others,
        needs_version=rejects or difference.needs_version,
    )
