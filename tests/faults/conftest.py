import pytest

from tests.faults.deployment import Deployment


@pytest.fixture(params=["sqlite", "postgres"])
def setup(request):
    """The database. A fault that depends on it lists its own."""
    return request.param


@pytest.fixture
def deployment(request, setup, broker, product, tmp_path):
    store = request.getfixturevalue("postgres_url") if setup == "postgres" else tmp_path / "s.db"
    return Deployment(tmp_path, broker.topic(2), str(store), product)
