"""The page as one file, and in a notebook."""

import pytest
from playwright.sync_api import expect

from stream_bayes import Classifier, Rate, Updater
from tests.page.locators import card, row, tab, tile, traces
from tests.page.shop import orders, tickets

pytestmark = pytest.mark.slow

MODELS = {
    "payments": Rate(success="paid", where="not(missing(paid))", by="provider", prior="50%:10"),
    "routing": Classifier(label="team", text="subject"),
}
COUNTS = "arm,ok,user\nold,1,1\nold,0,2\nnew,1,3\nnew,1,4\n"


@pytest.mark.parametrize(
    ("command", "title", "words"),
    [
        ("rate --success ok --prior 50%:4", "The prior fades", "MAP 62.5%"),
        ("experiment --unit user --variant arm --control old --goal ok", "new minus old", "+50.0"),
        ("classify --label ok --category arm", "Accuracy", "Weighted 25.0%"),
    ],
)
def test_a_command_writes_its_page_as_one_file(cli, tmp_path, visit, command, title, words):
    (tmp_path / "events.csv").write_text(COUNTS)
    name, *flags = command.split()
    assert cli(name, "events.csv", *flags, "--html", "page.html").code == 0
    page = visit((tmp_path / "page.html").as_uri(), offline=True)
    expect(card(page, title)).to_contain_text(words)
    expect(page.get_by_role("status")).to_contain_text("Saved 20")
    expect(card(page, "What was counted")).to_contain_text("Sourceevents.csv")
    assert page.get_by_role("heading", name="Try a").count() == 0


def test_a_saved_page_keeps_its_steps_and_its_ranking(cli, tmp_path, visit):
    rows = (
        f"2025-03-0{day},p{at},{int(n < at)}\n"
        for day in (1, 2)
        for at in range(5)
        for n in range(9)
    )
    (tmp_path / "events.csv").write_text("time,provider,ok\n" + "".join(rows))
    flags = "--success ok --by provider --time time --step 1d --top 2 --html page.html"
    assert cli("rate", "events.csv", *flags.split()).code == 0
    page = visit((tmp_path / "page.html").as_uri(), offline=True)
    expect(card(page, "In steps of 1d").locator("tbody tr")).to_have_count(2)
    groups = card(page, "Groups")
    expect(groups.locator("tbody td:first-child")).to_have_text(["p4", "p3"])
    groups.get_by_role("button", name="Show more").click()
    expect(groups.locator("tbody tr")).to_have_count(5)


def test_a_history_that_was_left_out_is_not_drawn_from_another_group(monkeypatch, tmp_path, visit):
    monkeypatch.setattr("stream_bayes.outputs.page.MOST_CURVES", 1)
    updater = Updater(MODELS)
    updater.update([*orders("amex", 1, 2), *orders("visa", 1, 10)])
    (tmp_path / "page.html").write_text(updater.report().to_html())
    page = visit((tmp_path / "page.html").as_uri())
    expect(card(page, "The prior fades")).to_contain_text("MLE 10.0%")
    row(card(page, "Groups"), "amex").click()
    expect(card(page, "The prior fades")).to_contain_text("was not saved")


@pytest.fixture
def notebook(tmp_path, visit):
    def show(report):
        (tmp_path / "notebook.html").write_text(
            f'<meta charset="utf-8">{report._repr_mimebundle_()["text/html"]}'
        )
        return visit((tmp_path / "notebook.html").as_uri(), offline=True)

    return show


def test_a_notebook_shows_a_table_and_the_page_whose_tabs_work(notebook):
    updater = Updater(MODELS)
    updater.update([*orders("</pre><b>visa", 1, 10), *tickets()])
    page = notebook(updater.report())
    expect(page.locator("pre")).to_contain_text("</pre><b>visa")
    frame = page.frame_locator("iframe")
    expect(tile(frame, "MAP")).to_have_text("30.0%")
    assert traces(frame, "MLE and MAP")["MAP"]["y"][-1] == 0.3
    tab(frame, "routing")
    expect(card(frame, "Accuracy")).to_contain_text("Weighted 95.0%")


def test_a_report_is_still_shown_once_its_updater_is_closed(notebook):
    with Updater(MODELS) as updater:
        updater.update([*orders("visa", 1, 10), *tickets()])
        report = updater.report()
    frame = notebook(report).frame_locator("iframe")
    expect(tile(frame, "MAP")).to_have_text("30.0%")
    tab(frame, "routing")
    expect(card(frame, "Accuracy")).to_contain_text("was not saved")


def test_a_saved_page_ranks_and_searches_as_a_live_one_does(tmp_path, visit):
    updater = Updater(MODELS)
    updater.update([one for at in range(60) for one in orders(f"bank {at}", at % 4, 3 + at)])
    (tmp_path / "page.html").write_text(updater.report().to_html())
    for sort, order, end in [("map", "desc", "top"), ("provider", "desc", "bottom")]:
        address = f"#model=payments&sort={sort}&order={order}&search=bank+1"
        page = visit((tmp_path / "page.html").as_uri() + address)
        ranked = updater.report(sort=sort, search="bank 1", **{end: 50})["payments"].rows
        names = card(page, "Groups").locator("tbody td:first-child")
        expect(names).to_have_text([one.group["provider"] for one in ranked])


def test_a_notebook_shows_many_groups_as_a_short_table():
    updater = Updater(MODELS)
    updater.update([{"provider": f"p{at}", "paid": True} for at in range(20_000)])
    assert sum(map(len, updater.report()._repr_mimebundle_().values())) < 20_000


def test_a_saved_experiment_has_only_its_own_warnings(cli, tmp_path, visit):
    rows = [f"{test},{test}{at},{'AB'[at % 2]},1" for test in ("clean", "odd") for at in range(40)]
    (tmp_path / "e.csv").write_text("\n".join(["test,user,arm,ok", *rows, "odd,x,b,1"]))
    (tmp_path / "shop.toml").write_text(
        'sources.e.url = "e.csv"\n[experiments.shop]\nunit = "user"\nexperiment = "test"\n'
        'variant = "arm"\ncontrol = "A"\ngoals.ok = "ok"'
    )
    assert cli("run", "shop.toml", "--until-end", "--html", "all.html").code == 0
    assert cli("show", "shop.toml", "shop", "--experiment", "clean", "--html", "one.html").code == 0
    both = (tmp_path / "all.html").as_uri()
    odd = visit(f"{both}#experiment=odd")
    expect(odd.locator(".notice").first).to_contain_text('"b"')
    expect(odd.locator(".banner")).to_contain_text("split is in doubt")
    expect(card(odd, "Split check").locator(".badge")).to_have_text("In doubt")
    for address in (f"{both}#experiment=clean", (tmp_path / "one.html").as_uri()):
        page = visit(address)
        expect(page.locator(".title")).to_contain_text("clean")
        expect(page.locator(".notice")).to_have_count(0)
