"""Alarms, looking back, and the log of changes."""

import time

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row, tab, tile, title, traces
from tests.page.shop import DAY, START

pytestmark = pytest.mark.slow

RATE = """
[rates.payments]
trials = "n"
successes = "ok"
by = "provider"
"""


def counts(provider, at, ok, n=100):
    return {"provider": provider, "time": at, "ok": ok, "n": n}


def test_a_group_in_alarm_opens_first_with_its_windows_and_is_in_the_log(serve, visit):
    server = serve(RATE + 'window = "1h"\nprior = "past"')
    now = int(time.time())
    hours = [now - 3_600 * back for back in range(40, 1, -1)]
    past = [counts("amex", at, 40 if at == hours[30] else 95) for at in hours]
    steady = [counts("visa", at, 970, 1_000) for at in [*hours, now - 3_600, now - 1]]
    server.send("events", [*past, counts("amex", now - 3_601, 95), *steady, counts("amex", now, 9)])
    page = visit(server.url)
    expect(page.locator(".banner h2")).to_have_text("amex is too low")
    expect(card(page, "Groups").locator("tbody tr").first).to_contain_text("amexToo low")
    expect(card(page, "Alarms").locator("tbody tr")).to_contain_text(["still on", "60 minutes"])
    lines = traces(page, "The rate per window")
    assert 0.4 in lines["alarms"]["y"]
    assert 0.94 < lines["usual"]["y"][-1] < 0.96

    tab(page, "Changes")
    row(page, "amex").get_by_role("link", name="payments").first.click()
    expect(title(page)).to_have_text("payments / amex")
    expect(card(page, "Changes")).to_contain_text("alarm")
    row(card(page, "Groups"), "visa").click()
    expect(tile(page, "MLE")).to_have_text("97.00%")
    expect(page.locator(".banner")).to_have_count(0)


def test_a_past_period_and_its_steps_are_part_of_the_address(serve, visit):
    server = serve(RATE)
    server.send("events", [counts("visa", START + day * DAY, 10 * day) for day in range(1, 6)])
    page = visit(server.url, refused=["status of 422"])
    expect(tile(page, "MLE")).to_have_text("30.0%")
    page.get_by_label("Since").fill("2023-11-16T00:00")
    page.get_by_label("Until").fill("2023-11-18T00:00")
    page.get_by_label("Step").select_option("1d")
    page.reload()
    expect(tile(page, "MLE")).to_have_text("25.0%")
    expect(page.get_by_label("Since")).to_have_value("2023-11-16T00:00")
    expect(row(card(page, "Groups"), "visa")).to_contain_text("25.0%")
    assert traces(page, "of each step")["MLE"]["y"] == [0.2, 0.3]
    assert traces(page, "MLE and MAP, as")["MLE"]["y"] == [0.2, 0.25]
    page.get_by_role("button", name="Back to now").click()
    expect(tile(page, "MLE")).to_have_text("30.0%")
    page.goto(f"{server.url}/#model=payments&since=whenever")
    expect(page.get_by_role("main")).to_contain_text('"whenever" is not a time')
