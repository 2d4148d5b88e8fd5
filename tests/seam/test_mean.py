"""What a new kind of model gets from its own folder and one line of registration."""

import io
import json

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from stream_bayes import Rate, Updater
from stream_bayes.cli.progress import summary
from stream_bayes.errors import ConfigError
from stream_bayes.models.kinds import KINDS
from tests.page.conftest import browser, visit  # noqa: F401
from tests.page.shop import Shop
from tests.seam.mean import MEAN, Mean
from tests.server.conftest import serve  # noqa: F401
from tests.services.receiver import Receiver

REGISTER = """
from stream_bayes.models.kinds import KINDS
from tests.seam.mean import MEAN
KINDS["means"] = MEAN
"""
MODEL = '[means.heat]\nof = "degrees"\nby = "room"\n'
POSTED = f'sources.probes = {{ url = "http", time = "time" }}\n{MODEL}'
READINGS = [
    {"time": f"2026-03-0{day}T12:00:00Z", "room": room, "degrees": degrees}
    for day, (room, degrees) in enumerate(
        [("attic", 20), ("attic", 25), ("cellar", -4), ("cellar", "warm")], start=1
    )
]
ROWS = [
    {"group": {"room": "attic"}, "readings": 2, "mean": 22.5},
    {"group": {"room": "cellar"}, "readings": 1, "mean": -4.0},
]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(KINDS, "means", MEAN)


