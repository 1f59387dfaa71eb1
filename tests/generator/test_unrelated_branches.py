"""Branches that edit different jobs merge without a conflict, and the merge is up to date."""

import pytest
from support.projects import closed

TEXT = {"type": "string"}
MONEY = {"$ref": "shared/money.json"}
EDITS = {
    "a field": closed({"id": TEXT, "note": TEXT}),
    "a nested type": closed({"id": TEXT, "address": closed({"city": {"enum": ["a", "b"]}})}),
    "a description": closed({"id": TEXT}, description="Does it."),
    "a new version": closed({"key": TEXT}, "key"),
    "a result": closed({"id": TEXT}, **{"x-job": {"result": closed({"n": TEXT})}}),
    "targets": closed(
        {"to": {"type": "array", "items": TEXT}}, "to", **{"x-job": {"targets": "to"}}
    ),
    "a shared definition": closed({"id": TEXT, "price": MONEY}),
}


def commit(project, tag, **schemas):
    for name, schema in schemas.items():
        project.write(f"schema/{name}.json", schema)
    assert project.run("accept", "--bump").exit_code == 0
    project.generate()
    project.commit(tag)


@pytest.mark.parametrize("edit", EDITS)
def test_the_same_edit_to_neighbouring_jobs_merges_cleanly(project, edit):
    project.write("schema/shared/money.json", closed({"amount": TEXT}))
    plain = closed({"id": TEXT})
    commit(project, "base", alpha=plain, beta=plain, pay=closed({"price": MONEY}))
    for name in ("alpha", "beta"):
        project.git("checkout", "base")
        commit(project, name, **{name: EDITS[edit]})
    project.git("merge", "alpha")
    result = project.run("check", "--against", "alpha")
    assert result.exit_code == 0, result.output
