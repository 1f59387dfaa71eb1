"""What the release stored stays known, although some schemas are now read differently."""

from contextlib import closing

import pytest
from jobshape import App
from support.projects import DRAFT_4, closed

TEXT = {"type": "string"}
LOOP = {
    "Base": {"type": "object", "oneOf": [{"$ref": "#/definitions/Sms"}]},
    "Sms": {"allOf": [{"$ref": "#/definitions/Base"}, {"properties": {"phone": TEXT}}]},
}
SAME_INPUTS = closed(
    {
        "key": {**TEXT, "format": "password"},
        "token": {**TEXT, "airbyte_secret": True},
        "count": {"type": "integer"},
        "message": {"$ref": "#/definitions/Base"},
        **{name: closed({name: TEXT}, title="Options") for name in "abc"},
    },
    definitions=LOOP,
    **{"$schema": DRAFT_4},
)
NULLABLE = {**TEXT, "nullable": True}
API = closed(
    {"key": {**NULLABLE, "format": "password"}, "token": {**NULLABLE, "secret": True}}, "key"
)
MORE_INPUTS = {"$ref": "shared/api.json#/components/schemas/Job"}
SECRETS = {"key": "hunter2-key", "token": "hunter2-token"}
ENQUEUE = f"""
from generated.jobs import job
from jobshape import App
print(App().enqueue(job, {SECRETS})[0].handle)
"""


@pytest.mark.parametrize("is_accepted", [True, False], ids=["baseline", "no baseline"])
@pytest.mark.parametrize("schema", [SAME_INPUTS, MORE_INPUTS], ids=["same", "nullable"])
def test_a_run_that_the_release_queued_is_claimed_and_its_secrets_are_hidden(
    project, release, url, monkeypatch, schema, is_accepted
):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    document = {"openapi": "3.0.3", "components": {"schemas": {"Job": API}}}
    project.write("schema/shared/api.json", document)
    project.write("schema/job.json", schema)
    for command in ("accept", "generate") if is_accepted else ("generate",):
        release.run(project.root, "-m", "jobshape_gen", command)
    handle = release.run(project.root, "-c", ENQUEUE).strip()

    project.generate()
    if is_accepted:
        assert "safely; run `jobshape accept`" in project.run("check").output
        assert [project.run(each).exit_code for each in ("accept", "check")] == [0, 0]
        if schema is SAME_INPUTS:
            assert "class JobInputOptions2(" in project.read("generated/job/models.py")
    migrated = project.run("migrate")
    assert migrated.exit_code == 0, migrated.output
    shown = project.run("show", handle).output
    assert "<redacted>" in shown and "hunter2" not in shown

    seen = []
    with closing(App(url)) as app:
        app.handler(project.module("jobs").job)(lambda given, ctx: seen.append(given.model_dump()))
        app.work(until_idle=True)
        assert repr(app.get(handle).input) == "JobInput(key=<redacted>, token=<redacted>)"
        assert "hunter2" not in repr(app.list())
    assert seen == [SECRETS]


def test_a_password_is_hidden_in_an_older_version_that_the_release_accepted(project, release):
    project.write("schema/job.json", closed({"key": {**TEXT, "format": "password"}}))
    release.run(project.root, "-m", "jobshape_gen", "accept")
    project.release(closed({"other": TEXT}), version=2)
    assert "hunter2" not in repr(project.module("job.v1.models").JobInput(key="hunter2"))
