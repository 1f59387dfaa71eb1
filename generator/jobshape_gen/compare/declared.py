"""Works out the renames and conversions that lead from one revision of a job to another."""

from __future__ import annotations

from collections.abc import Mapping

from jobshape_gen.describe.upgrades.derivation import Derivation
from jobshape_gen.describe.upgrades.history import input_and_result, renames_between
from jobshape_gen.description import DerivedUpgrade, JobDescription

Declared = tuple[DerivedUpgrade, DerivedUpgrade]
"""What is declared about a job's input, and about its result."""


def declared_between(old: JobDescription, new: JobDescription, *, by_keywords: bool) -> Declared:
    """Return what is declared between two revisions, which may be several versions apart.

    The baselines decide that. With `by_keywords`, the schemas' keywords do where the baselines say
    nothing, as of two loose files or after `accept --rewrite`.
    """
    later = [each for each in new.versions if each.version > old.version]
    if later and any(each.upgrade.rules or each.result_upgrade.rules for each in later):
        of_input, of_result = (_through(old, later, is_result) for is_result in (False, True))
        return of_input, of_result
    if new.declares_new_version and not later:
        return new.unaccepted
    is_known = (new.older and later) or old.digests[-1] in new.digests[:-1]
    if is_known or not by_keywords:
        return DerivedUpgrade(), DerivedUpgrade()
    of_input, of_result = (
        renames_between(was, now) if was and now else DerivedUpgrade()
        for was, now in zip(input_and_result(old), input_and_result(new), strict=True)
    )
    return of_input, of_result


def _through(old: JobDescription, later: list[JobDescription], is_result: bool) -> DerivedUpgrade:
    """Chain the renames of some versions, which end with the new one."""
    first = previous = input_and_result(old)[is_result]
    names: Mapping[str, str] = {}  # The name in `old` of each property, by its pointer.
    for version in later:
        schema = input_and_result(version)[is_result]
        if previous is None or schema is None:
            return DerivedUpgrade()
        recorded = version.result_upgrade if is_result else version.upgrade
        step = Derivation(previous, schema, {r.pointer: r.old for r in recorded.renames})
        names = {
            pointer: next((names[each] for each in earlier if each in names), name)
            for pointer, (name, earlier) in step.predecessors.items()
        }
        previous = schema
    assert first
    assert previous
    return Derivation(first, previous, names).upgrade
