"""What an earlier release stored opens whole: its figures, and the state that they go on from."""

import re
import shutil
from contextlib import closing
from json import loads
from pathlib import Path

import pytest

from stream_bayes.store.database import Database
from stream_bayes.store.inbox import Inbox, Post
from stream_bayes.store.schema import FORMAT, PRIMARY_KEYS

pytestmark = pytest.mark.slow

STORES = Path(__file__).with_name("stores")
COUNTS = {"events", "rejected", "duplicates", "trials", "successes", "users", "excluded"}
COUNTED = ("events", "tested", "features", "parameters", "dependence", "late_labels")
WORDS = {"warnings", "summary"}


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def folder(request, tmp_path):
    return shutil.copytree(STORES / f"format-{request.param}", tmp_path, dirs_exist_ok=True)


def figures(report, path=(), but=WORDS):
    """Every leaf by its path, but for warnings and sentences, whose wording is free to change."""
    if not isinstance(report, dict | list):
        return {path: report}
    parts = report.items() if isinstance(report, dict) else enumerate(report)
    inner = (figures(part, (*path, name), but) for name, part in parts if name not in but)
    return {place: leaf for found in inner for place, leaf in found.items()}


def roughly(leaves):
    return {at: pytest.approx(leaf) if type(leaf) is float else leaf for at, leaf in leaves.items()}


def under_format_1_defaults(report, folder, cli):
    """Today's report under that release's defaults. Changes `report` where the changelog says."""
    config = folder / "shop.toml"
    header = r"(?m)^\[(rates|experiments)\..+\]$"
    config.write_text(re.sub(header, '\\g<0>\nprior = "beta:2,2"', config.read_text()))
    now = cli("show", "shop.toml", "--json").json
    # It compared all users, as today's does once they are all mature.
    matured = cli("show", "shop.toml", "--json", "--as-of", "2024-01-01").json
    now["models"]["shop"] = matured["models"]["shop"]
    # Its window began before 16:05:37, a day before the end. Today's begins at the next bucket.
    report["models"]["paid_last_day"]["window"]["start"] = "2023-11-19T16:10:00Z"
    return now


def under_format_2_defaults(report, folder, cli):
    """The prior of groups was worth two trials, about the rate of all."""
    config, prior = folder / "shop.toml", report["models"]["paid"]["rows"][0]["prior_rate"]
    config.write_text(
        config.read_text().replace("[rates.paid]", f'[rates.paid]\nprior = "{prior}:2"')
    )
    return cli("show", "shop.toml", "--json").json


def as_classifiers_report_today(model):
    # It also listed rare values, which may be private.
    model["telling"] = [value for value in model["telling"] if value["events"] >= 100]
    for value in model["telling"]:  # Smoothing now goes by a class's size.
        del value["weight"]
    if not (model.get("weighted") or model["dependence"]):  # Weights are on by default.
        model |= {"weighted": True, "temperature": 1.0}
    model.pop("earlier_accuracy", None)  # It was that of all earlier events.


def test_it_reports_what_it_did_then(folder, cli, request):
    report = loads((folder / "report.json").read_bytes())
    now = cli("show", "shop.toml", "--json").json
    counts = {place: leaf for place, leaf in figures(report).items() if place[-1] in COUNTS}
    counts = {place: count for place, count in counts.items() if "telling" not in place}
    assert counts.items() <= figures(now).items()
    assert {place[-1] for place in counts} == COUNTS

    if request.node.callspec.params["folder"] == 1:
        now = under_format_1_defaults(report, folder, cli)
    elif request.node.callspec.params["folder"] == 2:
        now = under_format_2_defaults(report, folder, cli)
    for name, model in report["models"].items():
        if "telling" in model:
            as_classifiers_report_today(model)
        if "recounting" in model and request.node.callspec.params["folder"] == 2:
            # Until a worker has counted it under today's rules. Its wait had a cap.
            model["recounting"], model["settings"]["crossover"] = True, "first"
            for part in ("rows", "overall"):
                for row, today in zip(model[part], now["models"][name][part], strict=True):
                    if row["wait"] == 7 * 86_400:
                        assert today["wait"] >= row.pop("wait")
            for status in model["experiments"]:
                del status["segment_log_evidence"]
    then, now = figures(report), figures(now)
    assert {place: now.get(place, "gone") for place in then} == roughly(then)


def test_it_goes_on_as_if_every_event_were_read_today(folder, store_url, cli):
    config = (folder / "shop.toml").read_text()
    (folder / "moved.toml").write_text(f'store = "{store_url}"\n{config}')
    (folder / "afresh.toml").write_text(config)
    assert cli("backup", "shop.toml", store_url).code == 0
    with (folder / "events.jsonl").open("a") as file:
        file.write((folder / "later.jsonl").read_text())

    went_on, afresh = (
        cli("run", name, "--until-end", "--json").json["models"]
        for name in ("moved.toml", "afresh.toml")
    )
    posted = went_on.pop("posted")["rows"][0]
    del afresh["posted"]
    assert (posted["successes"], posted["trials"]) == (4, 6)
    assert went_on["paid"]["duplicates"] > 0
    if undone := went_on.pop("undone", None):  # Its first "pro" labels were unlearned.
        now, whole = (
            [row["successes"] for row in m["rows"]] for m in (undone, afresh.pop("undone"))
        )
        assert now == [whole[0], undone["tested"] - whole[0]] != whole
    # A classifier's scores are those of the answers that each release gave. Its counts are whole.
    for models in (went_on, afresh):
        for name in [name for name, model in models.items() if "tested" in model]:
            classes = [(row["group"], row["successes"]) for row in models[name]["rows"]]
            models[name] = {part: models[name][part] for part in COUNTED} | {"classes": classes}
    assert figures(went_on, but={"warnings"}) == roughly(figures(afresh, but={"warnings"}))


def test_its_idempotency_keys_still_hold(folder):
    with closing(Database(str(folder / "shop.db"))) as database:
        assert Inbox(database).post([Post("posts", [b"{}"], "counted")], 0) == [False]


def test_the_newest_fixture_uses_every_table(tmp_path):
    store = shutil.copy(STORES / f"format-{FORMAT}" / "shop.db", tmp_path)
    with closing(Database(store)) as database, database.reading() as connection:
        assert [name for name in PRIMARY_KEYS if not connection.run(f"SELECT 1 FROM {name}")] == []


@pytest.mark.parametrize("folder", [1, 2], indirect=True)
def test_an_experiment_whose_events_are_gone_keeps_them_and_says_what_holds(folder, cli):
    def shop():
        return cli("run", "shop.toml", "--until-end", "--json").json["models"]["shop"]

    config = folder / "shop.toml"
    config.write_text(
        config.read_text().replace('by = "plan"', 'by = "plan"\ncrossover = "exclude"')
    )
    then = loads((folder / "report.json").read_bytes())["models"]["shop"]
    config.write_text(config.read_text().replace("events.jsonl", "new.jsonl"))
    (folder / "new.jsonl").write_text('{"id": 0, "time": 1700000000, "event": "other"}\n')
    for now in (shop(), shop()):
        counts = [[(r["successes"], r["trials"]) for r in one["rows"]] for one in (then, now)]
        assert counts[0] == counts[1]
        assert not now["recounting"]
        assert any("hold for events after 2023-11-2" in warning for warning in now["warnings"])
