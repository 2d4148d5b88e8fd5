import re
import signal

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row, tab, tile, title, traces
from tests.page.shop import Shop, orders, tickets, visits

pytestmark = pytest.mark.slow

WELL_PAST = re.compile(r"These figures are ([6-9]|\d\d) seconds old")
FADING = "MLE and MAP, as"


def test_each_view_waits_for_its_first_event_and_then_follows_them(shop, visit):
    page = visit(shop.url)
    for model, words in [
        ("tests", "No users yet"),
        ("routing", "No labelled events yet"),
        ("payments", "No events yet"),
    ]:
        tab(page, model)
        expect(page.get_by_role("main")).to_contain_text(words)

    shop.send("orders", orders("visa", 1, 10))
    expect(tile(page, "MLE")).to_have_text("10.0%")
    expect(tile(page, "MAP")).to_have_text("30.0%")
    shop.send("orders", orders("visa", 19, 30))
    expect(tile(page, "Prior's weight")).to_have_text("20%")
    expect(card(page, "The prior fades")).to_contain_text("MLE 50.0%")
    lines = traces(page, FADING) | traces(page, "The prior's weight")
    assert lines["MLE"]["y"][:2] == [1, 0.5]
    assert lines["MAP"]["y"][:2] == pytest.approx([6 / 11, 6 / 12])
    assert (lines["weight"]["x"][-1], lines["weight"]["y"][-1]) == (40, 0.2)

    shop.send("visits", visits("price", "old", 0, 1))
    tab(page, "tests")
    expect(page.locator(".banner")).to_contain_text("Nothing can be compared")
    shop.send("visits", visits("price", "new", 1, 1))
    expect(row(card(page, "Each goal"), "purchase")).to_contain_text("Undecided")

    shop.send("tickets", tickets()[:1])
    tab(page, "routing")
    expect(card(page, "The most telling")).to_contain_text("No value that 100 events have had")

    shop.send("orders", [{"provider": "visa", "paid": "perhaps"}])
    tab(page, "Health")
    expect(tile(page, "Rejected")).to_have_text("1")
    expect(row(card(page, "Why events were rejected"), "payments")).to_contain_text("paid")
    expect(card(page, "Sources").locator("tbody")).to_contain_text("orders")


def test_another_prior_redraws_the_page_and_changes_nothing_else(shop, visit):
    shop.send("orders", orders("visa", 1, 10))
    page = visit(shop.url, refused=["status of 422"])
    expect(tile(page, "MAP")).to_have_text("30.0%")

    page.get_by_role("slider", name="Worth").press("ArrowRight")
    expect(tile(page, "MAP")).to_have_text("36.7%")
    page.get_by_role("button", name="Flat").click()
    expect(tile(page, "MAP")).to_have_text("10.0%")
    page.get_by_role("textbox", name="Prior").fill("90%:30")
    expect(tile(page, "MAP")).to_have_text("70.0%")
    expect(card(page, "The prior fades")).to_contain_text("MAP 70.0%")
    assert traces(page, FADING)["MAP"]["y"][-1] == pytest.approx(0.7)
    shapes = traces(page, "Prior, likelihood and posterior")
    peaks = {name: max(zip(one["y"], one["x"], strict=True))[1] for name, one in shapes.items()}
    assert peaks == pytest.approx({"Prior": 0.9, "Likelihood": 0.1, "Posterior": 0.7}, abs=0.01)
    assert shop.get("/v1/report").json()["models"]["payments"]["rows"][0]["map"] == 0.3

    page.get_by_role("textbox", name="Prior").fill("nonsense")
    expect(page.get_by_role("alert")).to_contain_text("nonsense")
    expect(tile(page, "MAP")).to_have_text("70.0%")
    page.get_by_role("textbox", name="Prior").fill("1.2.3%:5")
    expect(page.get_by_role("alert")).to_contain_text("1.2.3")
    expect(page.get_by_role("main")).not_to_contain_text("NaN")
    page.get_by_role("textbox", name="Prior").fill("discrete:0.15=1,0.5=1")
    expect(tile(page, "before any data")).to_have_text("Discrete")
    expect(tile(page, "MLE")).to_have_text("15.0%")
    expect(page.locator(".tiles")).to_contain_text("the likeliest allowed rate, given 1 of 10")
    page.get_by_role("button", name="Jeffreys").click()
    expect(tile(page, "before any data")).to_have_text("Jeffreys")
    expect(page.locator(".tiles")).to_contain_text("Beta(0.5, 0.5) favours no one rate")
    page.get_by_role("button", name="As set").click()
    expect(tile(page, "MAP")).to_have_text("30.0%")