@pytest.fixture
def house(tmp_path):
    """Writes house.toml, with these lines first. Its source is a file of the readings."""

    def write(first="", model=MODEL):
        source = 'sources.probes = { url = "readings.jsonl", time = "time" }'
        (tmp_path / "house.toml").write_text(f"{first}\n{source}\n{model}")

    (tmp_path / "readings.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in READINGS))
    write()
    return write


@pytest.fixture
def server(serve):  # noqa: F811
    server = serve(POSTED)
    server.post_events("probes", json=READINGS).raise_for_status()
    server.counted("heat")
    return server


@pytest.fixture
def updater():
    with Updater({"heat": Mean(of="degrees", by="room")}, time="time") as updater:
        updater.update(READINGS)
        yield updater


def test_its_counts_are_stored_and_resumed(cli, house, store_url, tmp_path):
    house(f'store = "{store_url}"')
    report = cli("run", "house.toml", "--until-end", "--json").json["models"]["heat"]
    assert (report["kind"], report["events"], report["total"]) == ("mean", 3, 41)
    assert (report["rows"], report["rejects"]) == (ROWS, {"degrees is not a number": 1})

    with (tmp_path / "readings.jsonl").open("a") as file:
        file.write(json.dumps(READINGS[2] | {"degrees": 10}) + "\n")
    assert cli("run", "house.toml", "--until-end").code == 0
    rows = cli("show", "house.toml", "--json").json["models"]["heat"]["rows"]
    assert rows == [ROWS[0], ROWS[1] | {"readings": 2, "mean": 3}]


def test_its_settings_are_checked_and_its_counts_guarded(cli, house):
    assert cli("run", "house.toml", "--until-end").code == 0
    house(model=MODEL.replace("by =", "bye ="))
    assert 'Did you mean "by"?' in cli("run", "house.toml", "--until-end").err
    house(model=MODEL.replace("degrees", "time"))
    assert '"heat" was counted with of = "degrees"' in cli("run", "house.toml", "--until-end").err


def test_it_has_a_table_that_can_be_sorted(cli, house):
    lines = [line.split() for line in cli("run", "house.toml", "--until-end").out.splitlines()]
    table = lines.index(["room", "readings", "mean"])
    assert lines[table + 1 : table + 3] == [["attic", "2", "22.50"], ["cellar", "1", "-4"]]
    coldest = cli("show", "house.toml", "--json", "--sort", "mean", "--bottom", "1").json
    assert coldest["models"]["heat"]["rows"] == ROWS[1:]


def test_it_publishes_a_sentence(cli, house):
    with Receiver() as receiver:
        house(f'publish.hook = {{ url = "{receiver.url}", on = "estimates" }}')
        assert cli("run", "house.toml", "--until-end").code == 0
    assert {message["text"]: message["figures"] for message in receiver.messages} == {
        "heat, room attic: readings 2, mean 22.5.": ROWS[0],
        "heat, room cellar: readings 1, mean -4.0.": ROWS[1],
    }


def test_it_has_a_live_summary(updater):
    console = Console(file=io.StringIO(), width=80)
    console.print(summary(updater.report(), height=24, width=80))
    assert "heat, room attic readings 2, mean 22.5\n" in console.file.getvalue()


def test_it_is_served_as_json_and_metrics(server):
    assert server.get("/v1/report").json()["models"]["heat"]["rows"] == ROWS
    assert "MeanRow" in server.get("/openapi.json").json()["components"]["schemas"]
    samples = {
        (sample.name, sample.labels.get("by_room")): sample.value
        for family in text_string_to_metric_families(server.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["stream_bayes_mean_mean", "attic"] == 22.5
    assert samples["stream_bayes_mean_readings", "cellar"] == 1
    assert samples["stream_bayes_events_total", None] == 3


@pytest.mark.parametrize("asked", [{"since": "2026-03-02"}, {"step": "1d"}, {"prior": "5%:10"}])
def test_it_refuses_a_query_that_it_does_not_support(server, updater, cli, house, asked):
    [(setting, value)] = asked.items()
    refusal = f"{setting}: it is only for rates"
    answer = server.get("/v1/report", params=asked)
    assert answer.status_code == 422
    assert answer.json()["error"].startswith(refusal)
    with pytest.raises(ConfigError, match=refusal):
        updater.report(**asked)
    assert cli("run", "house.toml", "--until-end").code == 0
    shown = cli("show", "house.toml", f"--{setting}", value)
    assert shown.code != 0
    assert refusal in shown.err


def test_beside_a_rate_it_says_why_a_period_has_none_of_its_rows():
    models = {"heat": Mean(of="degrees"), "attic": Rate(success="room=attic")}
    with Updater(models, time="time") as updater:
        updater.update(READINGS)
        report = updater.report(since="2026-03-02")
    assert (report["attic"].rows[0].trials, list(report["heat"].rows)) == (3, [])
    assert "no figures by period" in report["heat"].warnings[-1]


def test_it_refuses_lookups_and_predictions(server, updater):
    groups = [{"room": "attic"}]
    for route, body, kind in [
        ("estimates", {"groups": groups}, "rate"),
        ("choose", {"groups": groups}, "rate"),
        ("predict", {"features": groups[0]}, "classifier"),
        ("learn", {"features": groups[0], "label": "hot"}, "classifier"),
    ]:
        answer = server.post(f"/v1/models/heat/{route}", json=body)
        assert answer.status_code == 404
        assert answer.json()["error"].startswith(f'"heat" is no {kind}, so ask /v1/report')
    with pytest.raises(ConfigError, match='"heat" is no rate'):
        updater.estimate("heat", groups)
    with pytest.raises(ConfigError, match='"heat" is no classifier'):
        updater.predict("heat", groups[0])


def test_the_page_has_a_plain_view_of_it_live_and_saved(visit, updater, tmp_path):  # noqa: F811
    (tmp_path / "saved.html").write_text(updater.report().to_html())
    with Shop(tmp_path, f'listen = "${{LISTEN}}"\n{POSTED}', prelude=REGISTER) as running:
        live = visit(running.ready().url)
        expect(live.get_by_text("No events yet.")).to_be_visible()
        running.send("probes", READINGS)
        for page in (live, visit((tmp_path / "saved.html").as_uri())):
            expect(page.locator("th")).to_have_text(["room", "readings", "mean"])
            expect(page.locator("td")).to_have_text(["attic", "2", "22.50", "cellar", "1", "−4"])
            expect(page.locator(".tile .value")).to_have_text(["41"])
            page.get_by_role("button", name="mean").click()
            page.get_by_role("button", name="mean").click()
            expect(page.locator("td").first).to_have_text("cellar")
        live.close()
