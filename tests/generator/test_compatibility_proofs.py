"""`jobshape diff` and the runtime agree on whether a schema accepts an earlier one's inputs."""

from jobshape._queue.rules.revisions import Revision, compare_revisions, covers
from jobshape.model._schema import without_prose
from jobshape_gen.compare.compatibility import is_compatible
from jobshape_gen.compare.jobs import compare
from support.projects import DRAFT_4, closed
from support.revisions import described


def revision_of(job):
    schema = without_prose(job.input.document)
    return Revision(job.name, job.version, job.digests, schema, job.targets, job.table)


def test_a_change_that_the_runtime_accepts_is_compatible():
    # The search cannot prove that this array has at most two items.
    bits = {
        "type": "array",
        "prefixItems": [{"const": 0}],
        "items": {"enum": [0, 1]},
        "uniqueItems": True,
    }
    old, new = (described(closed({"v": each})) for each in (bits, bits | {"maxItems": 2}))
    assert compare_revisions(revision_of(new), revision_of(old)) == "newer"
    assert compare(old, new).verdict.kind == "compatible"


def test_a_compatible_change_is_newer_under_the_full_search():
    fields = {"count": {"type": "integer"}}
    old, new = (
        revision_of(described(closed(each) | {"$schema": DRAFT_4}))
        for each in (fields, fields | {"note": {"type": "string"}})
    )
    assert not covers(new.schema, old.schema)
    assert compare_revisions(new, old, is_compatible) == "newer"


def test_a_change_of_draft_that_breaks_an_input_is_accepted_by_neither():
    schema = closed({"v": {"not": {"type": "integer"}}})
    old, new = described(schema | {"$schema": DRAFT_4}), described(schema)
    verdict = compare(old, new).verdict
    assert (verdict.kind, repr(verdict.witness)) == ("breaking", "{'v': 0.0}")
    assert compare_revisions(revision_of(new), revision_of(old)) == "incompatible"
    assert compare_revisions(revision_of(new), revision_of(old), is_compatible) == "incompatible"
