"""What the page says of a dirty log, of one bad segment, and of what a decision waits for."""

import random
import re
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from stream_bayes import Experiment, Updater
from tests.page.locators import card, row, tile
from tests.page.shop import DAY, PHONE, START

pytestmark = pytest.mark.slow

ORDER = {"when": "event=order", "within": "1d"}
USUAL = {"unit": "user", "experiment": "test", "exposure": "event=view", "variant": "arm"}


def users(arm, count, orders, *, test="t", day=0, place="fr", event="order", total=20):
    common, seen = {"test": test, "arm": arm, "place": place}, START + day * DAY
    return [
        {"user": f"{common} {day} {at}", "event": name, "time": when, **common}
        | {"total": str(total and total + at % 7)}
        for name, many, when in (("view", count, seen), (event, orders, seen + 60))
        for at in range(many)
    ]


@pytest.fixture
def saved(tmp_path, visit):
    """The page of these events, which are complete up to day 5."""

    def open_(*groups, view="", device=None, **settings):
        settings = USUAL | {"control": "A", "goals": {"order": ORDER}} | settings
        as_of = datetime.fromtimestamp(START + 5 * DAY, UTC)
        updater = Updater({"shop": Experiment(as_of=as_of, **settings)}, time="time")
        updater.update([event for group in groups for event in group])
        (tmp_path / "page.html").write_text(updater.report().to_html())
        return visit((tmp_path / "page.html").as_uri() + view, **device or {})

    return open_


@pytest.mark.parametrize("device", [None, PHONE], ids=["desktop", "phone"])
def test_a_failed_check_says_what_to_mend_and_nothing_names_a_winner(saved, device):
    page = saved(
        users("A", 1_000, 100),
        users("B", 600, 200),
        users("B", 400, 120, total=None, place="de"),
        goals={"order": ORDER, "revenue": ORDER | {"sum": "total"}},
        device=device,
    )
    expect(page.locator(".banner")).to_contain_text(re.compile("Blocked.*the check on amounts"))
    checks = card(page, "Checks")
    expect(checks.locator("dt")).to_have_text(["✕ amounts · revenue"])
    expect(checks.locator("dd")).to_contain_text("missing")
    expect(checks.locator("dd")).to_be_in_viewport(ratio=1)
    expect(checks).to_contain_text("✓ split")
    expect(page.get_by_role("main")).not_to_contain_text(re.compile("Better|is better|you look"))


def test_a_broken_segment_has_its_own_shares_beside_a_winner(saved):
    page = saved(
        users("A", 4_000, 400), users("B", 4_000, 800), users("B", 75, 4, place="app"), by="place"
    )
    expect(page.locator(".banner h2")).to_have_text("A segment is blocked · Ship B")
    expect(card(page, "Split check")).to_contain_text(re.compile(r"app Broken.*B100\.0% plan 50"))
    expect(row(card(page, "by segment"), "app")).to_contain_text("Not to be trusted")


def test_the_list_names_winners_flags_harm_in_one_segment_and_its_tiles_add_up(saved):
    page = saved(
        *(users("A", 2_000, 200, test=test) for test in ("plain", "mixed", "old")),
        *(users("B", 2_000, 700, test=test) for test in ("plain", "mixed")),
        users("B", 2_000, 20, test="old"),
        users("A", 400, 200, test="mixed", place="de"),
        users("B", 400, 40, test="mixed", place="de"),
        by="place",
        plans={"old": {"end": "2023-11-15"}},
    )
    listed = card(page, "Experiments")
    expect(row(listed, "plain").locator(".badge")).to_have_text(["Ship B"])
    expect(row(listed, "mixed").locator(".badge")).to_have_text(["Harm in a segment", "Ship B"])
    assert sum(map(int, page.locator(".tile .value").all_inner_texts())) == 3
    expect(tile(page, "Ended badly")).to_have_text("1")
    page.get_by_role("link", name="mixed").click()
    expect(page.locator(".banner.warn")).to_contain_text("B is worse on order for de.")
    page.locator(".banner").get_by_role("link", name="de").click()
    expect(page.locator("#detail h2")).to_have_text("order / de · B")


def test_with_phases_the_levels_give_the_lift_and_say_why(saved):
    page = saved(
        *(users("A", 200, 80), users("B", 1_800, 900)),
        *(users("A", 1_000, 80, day=1), users("B", 1_000, 100, day=1)),
        phases=[
            {"start": "2023-11-14", "split": "A=10,B=90"},
            {"start": "2023-11-15", "split": "A=50,B=50"},
        ],
    )
    goals = card(page, "Each goal")
    expect(goals).to_contain_text("The levels are weighted by phase")
    cells = goals.locator("td.figure").all_inner_texts()
    control, variant, lift = (float(cell.partition("%")[0]) for cell in cells[:3])
    assert lift == 25
    assert variant / control == pytest.approx(1.25, abs=0.01)


