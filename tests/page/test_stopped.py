"""A model that stops at `max_groups` says so wherever its figures are shown."""

import pytest
from playwright.sync_api import expect

from tests.faults.deployment import scrape
from tests.page.locators import tab, tile
from tests.services import eventually

pytestmark = pytest.mark.slow

CONFIG = """
listen = "${{LISTEN}}"
sources.users.url = "http"
sources.orders.url = "http"
rates.fine = {{ source = "orders", success = "ok" }}
{kind}.full = {{ source = "users", max_groups = 2, {settings} }}
"""
SETTINGS = {
    "rates": 'success = "ok", by = "arm"',
    "experiments": 'goal = "ok", unit = "user", variant = "arm", control = "a"',
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_it_is_not_shown_as_live_and_other_models_go_on(kind, product, visit, tmp_path):
    def send(source, arms):
        events = [{"user": arm, "arm": arm, "ok": True} for arm in arms]
        server.post(f"/v1/sources/{source}/events", json=events).raise_for_status()

    def report(model):
        return server.get("/v1/report").json()["models"][model]

    def up(metric):
        return {dict(labels)["model"]: value for labels, value in scrape(server)[metric].items()}

    (tmp_path / "a.toml").write_text(CONFIG.format(kind=kind, settings=SETTINGS[kind]))
    server = product("run", "a.toml").ready()
    send("users", "ab")
    eventually(lambda: report("full")["events"] == 2)
    page = visit(f"{server.url}/#model=full")
    expect(page.get_by_role("status")).to_have_text("Live")
    assert up("model_up") == {"fine": 1, "full": 1}

    send("users", "c")
    eventually(lambda: up("model_up") == {"fine": 1, "full": 0})
    assert "max_groups" in report("full")["stopped"]
    expect(page.get_by_role("status")).to_have_text("Stopped")
    expect(page.get_by_role("main")).to_contain_text("max_groups")

    send("orders", "abc")
    eventually(lambda: report("fine")["events"] == 3)
    assert (report("full")["events"], report("fine")["stopped"]) == (2, None)
    assert up("source_up") == {"fine": 1, "full": 0}
    tab(page, "fine")
    expect(tile(page, "MLE")).to_have_text("100.0%")
    expect(page.get_by_role("status")).to_have_text("Live")
