"""jobs.py imports only the jobs that are used, and yet a process knows them all."""

import sys

import pytest
from jobshape import App
from support.projects import closed


def imported_packages(module):
    prefix = f"{module.__package__}."
    return {name.split(".")[1] for name in sys.modules if name.startswith(prefix)} - {"jobs"}


@pytest.fixture
def jobs(project):
    project.generate(**{name: closed({}) for name in ("mail", "report", "import")})
    return project.module("jobs")


def test_enqueueing_one_job_imports_no_other(jobs):
    app = App("memory://")
    [queued] = app.enqueue(jobs.mail, {})
    assert app.get(queued.handle).job == "mail"
    assert imported_packages(jobs) == {"mail"}


def test_an_app_knows_the_jobs_that_nothing_has_used(jobs):
    app = App("memory://")
    assert app.jobs["import"] is jobs.import_
    assert {"mail_v1", "report_v1"} <= set(app.migrate().created)


def test_the_module_lists_its_jobs_and_has_no_others(jobs):
    assert {"import_", "mail", "report"} <= set(dir(jobs))
    with pytest.raises(AttributeError, match="has no attribute 'mial'"):
        _ = jobs.mial


def test_a_later_import_of_the_same_job_counts_whichever_is_used_first(project, jobs):
    project.generate()
    later = project.module("jobs")
    assert jobs.mail is not later.mail
    assert App("memory://").jobs["mail"] is later.mail
