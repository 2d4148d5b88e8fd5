import pytest
from playwright.sync_api import expect

from tests.models.experiment.test_keyed import stream
from tests.page.locators import card

pytestmark = pytest.mark.slow

CONFIG = """
sources.s = { url = "e.jsonl", time = "t" }
[experiments.m]
source = "s"
unit = "user"
cluster = "account"
variant = "variant"
control = "A"
within = "2d"
goals.load = { when = "event=did", quantile = 0.9, of = "ms" }
"""


def test_a_quantile_by_cluster_is_drawn_and_named(cli, tmp_path, visit):
    stream(900, 90).write_ndjson(tmp_path / "e.jsonl")
    (tmp_path / "shop.toml").write_text(CONFIG)
    assert cli("run", "shop.toml", "--until-end").code == 0
    assert cli("show", "shop.toml", "--html", "page.html").code == 0
    page = visit((tmp_path / "page.html").as_uri())
    expect(card(page, "Where each arm's quantile may be").locator(".chart")).to_be_visible()
    expect(page.locator("main")).to_contain_text("90 clusters")
    expect(card(page, "Each goal")).to_contain_text("p90 of ms")
    expect(card(page, "Split check")).to_contain_text("The shares are of clusters.")
    expect(card(page, "Arms").locator("thead")).not_to_contain_text("prior")
    expect(page.locator("main")).not_to_contain_text("prior fades")
