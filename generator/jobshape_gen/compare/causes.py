"""Finds a witness for one cause, where a job's own file and shared definitions have all changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jobshape.codegen import RESULT

from jobshape_gen.compare.changes.differences import Affected
from jobshape_gen.compare.compatibility import SchemaPair, Verdict
from jobshape_gen.compare.jobs import Comparison
from jobshape_gen.compare.readers import reader_verdict
from jobshape_gen.compare.secrets import without_example_secrets
from jobshape_gen.description import JobDescription, SchemaDescription


def verdict_on_cause(
    old: JobDescription,
    new: JobDescription,
    comparison: Comparison,
    definition: str | None,
    affected: Affected,
) -> Verdict:
    """Return the verdict on stored inputs, stored results or readers, of one cause's changes.

    The cause is the shared `definition`, or the job's own file if that is None.
    """
    whole = {
        "inputs": comparison.verdict,
        "results": comparison.result_verdict,
        "readers": comparison.reader_verdict,
    }[affected]
    causes = {each.definition for each in comparison.changes if affected in each.affects}
    if definition not in causes:
        return Verdict("compatible")
    if len(causes) == 1 or whole.kind == "compatible":
        return whole

    before, after = old.input, new.input
    if affected != "inputs":
        assert old.result
        assert new.result
        before, after = old.result.holder, new.result.holder
    alone = _with_one_cause(before, after, definition)
    schemas = SchemaPair(before.document, after.document)
    if affected == "readers":
        verdict, valid, rejecting = reader_verdict(before.document, alone), schemas.new, schemas.old
    else:
        verdict = SchemaPair(before.document, alone).verdict()
        valid, rejecting = schemas.old, schemas.new
    if verdict.kind == "unknown":
        return verdict
    # Some changes break a value only together, or undo each other.
    if not valid.accepts(verdict.witness) or rejecting.accepts(verdict.witness):
        return whole
    verdict = without_example_secrets(verdict, before, after)
    return verdict if affected == "inputs" else replace(verdict, witness=verdict.witness[RESULT])


def _with_one_cause(
    old: SchemaDescription, new: SchemaDescription, definition: str | None
) -> Mapping[str, Any]:
    """Return the schema as it would be if only one cause had changed."""
    before, after = old.document.get("$defs", {}), new.document.get("$defs", {})
    if definition is None:
        shared = {key: before[key] for key in new.uses if key in before}
        return {**new.document, "$defs": before | after | shared}
    edited = {key: after[key] for key, use in new.uses.items() if use.name == definition}
    return {**old.document, "$defs": after | before | edited}
