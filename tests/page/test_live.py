import re

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row, tab, tile, traces
from tests.page.shop import Shop, orders, tickets, visits

FADING = "MLE, MAP and the prior's weight"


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
    lines = traces(page, FADING)
    assert lines["MLE"]["y"][:2] == [1, 0.5]
    assert lines["MAP"]["y"][:2] == pytest.approx([6 / 11, 6 / 12])
    assert (lines["weight"]["x"][-1], lines["weight"]["y"][-1]) == (40, 0.2)

    shop.send("visits", visits("price", "old", 0, 1))
    tab(page, "tests")
    expect(page.locator(".banner")).to_contain_text("Nothing to compare yet")
    shop.send("visits", visits("price", "new", 1, 1))
    expect(page.locator(".banner")).to_contain_text("Too early to tell new from old")

    shop.send("tickets", tickets()[:1])
    tab(page, "routing")
    expect(card(page, "The most telling")).to_contain_text("No value tells the classes apart yet")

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
    assert traces(page, FADING)["MAP"]["y"][-1] == pytest.approx(0.7)
    shapes = traces(page, "Prior, likelihood and posterior")
    peaks = {name: max(zip(one["y"], one["x"], strict=True))[1] for name, one in shapes.items()}
    assert peaks == pytest.approx({"Prior": 0.9, "Likelihood": 0.1, "Posterior": 0.7}, abs=0.01)
    assert shop.get("/v1/report").json()["models"]["payments"]["rows"][0]["map"] == 0.3

    page.get_by_role("textbox", name="Prior").fill("nonsense")
    expect(page.get_by_role("alert")).to_contain_text("nonsense")
    expect(tile(page, "MAP")).to_have_text("70.0%")
    page.get_by_role("textbox", name="Prior").fill("discrete:0.1=1,0.5=1")
    expect(tile(page, "before any data")).to_have_text("Discrete")
    page.get_by_role("button", name="As set").click()
    expect(tile(page, "MAP")).to_have_text("30.0%")


def test_experiments_goals_and_segments_each_have_their_verdict(shop, visit):
    shop.send(
        "visits",
        [
            *visits("price", "old", 100, 1000, refunded=20),
            *visits("price", "new", 200, 1000, refunded=100),
            *visits("price", "old", 10, 100, country="de"),
            *visits("price", "new", 9, 100, country="de"),
            *visits("banner", "old", 10, 900),
            *visits("banner", "new", 50, 100),
            *visits("unripe", "old", 1, 2),
        ],
    )
    page = visit(f"{shop.url}/#model=tests")
    verdict = page.locator(".banner h2")
    expect(row(card(page, "Experiments"), "banner")).to_contain_text("1,000")
    expect(verdict).to_have_text("new is better than old")
    expect(page.locator(".banner")).to_contain_text("+9.00 percentage points")
    expect(card(page, "Split check")).to_contain_text("As planned")
    assert traces(page, "The difference")["difference"]["y"][-1] == pytest.approx(9)
    assert list(traces(page, "Each arm's posterior")) == ["old", "new"]

    row(card(page, "by segment"), "de").first.click()
    expect(verdict).to_have_text("Too early to tell new from old for country de")
    expect(card(page, "new minus old")).to_contain_text("−1.0")
    row(card(page, "Each goal"), "refund").click()
    expect(verdict).to_have_text("new is worse than old")
    expect(row(card(page, "Each goal"), "refund")).to_contain_text("+400.0%")
    expect(card(page, "new minus old")).to_contain_text("↑ worse")

    row(card(page, "Experiments"), "banner").click()
    expect(verdict).to_have_text("No verdict on new")
    expect(card(page, "Split check")).to_contain_text(re.compile("Broken.*90.0%.*10.0%"))
    row(card(page, "Experiments"), "unripe").click()
    expect(verdict).to_have_text("Nothing to compare yet")


def test_a_classifier_shows_its_learning_and_answers_what_is_typed(shop, visit):
    shop.send("tickets", tickets())
    page = visit(f"{shop.url}/#model=routing", refused=["status of 422"])
    expect(page.locator("footer")).to_have_text("40 events counted")
    expect(card(page, "Accuracy")).to_contain_text("Served")
    report = shop.get("/v1/report").json()["models"]["routing"]
    for title, score in [("Accuracy", "accuracy"), ("Log loss", "log_loss")]:
        ends = {name.lower(): line["y"][-1] for name, line in traces(page, f"{title} of").items()}
        assert ends == pytest.approx({name: one[score] for name, one in report["scores"].items()})
    dots = traces(page, "Reliability")["served"]
    assert dots["y"] == [one["accuracy"] for one in report["reliability"]]
    expect(row(card(page, "The most telling"), "stolen")).to_contain_text("safety")
    expect(card(page, "Dependence")).to_contain_text("customer.plan and amount")

    box, decision = card(page, "Try a prediction"), page.locator(".decision")
    for field, typed, team in [
        ("subject", "my password was stolen", "safety"),
        ("customer.plan", "pro", "billing"),
        ("amount", "90", "safety"),
    ]:
        box.get_by_label(field).fill(typed)
        expect(box.locator(".reasons")).to_contain_text(field)
        expect(decision).to_have_text(team)
        box.get_by_label(field).clear()
    box.get_by_label("amount").fill("plenty")
    expect(box.get_by_role("alert")).to_contain_text("amount")
    box.get_by_role("button", name="Typical of billing").click()
    expect(decision).to_have_text("billing")
    expect(box.locator(".reasons")).to_contain_text("amount")
    assert shop.get("/v1/report").json()["models"]["routing"]["events"] == 40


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
    expect(page.get_by_role("heading", level=1)).to_have_text("payments / bank 493")
    expect(card(page, "The prior fades")).to_contain_text("MLE 75.0%")

    page.get_by_placeholder("Find among 500").clear()
    for _ in range(2):
        page.get_by_role("button", name="Show more").click()
    expect(card(page, "Groups").locator("tbody tr")).to_have_count(500)
