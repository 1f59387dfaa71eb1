"""What the pages take for granted."""

import pytest


@pytest.fixture(autouse=True)
def database_for_celery(request, monkeypatch):
    """Name a database for the examples about Celery, since `attach` refuses the default one."""
    if "celery" in request.node.name:
        monkeypatch.setenv("JOBSHAPE_DATABASE_URL", "memory://")
