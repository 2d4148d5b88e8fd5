"""What the page says of waiting users, an early warning and a ramp."""

from playwright.sync_api import expect

from tests.page.locators import card, row

START, DAY = 1_699_920_000, 86_400  # The midnight that starts 14 November 2023.
CONFIG = """
listen = "${LISTEN}"
sources.events = { url = "http", time = "time" }

[experiments.shop]
unit = "user"
exposure = "event=view"
experiment = "test"
variant = "arm"
control = "A"
goals.refund = { when = "event=refund", within = "7d", better = "lower" }
"""


def users(test, arm, day, count, refunds=0):
    common, seen = {"test": test, "arm": arm}, START + day * DAY
    return [
        {"user": f"{test} {arm} {day} {at}", "event": event, "time": time, **common}
        for event, many, time in (("view", count, seen), ("refund", refunds, seen + 60))
        for at in range(many)
    ]


def test_waiting_users_harm_and_a_ramp_are_each_named(product, visit, tmp_path):
    def send(*groups):
        events = [event for group in groups for event in group]
        server.post("/v1/sources/events/events", json=events).raise_for_status()

    (tmp_path / "shop.toml").write_text(CONFIG)
    server = product("run", "shop.toml").ready()
    send(users("harm", "A", 0, 100, 1), users("harm", "B", 0, 100, 2))
    send(users("harm", "A", 10, 2_900, 23), users("harm", "B", 10, 2_900, 70))
    page = visit(server.url)
    expect(page.locator(".banner h2")).to_have_text("Early warning on B")
    expect(card(page, "Each goal")).to_contain_text("2 of 100, 2,900 waiting")
    expect(card(page, "Where each arm")).to_contain_text("with waiting users")
    expect(page.get_by_role("link", name="shop").get_by_label("needs a look")).to_be_visible()

    # Over both days the arms are even, as planned.
    send(users("ramp", "A", 0, 900, 9), users("ramp", "B", 0, 100, 1))
    send(users("ramp", "A", 1, 100, 5), users("ramp", "B", 1, 900, 45))
    expect(row(card(page, "Experiments"), "harm")).to_contain_text("1 early warning")
    row(card(page, "Experiments"), "ramp").click()
    expect(card(page, "Split check")).to_contain_text("It changed on 2023-11-15")
    expect(card(page, "B minus A")).to_contain_text("this may be bias")
