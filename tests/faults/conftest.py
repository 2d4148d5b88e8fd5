import pytest

from tests.faults.deployment import Deployment


@pytest.fixture(params=["kafka-python sqlite", "confluent postgres"])
def setup(request):
    """A client and a database. A fault that depends on the pair lists its own pairs."""
    return request.param


@pytest.fixture
def deployment(request, setup, broker, product, tmp_path):
    client, database = setup.split()
    store = request.getfixturevalue("postgres_url") if database == "postgres" else tmp_path / "s.db"
    return Deployment(tmp_path, broker.topic(2), str(store), client, product)
