"""One contract, held on each kind of database."""

import pytest
from jobshape import App
from support.databases import empty_postgres


@pytest.fixture
def url_of(request, tmp_path):
    def url(kind):
        if kind != "postgresql":
            return "memory://" if kind == "memory" else f"sqlite:///{tmp_path}/jobs.db"
        schema = empty_postgres(request.getfixturevalue("postgres"))
        engine = schema.__enter__()
        request.addfinalizer(lambda: schema.__exit__(None, None, None))
        return engine.url.render_as_string(hide_password=False)

    return url


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def app(request, url_of):
    made = App(url_of(request.param))
    yield made
    made.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, url_of):
    """Of a database that several Apps or processes can share."""
    return url_of(request.param)


@pytest.fixture
def open_app(url):
    apps = []

    def opened(**options):
        apps.append(App(url, **options))
        return apps[-1]

    yield opened
    for each in apps:
        each.close()


@pytest.fixture
def job_of(project):
    def generate(schema, **options):
        project.generate(job={**schema, "x-job": options})
        return project.module("jobs").job

    return generate
