import pytest

from tests.services import eventually


@pytest.mark.parametrize("setup", ["kafka-python sqlite"])
def test_a_live_store_moves_to_postgresql_and_to_the_other_client_and_back(rig, cli, postgres_url):
    with rig.under_load():
        worker = rig.follow()
        eventually(lambda: sum(rig.positions().values()))
        assert cli("backup", rig.store, postgres_url).code == 0
    rig.assert_exact()
    assert worker.stop() == 0

    sqlite, rig.store = rig.store, postgres_url
    assert sum(rig.positions().values()) > 0
    rig.send(300)
    rig.run_to_end(client="confluent")
    rig.assert_exact()

    rig.store = f"{sqlite}.back"
    assert cli("backup", postgres_url, rig.store).code == 0
    rig.send(300)
    rig.run_to_end()
    rig.assert_exact()
