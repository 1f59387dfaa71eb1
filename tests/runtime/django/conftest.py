import pytest
from support.django_site import site_on


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    with site_on(request.param, request, tmp_path) as made:
        yield made
