from playwright.sync_api import expect

from tests.page.locators import card, row, tab, tile
from tests.page.shop import orders, visits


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
    expect(row(groups, "p149").first).to_contain_text("50.0%")
    expect(page.get_by_role("heading", level=1)).to_contain_text("<b>tiny</b>")

    groups.get_by_role("searchbox").fill("")
    groups.get_by_label("Rank by").select_option("trials_to_fade")
    expect(groups.locator("tbody tr").first).to_contain_text("tiny")
    groups.get_by_role("button", name="trials to fade").click()
    expect(groups.locator("tbody tr").first).to_contain_text("p149")
    groups.get_by_role("button", name="Show more").click()
    expect(groups.locator("tbody tr")).to_have_count(400)

    page.get_by_role("button", name="Pooled").click()
    expect(row(card(page, "Fitted priors"), "(all)")).to_contain_text("1,501")


def test_a_failed_request_for_history_leaves_a_message_and_no_other_chart(shop, visit):
    for test in ("price", "title"):
        shop.send("visits", visits(test, "old", 10, 100) + visits(test, "new", 20, 100))
    page = visit(shop.url, refused=["status of 503"])
    tab(page, "tests")
    fading = page.get_by_role("img", name="MLE, MAP and the prior's weight")
    expect(fading).to_be_visible()

    page.route("**/history", lambda route: route.fulfill(status=503, json={"error": "It is away."}))
    page.get_by_role("button", name="title").first.click()
    expect(page.get_by_role("main")).to_contain_text("could not be loaded. It is away.")
    expect(fading).to_have_count(0)
    page.unroute("**/history")
    expect(fading).to_be_visible()
