import pytest

from tests.services import eventually

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("setup", ["sqlite"])
def test_a_live_store_moves_to_postgresql_and_back(deployment, cli, postgres_url):
    with deployment.under_load():
        worker = deployment.follow()
        eventually(lambda: sum(deployment.offsets().values()))
        assert cli("backup", deployment.store, postgres_url).code == 0
    deployment.assert_exact()
    assert worker.stop() == 0

    sqlite, deployment.store = deployment.store, postgres_url
    assert sum(deployment.offsets().values()) > 0
    deployment.send(300)
    deployment.run_to_end()
    deployment.assert_exact()

    deployment.store = f"{sqlite}.back"
    assert cli("backup", postgres_url, deployment.store).code == 0
    deployment.send(300)
    deployment.run_to_end()
    deployment.assert_exact()