def test_with_cuped_the_levels_give_the_lift_and_say_why(saved):
    chance, events = random.Random(1), []
    for at in range(600):
        arm, before = "AB"[at % 2], chance.gammavariate(2, 10)
        total = before * (1.2 if arm == "B" else 1) + chance.random()
        events += [
            {"user": at, "test": "t", "arm": arm, "event": name, "time": time, "total": amount}
            for name, time, amount in (
                ("order", START - DAY, before),
                ("view", START, 0.0),
                ("order", START + 60, total),
            )
        ]
    goals = card(
        saved(events, goals={"spend": ORDER | {"sum": "total", "adjust": "7d"}}), "Each goal"
    )
    expect(goals).to_contain_text("The levels are adjusted for how users differed before")
    cells = goals.locator("td.figure").all_inner_texts()
    control, variant, lift = (float(re.match(r"[+\d.]+", cell)[0]) for cell in cells[:3])
    assert lift == pytest.approx(20, abs=2)
    assert variant / control == pytest.approx(1 + lift / 100, abs=0.002)


def test_the_list_gives_a_blocked_experiment_no_lift(saved):
    page = saved(
        *(users("A", 1_000, 100, test=test) for test in ("clean", "dirty")),
        *(users("B", 1_000, 300, test="clean"), users("B", 1_000, 300, test="dirty", total=None)),
        goals={"order": ORDER, "revenue": ORDER | {"sum": "total"}},
    )
    lifts = card(page, "Experiments").locator("td[data-heading=lift]")
    expect(lifts).to_have_text(["–", re.compile(r"\+200\.0%")])
    expect(card(page, "Experiments")).not_to_contain_text("`")


def test_harm_whose_interval_still_holds_zero_says_why(saved):
    page = saved(
        *(users("A", 400, 60), users("B", 400, 18)),
        *(users(arm, 400, 60, place=place) for arm in "AB" for place in ("de", "it")),
        by="place",
    )
    segments = card(page, "by segment")
    expect(row(segments, "Harmful").locator(".interval")).to_contain_text(re.compile(r"−.*\+"))
    expect(segments).to_contain_text("Great harm has a quicker test")


def test_a_ratios_levels_are_of_its_mature_users(saved):
    page = saved(
        *(users(arm, 70, 70) for arm in "AB"),
        *(users(arm, 70, 70, day=4.5, total=90) for arm in "AB"),
        goals={"basket": ORDER | {"sum": "total", "per": "event=order"}},
    )
    expect(row(card(page, "Each goal"), "basket")).to_contain_text("23.0070 users23.0070 users")


def test_a_wait_says_what_it_waits_for_and_that_the_events_have_stopped(saved):
    refund = {"when": "event=refund", "better": "lower"}
    page = saved(
        *(users("A", 1_000, 100), users("B", 1_000, 300)),
        *(users(arm, 500, 50, place="de", event="refund") for arm in "AB"),
        goals={
            "order": ORDER,
            "soon": refund | {"within": "1d", "margin": "10%"},
            "late": refund | {"within": "30d"},
        },
        planned_users=10_000,
    )
    progress = card(page, "Progress")
    expect(progress).to_contain_text(
        re.compile(r"soon.*its margin takes [\d.]+ times the userslate")
    )
    expect(progress).to_contain_text(re.compile("late.*when the events reach 2023-12-19"))
    expect(progress).to_contain_text("None since 2023-11-19")
    expect(progress).not_to_contain_text(re.compile("Running|Result"))


def test_a_running_test_has_a_date_for_its_margin_and_its_rows_keep_their_order_on_a_phone(
    tmp_path, visit
):
    today = (int(time.time()) - START) / DAY
    refund = {"when": "event=order", "within": "1d", "better": "lower", "margin": "20%"}
    model = Experiment(**USUAL, control="A", goals={"order": ORDER, "refund": refund})
    updater = Updater({"shop": model}, time="time")
    for days_ago in (5, 3, 0.01):
        updater.update([one for arm in "AB" for one in users(arm, 400, 80, day=today - days_ago)])
    (tmp_path / "page.html").write_text(updater.report().to_html())
    page = visit((tmp_path / "page.html").as_uri(), **PHONE)
    expect(card(page, "Progress")).to_contain_text(re.compile(r"Running.*until about 20\d\d-"))
    levels = row(card(page, "Each goal"), "order").locator("td.figure").all()[:4]
    assert len({cell.bounding_box()["y"] for cell in levels}) == 1


def test_a_check_in_doubt_is_not_shown_as_passed(saved):
    checks = card(saved(users("A", 1_000, 300), users("B", 1_160, 200)), "Checks")
    expect(checks.locator("dt")).to_have_text(["? split"])
    expect(checks).not_to_contain_text("✓ split")
