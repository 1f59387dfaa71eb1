import sys

import pytest
from hypothesis import HealthCheck, settings
from jobshape._job import IMPORTED
from support.databases import empty_postgres, empty_sqlite, postgres_url
from support.projects import Project
from support.release import Release

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_queue(monkeypatch):
    for name in ("JOBSHAPE_DATABASE_URL", "JOBSHAPE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def forget_imports():
    """A test's jobs and Apps must not be there for the next."""
    jobs, modules, path = dict(IMPORTED), set(sys.modules), list(sys.path)
    yield
    IMPORTED.clear()
    IMPORTED.update(jobs)
    sys.path[:] = path
    for name in sys.modules.keys() - modules:
        if name.partition(".")[0] in ("acme", "tasks"):
            del sys.modules[name]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "schema").mkdir()
    return Project(tmp_path)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def postgres():
    with postgres_url() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request):
    is_sqlite = request.param == "sqlite"
    with (
        empty_sqlite() if is_sqlite else empty_postgres(request.getfixturevalue("postgres")) as made
    ):
        yield made
