import pytest

from tests.sources.sqlite.support import using


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.db"


@pytest.fixture(params=["plain", "statement", "pages"])
def reader(request):
    with using(request.param):
        yield request.param