def test_it_asks_for_the_token_once_and_says_when_the_server_is_gone(tmp_path, visit):
    with Shop(tmp_path, env={"STREAM_BAYES_TOKEN": "sesame"}) as shop:
        shop.ready().send(
            "orders", orders("visa", 1, 4), headers={"Authorization": "Bearer sesame"}
        )
        page = visit(shop.url, refused=["status of 401", "net::ERR_"])
        page.get_by_label("Token").fill("barley")
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_role("alert")).to_have_text("The server refused that token.")
        page.get_by_label("Token").fill("sesame")
        page.get_by_label("Token").press("Enter")
        expect(tile(page, "MLE")).to_have_text("25.0%")
        page.reload()
        expect(tile(page, "MLE")).to_have_text("25.0%")
        assert "sesame" not in page.url

    expect(page.get_by_role("status")).to_have_text("Not live")
    expect(tile(page, "MLE")).to_have_text("25.0%")


def test_one_of_500_groups_can_be_found_and_drawn(shop, visit):
    shop.send("orders", [one for at in range(500) for one in orders(f"bank {at}", at % 5, 4)])
    page = visit(shop.url)
    page.get_by_placeholder("Find among 500").fill("bank 493")
    row(card(page, "Groups"), "bank 493").click()
    expect(title(page)).to_have_text("payments / bank 493")
    expect(card(page, "The prior fades")).to_contain_text("MLE 75.0%")

    page.get_by_placeholder("Find among 500").clear()
    for rows in (200, 500):
        page.get_by_role("button", name="Show more").click()
        expect(card(page, "Groups").locator("tbody tr")).to_have_count(rows)


def test_a_server_that_hangs_is_stale_within_five_seconds_and_then_live_again(shop, visit):
    shop.send("orders", orders("visa", 1, 4))
    page = visit(shop.url)
    expect(card(page, "The prior fades")).to_contain_text("MLE 25.0%")
    shop.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("status")).to_have_text("Not live", timeout=5_000)
        expect(page.locator(".stale")).to_contain_text(WELL_PAST)
        expect(tile(page, "MLE")).to_have_text("25.0%")
    finally:
        shop.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("status")).to_have_text("Live", timeout=5_000)


def test_requests_that_were_lost_on_the_way_are_not_waited_for(shop, visit):
    shop.send("orders", orders("visa", 1, 4))
    page = visit(shop.url)
    expect(tile(page, "MLE")).to_have_text("25.0%")
    lost, is_cut = [], True
    page.route("**/v1/**", lambda route: lost.append(route) if is_cut else route.continue_())
    expect(page.locator(".stale")).to_contain_text(WELL_PAST)
    shop.send("orders", orders("visa", 4, 4))
    is_cut = False
    expect(tile(page, "MLE")).to_have_text("62.5%", timeout=5_000)
    expect(page.get_by_role("status")).to_have_text("Live")


def test_an_event_that_two_models_reject_counts_once_and_its_text_is_not_shown(serve, visit):
    server = serve('rates.one.success = "ok"\nrates.two = { success = "ok", where = "big" }')
    good = [{"time": 1, "ok": True, "big": True}] * 50
    server.send("events", good + [{"time": 1, "ok": "<i>maybe", "big": at < 4} for at in range(7)])
    page = visit(f"{server.url}/#health")
    expect(row(card(page, "What became"), "two")).to_contain_text("504")
    expect(tile(page, "Rejected")).to_have_text("7")
    why = card(page, "Why events were rejected")
    expect(why.locator("code")).to_have_text(["ok"] * 2)
    expect(row(why, "two")).to_contain_text("at 50")
    assert "maybe" not in page.content()
