"""Twenty experiments of four variants, two goals and nine segments."""

import re

import pytest
from playwright.sync_api import expect

from tests.page.locators import card, row, title, traces
from tests.page.shop import PHONE, Shop, visits
from tests.services import Product, eventually

pytestmark = pytest.mark.slow

ARMS, COUNTRIES = ("old", "b", "c", "d"), [f"land {at}" for at in range(9)]


def events():
    for test in range(20):
        name, users = f"test-{test:02}", 37 - test
        for arm in ARMS:
            bought = users // 2 if (test, arm) == (3, "b") else users // 10
            refunded = 5 if (test, arm) == (17, "c") else 0
            many = 3 * users if (test, arm) == (5, "d") else users
            for at, country in enumerate(COUNTRIES):
                some = refunded or at % 2
                yield from visits(name, arm, bought, many, refunded=some, country=country)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


@pytest.fixture(scope="module")
def url(folder):
    with Shop(folder) as shop:
        shop.ready().send("visits", sent := [*events()])
        counted = "/v1/report?model=tests&rows=0"
        eventually(lambda: shop.get(counted).json()["models"]["tests"]["events"] == len(sent))
        yield f"{shop.url}/#model=tests"


def test_the_harmful_one_is_first_and_opens_on_the_harm(url, visit):
    page = visit(url)
    listed = card(page, "Experiments").locator("tbody tr")
    expect(listed).to_have_count(20)
    for place, words in enumerate(["test-17.*Stop a variant", "test-05Blocked", "test-03Ship"]):
        expect(listed.nth(place)).to_contain_text(re.compile(words))
    page.get_by_role("link", name="test-17").click()
    expect(page.locator(".banner.bad h2")).to_have_text("Stop c · Wait")
    first = card(page, "Each goal").locator("tbody tr").first
    expect(first).to_contain_text(re.compile(r"refund.*cHarmful2\.2%.*25\.0%.*\+22\.8 pts"))
    expect(card(page, "c minus old")).to_contain_text("↑ worse")
    expect(card(page, "refund, by segment").locator("tbody tr")).to_have_count(27)


def test_a_winner_has_its_lift_as_mle_and_map_and_the_smallest_its_segments(url, visit):
    page = visit(f"{url}&experiment=test-03")
    expect(page.locator(".banner.good h2")).to_have_text("Ship b")
    lifts = card(page, "Each goal").locator("tbody tr").first.locator(".lift")
    expect(lifts.first).to_have_text("+466.7%")
    assert 0 < float(lifts.last.inner_text().strip("+%")) < 466
    expect(card(page, "Split check")).to_contain_text("As planned")
    assert traces(page, "The difference")["difference"]["y"][-1] == pytest.approx(1400 / 34)
    assert list(traces(page, "Each arm's posterior")) == list(ARMS)
    page.goto(f"{url}&experiment=test-19")
    expect(title(page)).to_have_text("tests / test-19")
    expect(card(page, "purchase, by segment").locator("tbody tr")).to_have_count(27)


def test_a_blocked_experiment_shows_nothing_to_be_believed(url, visit):
    page = visit(f"{url}&experiment=test-05&variant=d")
    expect(page.locator(".banner")).to_contain_text("Do not trust these results")
    goals = card(page, "Each goal")
    expect(row(goals, "Not to be trusted")).to_have_count(6)
    expect(goals.locator(".lift").first).to_have_css("text-decoration-line", "line-through")
    expect(card(page, "Split check")).to_contain_text(re.compile("Broken.*50.0%"))
    expect(card(page, "d minus old")).to_contain_text("this may be bias")
    expect(page.get_by_role("main")).not_to_contain_text(re.compile("band holds|beats control"))


def test_each_view_has_an_address_and_an_unknown_one_says_so(url, visit):
    page = visit(url, refused=["status of 422"])
    page.get_by_role("searchbox").fill("test-1")
    page.get_by_role("link", name="test-12").click()
    row(card(page, "Each goal"), "refund").last.click()
    row(card(page, "refund, by segment"), "land 4").first.click()
    detail = page.locator("#detail h2")
    for seen in (page, visit(page.url)):
        seen.reload()
        expect(seen.locator("#detail h2")).to_have_text("refund / land 4 · b")
    page.go_back()
    expect(detail).to_have_text("refund · d")
    page.go_back()
    page.go_back()
    expect(card(page, "Experiments").locator("tbody tr")).to_have_count(10)

    for address, words in [
        ("experiment=test-99", 'no experiment "test-99"'),
        ("experiment=test-01&goal=signup", 'no goal "signup"'),
        ("experiment=test-01&segment=mars", 'no segment "mars"'),
    ]:
        page.goto(f"{url}&{address}")
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(detail).to_have_count(0)


def test_a_failed_request_for_history_leaves_a_message_and_no_other_chart(url, visit):
    page = visit(f"{url}&experiment=test-01", refused=["status of 503"])
    fading = page.get_by_role("img", name="MLE and MAP, as")
    expect(fading).to_be_visible()
    page.route("**/history", lambda route: route.fulfill(status=503, json={"error": "It is away."}))
    page.goto(f"{url}&experiment=test-02")
    expect(page.get_by_role("main")).to_contain_text("could not be loaded. It is away.")
    expect(fading).to_have_count(0)
    page.unroute("**/history")
    expect(fading).to_be_visible()


def test_on_a_phone_the_verdict_is_whole_and_a_tap_shows_its_result(url, visit):
    page = visit(f"{url}&experiment=test-17", **PHONE)
    expect(page.locator(".banner h2")).to_be_in_viewport(ratio=1)
    harm = row(card(page, "Each goal"), "Harmful")
    harm.scroll_into_view_if_needed()
    for part in (".badge", ".interval"):
        expect(harm.locator(part)).to_be_in_viewport(ratio=1)
    row(card(page, "Each goal"), "purchase").last.tap()
    expect(page.get_by_role("heading", name="purchase, by segment")).to_be_in_viewport()
    row(card(page, "by segment"), "land 0").first.tap()
    expect(page.get_by_role("heading", name="purchase / land 0")).to_be_in_viewport()


def test_one_experiment_is_saved_alone_with_its_date_source_and_settings(url, folder, visit):
    flags = ("--experiment", "test-17", "--html", "one.html")
    with Product("show", "shop.toml", "tests", *flags, cwd=folder) as show:
        assert show.wait() == 0, show.err
    text = (folder / "one.html").read_text()
    assert len(text.encode()) < 1_500_000
    assert set(re.findall(r"test-\d+", text)) == {"test-17"}
    page = visit((folder / "one.html").as_uri(), offline=True)
    expect(page.locator(".banner h2")).to_have_text("Stop c · Wait")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["tests!", "Health"])
    about = (
        r"Saved\d{4}-\d\d-\d\d.*Sourceevents posted to visits.*goals\.refundwhen: refunded, better"
    )
    expect(card(page, "What was counted")).to_contain_text(re.compile(about))
    row(card(page, "by segment"), "land 8").last.click()
    assert traces(page, "MLE and MAP")["MLE"]["x"][-1] == 20
