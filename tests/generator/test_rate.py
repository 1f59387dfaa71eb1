"""`x-job.rate` is checked, emitted, gated and shown, and stays out of the digests."""

import json

import pytest
from jobshape.model import Concurrency, Rate
from jobshape_gen.project import load_project
from jobshape_gen.settings import find_settings
from jobshape_gen.testing import Generated
from support.projects import closed

TEXT = {"type": "string"}
INPUT = closed(
    {
        "shop": TEXT,
        "locales": {"type": "array", "items": TEXT},
        "login": closed({"token": TEXT | {"writeOnly": True}}),
    },
    "locales",
)
RATE = {"by": ["shop"], "limit": 10, "seconds": 1}
BASELINE = "schema/baseline/job.v1.json"


def changes(project):
    [job] = json.loads(project.run("diff", "--format", "json").stdout)["jobs"]
    return [(each["path"], each["message"]) for each in job["changes"]]


def test_each_version_of_a_job_has_its_own_limits(project):
    project.release(INPUT, rate=RATE | {"seconds": 0.5})
    job = project.release(INPUT, version=2, concurrency={"by": [], "limit": 2})
    assert [(each.rate, each.concurrency) for each in job.versions] == [
        (Rate(by=("shop",), limit=10, seconds=0.5), None),
        (None, Concurrency(by=(), limit=2)),
    ]


def test_a_change_of_rate_must_be_accepted_and_changes_no_digest(project):
    digests, without = project.release(INPUT).digests, project.files()
    for options, message in [
        ({"rate": RATE}, 'went from unset to 10 in 1 s by ["shop"]'),
        ({"rate": RATE | {"seconds": 2.5}}, 'to 10 in 2.5 s by ["shop"]'),
        ({"rate": RATE | {"seconds": 2.5, "by": []}}, "to 10 in 2.5 s by []"),
        ({}, "went from 10 in 2.5 s by [] to unset"),
    ]:
        project.generate(job=INPUT | {"x-job": options})
        [(path, said)] = changes(project)
        assert (path, said.endswith(message)) == ("x-job.rate", True), said
        assert "differs from its baseline, safely" in project.run("check").output
        assert project.release(INPUT, **options).digests == digests
        assert project.run("check").exit_code == 0
    assert project.files() == without


def test_a_baseline_with_a_rate_is_in_a_format_that_older_releases_refuse(project):
    project.release(INPUT, rate=RATE)
    baseline = json.loads(project.read(BASELINE))
    assert (baseline["x-baseline"]["format"], baseline["x-job"]["rate"]) == (3, RATE)


def test_the_spelling_of_a_number_changes_nothing(project):
    project.release(INPUT, rate=RATE)
    before = project.files("generated"), project.read(BASELINE)
    project.release(INPUT, rate=RATE | {"limit": 10.0, "seconds": 1.0})
    assert (project.files("generated"), project.read(BASELINE)) == before


def test_a_rate_follows_a_renamed_property(project):
    project.release(closed({"shop": TEXT}), rate=RATE)
    renamed = closed({"store": TEXT | {"x-renamed-from": "shop"}})
    project.generate(job=renamed | {"x-job": {"version": 2, "rate": RATE | {"by": ["store"]}}})
    assert [path for path, _ in changes(project)] == ["store"]


def test_the_snapshot_the_catalogue_and_emitters_are_given_the_rate(project):
    job = project.release(INPUT, rate=RATE | {"limit": 1200, "seconds": 60})
    assert "\nrate: 1200 in 60 s, by scope, shop\n" in Generated(project.root).vocabulary("job")
    assert project.run("docs", "site").exit_code == 0
    sentence = "At most 1,200 attempts start in any 60 seconds for each scope and `shop`."
    assert sentence in project.read("site/jobs/job.md")
    [described] = load_project(find_settings(project.root)).jobs
    assert described.rate == job.rate


@pytest.mark.parametrize(
    ("rate", "at", "message"),
    [
        ("{by: [shop, shops], limit: 1, seconds: 1}", "shops", 'did you mean "shop"?'),
        ("{by: [locales], limit: 1, seconds: 1}", "locales", "which lists the targets"),
        ("{by: [login], limit: 1, seconds: 1}", "login", "is or holds a writeOnly value"),
        ("{by: [], limit: 0, seconds: 1}", "limit", "x-job.rate is not valid"),
        ("{by: [], limit: 1, seconds: 0}", "seconds", "x-job.rate is not valid"),
        ("{by: [], limit: 1, seconds: 86401}", "seconds", "x-job.rate is not valid"),
        ("{by: [], limit: 1, seconds: 1m}", "seconds", "x-job.rate is not valid"),
        ("{by: [], limit: 1}", "rate", 'it needs "seconds"'),
        ("{by: [], limit: 1, seconds: 1, burst: 5}", "burst", 'it has no "burst"'),
    ],
)
def test_an_unsuitable_rate_is_a_located_error(project, rate, at, message):
    line = f"  rate: {rate}"
    members = "".join(f"{key}: {json.dumps(value)}\n" for key, value in INPUT.items())
    project.write("schema/job.yaml", f"x-job:\n  targets: locales\n{line}\n{members}")
    outcome = project.run("generate")
    assert (outcome.exit_code, message in outcome.output) == (1, True), outcome.output
    assert f"schema/job.yaml:3:{line.index(at) + 1}: " in outcome.output
