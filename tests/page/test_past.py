"""Alarms, looking back, and the log of changes."""

import re
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row, tab, tile, title, traces
from tests.page.shop import DAY, PHONE, START

pytestmark = pytest.mark.slow

RATE = """
[rates.payments]
trials = "n"
successes = "ok"
by = "provider"
"""
WATCHED = 'window = "5m"\nprior = "past"'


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
    expect(card(page, "Incidents").locator("tbody tr")).to_contain_text(["still on", "60 minutes"])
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


def test_an_incident_leads_to_its_groups_and_outlasts_a_tried_prior(serve, visit):
    server = serve(RATE.replace('"provider"', '["provider", "land"]') + WATCHED)
    now = int(time.time()) // 300 * 300

    def window(back, acme=920):
        return [
            counts(name, now - 300 * back, acme if name == "acme" else 920, 1_000) | {"land": land}
            for name in ("acme", "zip")
            for land in ("de", "fr", "it")
        ]

    past = [one for back in range(115, 5, -1) for one in window(back)]
    server.send("events", past + [one for back in (5, 4, 3) for one in window(back, 500)])
    page = visit(server.url, refused=["status of 422"])
    banner = page.locator(".banner")
    expect(banner.locator("h2")).to_have_text("acme is too low")
    expect(banner).to_contain_text("Over its 3 groups, it is at 50.0% of 3,000 trials")
    expect(banner).to_contain_text("About 3,780 successes were lost")
    banner.get_by_role("link", name="Show its 3 groups").click()
    expect(card(page, "Groups").locator("tbody tr")).to_contain_text(["acme"] * 3)
    expect(row(card(page, "Groups"), "zip")).to_have_count(0)

    page.get_by_label("Prior", exact=True).press_sequentially("90%:1000", delay=250)
    expect(page.get_by_label("Prior", exact=True)).to_have_value("90%:1000")
    expect(tile(page, "MAP")).to_have_text("70.0%")
    expect(tile(page, "on trial")).to_have_text("90.0%")
    expect(card(page, "Try another prior")).to_contain_text("only a trial")
    expect(banner.locator("h2")).to_have_text("acme is too low")
    page.get_by_role("button", name="As set").click()
    slider = page.get_by_label("Worth")
    slider.hover(position={"x": 5, "y": 5})
    page.mouse.down()
    box = slider.bounding_box()
    for share in (0.3, 0.6, 1):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + 5)
        expect(tile(page, "on trial")).to_be_visible()
    page.mouse.up()
    expect(slider).to_have_attribute("aria-valuetext", "100,000 trials")
    page.get_by_role("button", name="As set").click()

    server.send("events", window(2))
    expect(banner.locator("h2")).to_have_text("acme is back to normal")
    expect(card(page, "Groups").locator("tbody tr")).to_contain_text(["Back to normal"] * 3)
    assert traces(page, "The rate per window")["MLE"]["y"][-1] == 0.92
    server.send("events", window(1) + window(0))
    expect(banner).to_have_count(0)
    ended = datetime.fromtimestamp(now - 600, UTC)
    expect(row(card(page, "Incidents"), "acme")).to_contain_text(f"{ended:%F}")
    marks = page.get_by_role("img", name="The rate per window").evaluate("one => one.figure.marks")
    assert [one["to"] for one in marks if one["shape"] == "stretch"] == [(now - 600) * 10**6]
    [incident] = server.get("/v1/report").json()["models"]["payments"]["incidents"]
    assert datetime.fromisoformat(incident["end"]) == ended


def test_a_rare_rate_keeps_its_digits(serve, visit):
    server, now = serve(RATE + WATCHED), int(time.time())
    past = [counts("amex", now - 300 * back, 100, 10**6) for back in range(110, 0, -1)]
    server.send("events", [*past, counts("amex", now, 400, 10**6)])
    page = visit(server.url)
    expect(page.locator(".banner")).to_contain_text(
        "It is at 0.040% of 1,000,000 trials, and is usually at 0.010%."
    )
    expect(tile(page, "its own past")).to_have_text(re.compile(r"0\.010?%"))
    expect(card(page, "Changes")).to_contain_text(re.compile(r"0\.040?% of .* usually 0\.010?%"))


def test_a_ranking_by_usual_outlasts_a_tried_prior_and_a_past_period(serve, visit):
    server, now = serve(RATE + WATCHED), int(time.time())
    usual = {"amex": 80, "visa": 95}
    times = range(now - 300 * 60, now + 1, 300)
    server.send("events", [counts(name, at, ok) for at in times for name, ok in usual.items()])
    page = visit(server.url, **PHONE)
    groups = card(page, "Groups")
    groups.get_by_label("Rank by").select_option("usual")
    page.get_by_role("button", name="Flat").click()
    expect(tile(page, "on trial")).to_have_text("Flat")
    expect(groups.locator("tbody td:first-child")).to_have_text(["visa", "amex"])
    assert groups.locator(".scroller").evaluate("one => one.scrollWidth <= one.clientWidth")
    page.get_by_role("textbox", name="Since").fill("2020-01-01T00:00")
    expect(groups.get_by_label("Rank by")).to_have_value("trials")
    expect(groups.locator("tbody tr")).to_have_count(2)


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
