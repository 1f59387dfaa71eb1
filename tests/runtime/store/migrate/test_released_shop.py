"""A project that 0.2.0 accepted needs no change to its jobs' tables, though its types change."""

import json
from contextlib import closing

from jobshape import App
from jobshape._queue.store.migrate import formats
from support.databases import run_script
from support.projects import closed

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
MONEY = {"$ref": "shared/money/v1.json"}
PARENT = {"properties": {"retries": NUMBER | {"default": 5}}}
FILES = {
    "shared/money/v1": closed({"amount": TEXT, "currency": {"$ref": "../currency.json"}}),
    "shared/currency": {"enum": ["USD", "EUR"]},
    "shared/either": {"anyOf": [{"type": "object"}, {"type": "array"}, {"type": "null"}]},
    "shared/parent": PARENT,
    "refund": closed({"total": MONEY}, **{"x-job": {"result": MONEY}}),
    "charge": {
        "allOf": [{"$ref": "shared/parent.json"}, {"properties": {"retries": {"default": 0}}}],
        "properties": {
            "total": MONEY,
            "currency": {"$ref": "shared/currency.json"},
            "either": {"$ref": "shared/either.json"},
            "limit": {"anyOf": [NUMBER | {"default": 20}, {"type": "null"}]},
            "point": {"type": "array", "items": NUMBER, "minItems": 2, "maxItems": 2},
        },
    },
}
ENQUEUE = """
from generated.jobs import charge, refund
from jobshape import App
App().enqueue(charge, {"total": {"amount": "1"}, "point": [1, 2]})
App().enqueue(refund, {})
"""


def digests(project):
    files = project.files("schema/baseline")
    return {name: json.loads(text)["x-baseline"]["digests"] for name, text in files.items()}


def test_no_version_migration_or_digest_changes(project, release_of, url, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    release = release_of("0.2.0")
    for name, schema in FILES.items():
        project.write(f"schema/{name}.json", schema)
    release.run(project.root, "-m", "jobshape", "accept")
    project.write(
        "schema/refund.json", FILES["refund"] | {"x-job": {"result": MONEY, "version": 2}}
    )
    for command in ("accept", "generate"):
        release.run(project.root, "-m", "jobshape", command)
    release.run(project.root, "-c", ENQUEUE)
    before = digests(project)

    assert project.run("diff").exit_code == 0
    assert project.run("accept").exit_code == 0
    project.generate()
    assert (project.run("check").exit_code, digests(project)) == (0, before)
    money = project.module("shared").Money
    assert project.module("refund.v1.models").Money is money

    seen, charge = [], project.module("jobs").charge
    with closing(App(url)) as app:
        own_tables = app._store.read(formats.pending, dry_run=False)  # Those of jobshape itself.
        run_script(app.engine, ";\n".join(own_tables))
        app.handler(charge)(lambda job, ctx: seen.append((job.retries, job.total, job.point)))
        app.enqueue(charge, {})
        app.work(until_idle=True)
    assert sorted(seen, key=lambda each: each[0]) == [
        (0, None, None),
        (5, money(amount="1"), (1, 2)),
    ]

    # Only DEFAULT clauses differ, which `migrate` brings up to date when it next runs.
    assert project.run("migrate").output.split() == ["altered", "charge_v1"]
