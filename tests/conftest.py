import os
import sys
from contextlib import contextmanager
from functools import cache

import pytest
from hypothesis import HealthCheck, settings
from jobshape._job import IMPORTED
from support import selection
from support.databases import empty_postgres, empty_sqlite, postgres_url
from support.projects import Project
from support.release import COMMITS, Release

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Leave out external and slow tests.")


def pytest_configure(config):
    if config.getoption("fast"):
        selection.forbid_external_programs()


@pytest.hookimpl(tryfirst=True)  # `-m` must see the markers that this adds.
def pytest_collection_modifyitems(config, items):
    left_out = {item for item in items if selection.add_markers(item)}
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    items.sort(key=selection.longest_files_first)


@pytest.fixture(autouse=True)
def no_real_queue(monkeypatch):
    for name in ("JOBSHAPE_DATABASE_URL", "JOBSHAPE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def no_outer_run(monkeypatch):
    """Keep a pytest or make that a test starts from acting as part of the one that runs it."""
    for name in list(os.environ):
        if name.startswith(("PYTEST_XDIST_", "PYTEST_ADDOPTS", "MAKEFLAGS", "MAKELEVEL", "MFLAGS")):
            monkeypatch.delenv(name)


@contextmanager
def _forgetting_imports():
    jobs, modules, path = dict(IMPORTED), set(sys.modules), list(sys.path)
    yield
    IMPORTED.clear()
    IMPORTED.update(jobs)
    sys.path[:] = path
    for name in sys.modules.keys() - modules:
        if name.partition(".")[0] in ("acme", "tasks"):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def forget_imports():
    """A test's jobs and Apps must not be there for the next."""
    with _forgetting_imports():
        yield


@pytest.fixture(autouse=True, scope="module")
def forget_imports_of_shared_fixtures():
    with _forgetting_imports():
        yield


@pytest.fixture
def project(tmp_path):
    (tmp_path / "schema").mkdir()
    return Project(tmp_path)


@pytest.fixture(scope="session")
def release_of(tmp_path_factory):
    """A function that returns the `Release` of a version, such as "0.2.0"."""
    return cache(lambda version: Release(version, tmp_path_factory.mktemp("release")))


@pytest.fixture
def release(release_of, request):
    """The first release, or the one whose version a test gives as an indirect parameter."""
    return release_of(getattr(request, "param", "0.1.0"))


@pytest.fixture(params=COMMITS)
def each_release(release_of, request):
    return release_of(request.param)


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    if pytestconfig.getoption("fast"):  # A server that is given by its URL starts no program.
        selection.refuse("PostgreSQL")
    with postgres_url() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request):
    is_sqlite = request.param == "sqlite"
    with (
        empty_sqlite() if is_sqlite else empty_postgres(request.getfixturevalue("postgres")) as made
    ):
        yield made
