import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row, tile, title
from tests.page.shop import orders

pytestmark = pytest.mark.slow


def test_a_small_group_among_many_is_found_ranked_and_drawn(shop, visit):
    many = [event for at in range(1_500) for event in orders(f"p{at}", 1, 3)]
    shop.send("orders", many + orders("<b>tiny</b>", 0, 2))
    page = visit(shop.url)
    groups = card(page, "Groups")
    expect(groups).to_contain_text("Over 1,501 groups, the prior's weight is 77% on average")
    expect(page.locator(".notice")).to_have_count(0)

    groups.get_by_role("searchbox").fill("TINY")
    expect(groups.locator("tbody tr")).to_have_count(1)
    row(groups, "<b>tiny</b>").click()
    expect(tile(page, "MLE")).to_have_text("0.0%")
    groups.get_by_role("searchbox").fill("p149")
    expect(groups.locator("tbody tr")).to_have_count(11)
    shop.send("orders", orders("p149", 1, 1))
    expect(groups.locator("tbody tr").first).to_contain_text("50.0%")
    expect(title(page)).to_contain_text("<b>tiny</b>")

    groups.get_by_role("searchbox").fill("")
    groups.get_by_label("Rank by").select_option("trials_to_fade")
    expect(groups.locator("tbody tr").first).to_contain_text("tiny")
    groups.get_by_role("button", name="trials to fade").click()
    expect(groups.locator("tbody tr").first).to_contain_text("p149")
    groups.get_by_role("button", name="Show more").click()
    expect(groups.locator("tbody tr")).to_have_count(200)

    page.get_by_role("button", name="Pooled").click()
    expect(row(card(page, "Fitted priors"), "(all)")).to_contain_text("1,501")


def test_a_view_of_a_rate_outlasts_a_reload_and_back_and_an_unknown_one_says_so(shop, visit):
    shop.send("orders", orders("visa", 9, 10) + orders("a&b=#1", 1, 4) + orders(None, 1, 2))
    page = visit(shop.url, refused=["status of 422"])
    groups = card(page, "Groups")
    expect(title(page)).to_have_text("payments / visa")
    row(groups, "a&b=#1").click()
    row(groups, "(none)").click()
    groups.get_by_role("button", name="MLE").click()
    groups.get_by_role("button", name="MLE").click()
    page.reload()
    expect(title(page)).to_have_text("payments / (none)")
    expect(groups.locator("tbody td:first-child")).to_have_text(["a&b=#1", "(none)", "visa"])
    for _ in range(3):
        page.go_back()
    expect(title(page)).to_have_text("payments / a&b=#1")
    expect(tile(page, "MLE")).to_have_text("25.0%")

    page.goto(f"{shop.url}/#model=payments&search=VIS")
    expect(groups.locator("tbody td:first-child")).to_have_text(["visa"])
    for address, words in [
        ("model=payments&group=amex", 'no group "amex"'),
        ("model=payments&group=[1,2", 'no group "[1,2"'),
        ("model=payments&sort=mpa", 'no field "mpa"'),
        ("model=constructor", 'no model "constructor"'),
    ]:
        page.goto(f"{shop.url}/#{address}")
        expect(page.get_by_role("main")).to_contain_text(words)


def test_waiting_units_and_the_values_of_an_outcome_are_shown(serve, visit):
    shop = serve(
        'rates.clicks = { unit = "n", success = "code=x", by = "ad", within = "1h" }\n'
        'rates.codes = { outcome = "code" }\n'
        'rates.paid = { key = "ad", success = "code=x" }\n'
    )
    events = [{"n": n, "ad": "a", "code": "xyyy"[n % 4]} for n in range(40)]
    shop.send(
        "events", [one | {"time": 1_700_000_000 + 7_200 * (one["n"] >= 32)} for one in events]
    )
    page = visit(shop.url)
    expect(tile(page, "MLE")).to_have_text("25.0%")
    expect(page.get_by_text("8 more count once 1h is over")).to_be_visible()
    card(page, "Groups").get_by_label("Rank by").select_option("waiting")
    expect(row(card(page, "Groups"), "a")).to_contain_text("8")

    page.get_by_role("link", name="codes").click()
    expect(tile(page, "MLE")).to_have_text("25.0%")
    card(page, "Groups").get_by_role("cell", name="y", exact=True).click()
    expect(tile(page, "MLE")).to_have_text("75.0%")
    page.get_by_role("link", name="paid").click()
    expect(page.get_by_text("1 of 1 trial")).to_be_visible()


def test_a_search_finds_that_very_name_first_and_counts_its_matches(cli, tmp_path, product, visit):
    rows = (f"item-{at},{1 if at == 12 else 9},1\n" for at in range(20_000))
    (tmp_path / "items.csv").write_text("item,n,ok\n" + "".join(rows))
    (tmp_path / "shop.toml").write_text(
        'sources.items.url = "items.csv"\n'
        'rates.sold = { trials = "n", successes = "ok", by = "item" }'
    )
    assert cli("run", "shop.toml", "--until-end", "--html", "page.html").code == 0
    server = product("run", "shop.toml", "--listen", "{listen}").ready()
    for address in (server.url, (tmp_path / "page.html").as_uri()):
        page = visit(address)
        page.get_by_placeholder("Find among 20,000").fill("Item-12")
        expect(page.locator(".matches")).to_have_text("1,111 matches")
        expect(card(page, "Groups").locator("tbody td").first).to_have_text("item-12")
        page.close()


def test_a_field_may_be_called_2024(serve, visit):
    server = serve(
        'rates.paid = { success = "paid", by = ["provider", "2024"] }\n'
        'experiments.test = { unit = "id", variant = "provider", control = "amex", '
        'by = ["land", "2024"], within = "1h", goals.paid = "paid" }'
    )
    events = [one | {"2024": "q1"} for one in orders("visa", 1, 4) + orders("amex", 1, 2)]
    server.send(
        "events", [one | {"id": at, "land": "fr", "time": 1} for at, one in enumerate(events)]
    )
    page = visit(server.url)
    expect(title(page)).to_have_text("paid / visa / q1")
    row(card(page, "Groups"), "amex").click()
    card(page, "Groups").get_by_role("button", name="2024").click()
    page.reload()
    expect(title(page)).to_have_text("paid / amex / q1")
    expect(tile(page, "MLE")).to_have_text("50.0%")
    expect(card(page, "Groups").locator("tbody tr")).to_have_count(2)
    page.get_by_role("link", name="test").click()
    row(card(page, "by segment"), "q1").click()
    expect(page.locator("#detail h2")).to_contain_text("q1")
