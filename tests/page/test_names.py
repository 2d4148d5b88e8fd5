"""Users' text stays text, and however long it is, the page fits a phone."""

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row, tab, title
from tests.page.shop import PHONE, Shop, orders, tickets, visits
from tests.services import Product, eventually

pytestmark = pytest.mark.slow

SCRIPT, BOLD, LINK = "</script><script>alert(1)</script>", "<b>x</b>", '<a href="/x">y'
NAMES = [SCRIPT, BOLD, LINK, "<script>", "<!--", "&lt;", "%{x}", "$x$", "__proto__"]
LONG = "long" * 100


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    with Shop(folder) as shop:
        shop.ready()
        shop.send("orders", [one for name in [*NAMES, LONG] for one in orders(name, 1, 2)])
        arms = ["old", BOLD, LINK, "&lt;", "%{x}", LONG]
        shop.send(
            "visits", [one for arm in arms for one in visits(SCRIPT, arm, 3, 9, country=BOLD)]
        )
        shop.send(
            "tickets", [*tickets(BOLD, SCRIPT, plan=LINK) * 5, *tickets(LONG, LONG, plan=LONG)]
        )

        def counted():
            return [model["events"] for model in shop.get("/v1/report").json()["models"].values()]

        eventually(lambda: sorted(counted()) == [20, 54, 240])
        with Product("show", "shop.toml", "--html", "saved.html", cwd=folder) as show:
            assert show.wait() == 0, show.err
        yield {"live": shop.url, "saved": (folder / "saved.html").as_uri()}


@pytest.mark.parametrize("kind", ["live", "saved"])
def test_names_are_shown_as_typed(addresses, visit, kind):
    page = visit(addresses[kind])
    names = card(page, "Groups").locator("tbody td:first-child")
    expect(names).to_have_count(len(NAMES) + 1)
    assert sorted(names.all_text_contents()) == sorted([*NAMES, LONG])
    page.get_by_role("button", name="<script>", exact=True).click()
    expect(title(page)).to_have_text("payments / <script>")

    tab(page, "tests")
    expect(title(page)).to_have_text(f"tests / {SCRIPT}")
    chart = page.get_by_role("img", name="Each arm's posterior")
    labels = chart.locator(".named")
    expect(labels).to_have_text(["old", "%{x}", "&lt;", LINK, BOLD, f"{LONG[:17]}…"])

    tab(page, "routing")
    expect(row(card(page, "The most telling"), LINK)).to_contain_text(BOLD)
    expect(card(page, "Classes")).to_contain_text(SCRIPT)
    assert page.locator("main").locator("b, a[href='/x'], script").count() == 0


@pytest.mark.parametrize(("scheme", "ink"), [("light", "26, 32, 41"), ("dark", "231, 235, 240")])
def test_every_view_fits_a_phone(addresses, visit, scheme, ink):
    page = visit(addresses["live"], color_scheme=scheme, **PHONE)
    for name in ["payments", "tests", "routing", "Health"]:
        tab(page, name)
        expect(title(page)).to_contain_text(name)
        expect(page.locator(".chart g > *").first).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name
    expect(page.locator("body")).to_have_css("color", f"rgb({ink})")
