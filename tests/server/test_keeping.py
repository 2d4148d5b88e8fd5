"""A post is acknowledged only into a store that will keep it."""

import re
import shutil
from pathlib import Path

import pytest

from tests.services import eventually

EXAMPLE = {"features": {"subject": "refund"}, "label": "billing"}


@pytest.mark.parametrize("name", ["shop.db", "shop.db-wal"])
@pytest.mark.parametrize("mishap", [Path.unlink, lambda file: shutil.copyfile(__file__, file)])
def test_a_lost_store_takes_no_post_and_says_why(server, tmp_path, caplog, mishap, name):
    server.learn(EXAMPLE).raise_for_status()
    server.counted("routing")
    mishap(tmp_path / name)
    for refused in (server.learn(EXAMPLE), server.post_events("orders", json={"paid": 1})):
        assert refused.status_code == 503
    eventually(lambda: f"{name} was" in server.get("/readyz").text)
    eventually(lambda: f"{name} was" in caplog.text)
    assert server.predict({"features": {}}).status_code == 200


def test_a_worker_that_serves_nothing_exits_when_its_store_is_lost(product, tmp_path):
    (tmp_path / "e.jsonl").write_text('{"ok": "perhaps"}\n')
    running = product("rate", "e.jsonl", "--success", "ok", "--follow", "--store", "s.db")
    eventually(lambda: "rejected" in running.err)
    (tmp_path / "s.db").unlink()
    assert running.wait() == 1
    assert "s.db was deleted" in running.err.splitlines()[-1]
    assert not (tmp_path / "s.db").exists()


@pytest.mark.parametrize("store", [(), ("--store", ":memory:")])
def test_without_a_store_only_predictions_without_an_id_are_answered(product, tmp_path, store):
    (tmp_path / "t.csv").write_text("n,subject,team\n1,refund,billing\n")
    flags = ("--label", "team", "--text", "subject", "--key", "n", "--follow", *store)
    running = product("classify", "t.csv", *flags, "--listen", "{listen}").ready()
    question = {"features": EXAMPLE["features"]}
    for route, body in (("learn", EXAMPLE), ("predict", question | {"id": 2})):
        refused = running.post(f"/v1/models/classify/{route}", json=body)
        assert refused.status_code == 422
        assert "--store" in refused.json()["error"]
    assert running.post("/v1/models/classify/predict", json=question).status_code == 200


def test_the_source_http_needs_a_store(cli):
    refused = cli("rate", "http", "--success", "ok", "--follow", "--listen", "127.0.0.1:0")
    assert refused.code == 2
    assert "--store" in refused.err


def test_posted_labels_are_backed_up_before_a_reset(server, cli):
    server.learn(EXAMPLE).raise_for_status()
    server.counted("routing")
    backup = re.search(r"backed up to (.+)", cli("reset", "shop.toml", "routing").err)[1]
    assert (
        cli("show", "shop.toml", "--store", backup, "--json").json["models"]["routing"]["events"]
        == 1
    )
