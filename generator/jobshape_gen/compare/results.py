"""Compares two revisions of a job's result schema."""

from __future__ import annotations

from dataclasses import replace

from jobshape.codegen import RESULT

from jobshape_gen.compare.changes.differences import Difference
from jobshape_gen.compare.compatibility import Verdict
from jobshape_gen.compare.schemas import compare_schemas
from jobshape_gen.compare.secrets import without_example_secrets
from jobshape_gen.description import ResultDescription, has_secret

_PATH = ("x-job", "result")
# Differences are worded for inputs. These phrases do not fit a result, which is never upgraded.
_REWORDED = {
    "may refuse stored inputs": "may refuse stored results",
    "but stored inputs were": "but stored results were",
    ", move its value in an upgrade step": ", stored results keep the old name",
}


def compare_results(
    old: ResultDescription | None, new: ResultDescription | None
) -> tuple[Verdict, list[Difference]]:
    """Return the verdict on stored results, and the differences in rules and generated names."""
    if old is None or new is None:
        return Verdict("compatible"), [_removed(old)] if old else [_added()] if new else []
    examples = [{RESULT: each} for each in old.document.get("examples", ())]
    verdict, differences = compare_schemas(old.holder, new.holder, examples)
    if verdict.kind == "breaking":
        shown = without_example_secrets(verdict, old.holder, new.holder).witness
        verdict = replace(verdict, witness=shown[RESULT])
    return verdict, [_of_result(each, verdict) for each in differences]


def _added() -> Difference:
    message = "was added; a stored result that it rejects is read as plain data"
    return Difference(_PATH, message, ("behaviour",))


def _removed(old: ResultDescription) -> Difference:
    is_secret = has_secret(old.holder.shape, old.holder.types)
    consequence = "stored writeOnly values would be shown" if is_secret else "results are untyped"
    message = f"was removed, so {consequence}"
    return Difference(_PATH, message, ("names", "behaviour"), needs_version=is_secret)


def _of_result(difference: Difference, verdict: Verdict) -> Difference:
    """Restate a difference between two holders as one between their results."""
    message = difference.message
    for phrase, reworded in _REWORDED.items():
        message = message.replace(phrase, reworded)
    rejects = "inputs" in difference.affects and verdict.kind != "compatible"
    others = tuple(each for each in difference.affects if each != "inputs")
    return Difference(
        (*_PATH, *difference.path[1:]),
        message,
        ("results", *others) if rejects else others,
        needs_version=rejects or difference.needs_version,
    )
