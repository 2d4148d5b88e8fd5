"""No green "Live" over old figures."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, tab, tile
from tests.page.shop import DAY, START, Shop, orders

pytestmark = pytest.mark.slow

TWO_SOURCES = """
listen = "${LISTEN}"
sources = { log.url = "log.csv", posts.url = "http" }
rates.logged = { source = "log", success = "paid" }
rates.posted = { source = "posts", success = "paid" }
"""


def test_a_source_that_is_gone_is_said_over_its_own_models(tmp_path, visit):
    log = tmp_path / "log.csv"
    log.write_text("paid\n1\n0\n")
    with Shop(tmp_path, TWO_SOURCES) as server:
        page = visit(server.ready().url)
        expect(tile(page, "MLE")).to_have_text("50.0%")
        log.unlink()
        expect(page.get_by_role("status")).to_have_text("Source down")
        expect(page.locator(".stale")).to_contain_text("Nothing comes from log")
        tab(page, "posted")
        expect(page.get_by_role("status")).to_have_text("Live")
        tab(page, "logged")
        log.write_text("paid\n1\n0\n")
        expect(page.locator(".stale")).to_have_count(0)
        expect(page.get_by_role("status")).to_have_text("Live")
        page.close()


def test_a_slow_report_says_how_old_it_is(shop, visit):
    shop.send("orders", orders("visa", 1, 4))
    page = visit(shop.url)
    expect(card(page, "The prior fades")).to_contain_text("MLE 25.0%")
    held, status = [], page.get_by_role("status")
    page.route("**/history", lambda route: held.append(route))
    with page.expect_request("**/history"):
        pass
    expect(status).to_have_text("Not live")
    # Its answer is as old as the request, and the next is not asked for at once.
    page.wait_for_timeout(2_500)
    page.unroute("**/history")
    expect(status).to_have_text(re.compile(r"\d+ seconds old"))
    expect(status).to_have_text("Live")


def test_events_that_stopped_long_ago_are_not_live(serve, visit):
    server = serve(
        'rates.paid.success = "paid"\n'
        'experiments.test = { unit = "provider", variant = "provider", control = "a", '
        'exposure = "paid", within = "7d", goals.refund.when = "refund" }'
    )
    server.send("events", [{"provider": arm, "paid": True, "time": START} for arm in "ab"])
    page = visit(server.url)
    for model in ("paid", "test"):
        tab(page, model)
        days = round((time.time() - START) / DAY)
        expect(page.get_by_role("status")).to_have_text(f"No events for {days:,} days")
    expect(card(page, "Progress")).to_contain_text("when the events reach 2023-11-21")
