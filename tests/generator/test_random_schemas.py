"""Every generated file agrees with an independent validator on random schemas and inputs."""

import os

import pytest
from support.exactness import Report, check_cases, check_python, check_storage, check_typescript
from support.projects import Project
from support.random_cases import random_cases

SEEDS = range(*map(int, os.environ.get("JOBSHAPE_TEST_SEEDS", "0:300").split(":")))


@pytest.fixture(scope="module")
def cases():
    return random_cases(SEEDS)


@pytest.fixture(scope="module", params=["own", "shared"])
def checked(cases, tmp_path_factory, request):
    project = Project(tmp_path_factory.mktemp("random"))
    return project, check_cases(project, cases, as_shared=request.param == "shared")


def failures_of(check, *arguments):
    report = Report()
    check(*arguments, report)
    return "\n".join(report.failures[:10]), report.counts


def test_models_and_openapi_agree_with_the_oracle_and_dump_unchanged(checked):
    _, report = checked
    assert "\n".join(report.failures[:10]) == ""
    valid, total = report.counts["dumps unchanged"], report.counts["model verdict"]
    assert min(valid, total - valid) > 4 * len(SEEDS)


def test_valid_inputs_survive_the_database(checked, cases, engine):
    failures, counts = failures_of(check_storage, checked[0], cases, engine)
    assert failures == ""
    assert counts[f"survives {engine.name}"] > 4 * len(SEEDS)


def test_valid_inputs_have_their_typescript_type(checked, cases):
    assert failures_of(check_typescript, checked[0], cases)[0] == ""


def test_generated_python_passes_ruff_and_mypy(checked):
    assert failures_of(check_python, checked[0])[0] == ""
