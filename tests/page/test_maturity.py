"""What the page says of waiting users, an early warning, a ramp, a plan and a mean."""

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row
from tests.page.shop import DAY, START
from tests.services import Product, eventually

pytestmark = pytest.mark.slow

CONFIG = """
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


def test_waiting_users_harm_and_a_ramp_are_each_named(serve, visit):
    def send(*groups):
        server.send("events", [event for group in groups for event in group])

    server = serve(CONFIG)
    send(users("harm", "A", 0, 100, 1), users("harm", "B", 0, 100, 2))
    send(users("harm", "A", 10, 2_900, 23), users("harm", "B", 10, 2_900, 70))
    page = visit(server.url)
    expect(page.locator(".banner h2")).to_have_text("Early warning · Wait")
    expect(card(page, "Each goal")).to_contain_text("2 of 100")
    expect(card(page, "Progress")).to_contain_text("Waiting5,800 users, until 7 days after")
    expect(card(page, "Where each arm")).to_contain_text("with waiting users")
    expect(page.get_by_role("link", name="shop").get_by_label("needs a look")).to_be_visible()

    # Over both days the arms are even, as planned.
    send(users("ramp", "A", 0, 900, 9), users("ramp", "B", 0, 100, 1))
    send(users("ramp", "A", 1, 100, 5), users("ramp", "B", 1, 900, 45))
    expect(row(card(page, "Experiments"), "harm")).to_contain_text("Early warning")
    page.get_by_role("link", name="ramp").click()
    expect(card(page, "Split check")).to_contain_text("It changed on 2023-11-15")
    expect(card(page, "B minus A")).to_contain_text("this may be bias")


def test_a_mean_is_a_number_and_a_plan_shows_its_progress_and_phases(serve, visit):
    server = serve("""
[experiments.shop]
unit = "user"
variant = "arm"
control = "A"
planned_users = 1000
goals.revenue = { sum = "total", prior = "10:100" }
phases = [
    { start = "2023-11-14", split = "A=75,B=25" }, { start = "2023-11-15", split = "A=50,B=50" },
]
""")
    arms = [("A", 0, 150, 20), ("B", 0, 50, 30), ("A", 1, 50, 20), ("B", 1, 50, 30)]
    server.send(
        "events",
        [
            {**one, "total": mean + (-1) ** at}
            for arm, day, count, mean in arms
            for at, one in enumerate(users("", arm, day, count))
        ],
    )
    page = visit(server.url)
    expect(row(card(page, "Each goal"), "revenue")).to_contain_text("+50.0%+10.00")
    expect(card(page, "Arms").locator("tbody tr").last).to_contain_text("B1003,00030.0020.00")
    expect(card(page, "The prior fades in B")).to_contain_text("MAP 20.00")
    expect(card(page, "Progress")).to_contain_text("300 of the 1,000 users planned")
    expect(card(page, "Split check")).to_contain_text("Phase 1, from 2023-11-14: 200 users")
    expect(card(page, "Split check")).to_contain_text("25.0% plan 25.0%")


def test_figures_under_old_settings_say_that_they_are_being_recounted(serve, visit, tmp_path):
    with serve(CONFIG) as server:
        server.send("events", users("t", "A", 0, 9, 1) + users("t", "B", 0, 9, 2))
        eventually(lambda: server.get("/v1/report").json()["models"]["shop"]["events"] == 21)
    config = tmp_path / "shop.toml"
    config.write_text(config.read_text().replace("7d", "3d"))
    with Product("show", config, "--html", tmp_path / "page.html") as show:
        assert show.wait() == 0, show.err
    page = visit((tmp_path / "page.html").as_uri())
    expect(page.locator(".notice")).to_contain_text("These are the figures under the old ones")
