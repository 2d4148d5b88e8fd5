"""What an earlier release stored opens whole: its figures, and the state that they go on from."""

import shutil
from contextlib import closing
from json import loads
from pathlib import Path

import pytest

from stream_bayes.store.database import Database
from stream_bayes.store.inbox import Inbox
from stream_bayes.store.schema import FORMAT, PRIMARY_KEYS

STORES = Path(__file__).with_name("stores")


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def folder(request, tmp_path):
    return shutil.copytree(STORES / f"format-{request.param}", tmp_path, dirs_exist_ok=True)


def figures(report, path=()):
    """Every leaf by its path, but for warnings, whose wording is free to change."""
    if not isinstance(report, dict | list):
        return {path: report}
    parts = report.items() if isinstance(report, dict) else enumerate(report)
    inner = (figures(part, (*path, name)) for name, part in parts if name != "warnings")
    return {place: leaf for found in inner for place, leaf in found.items()}


def roughly(leaves):
    return {at: pytest.approx(leaf) if type(leaf) is float else leaf for at, leaf in leaves.items()}


def test_it_reports_what_it_did_then(folder, cli):
    report = loads((folder / "report.json").read_bytes())
    # Format 1's release also listed rare values, which may be private.
    routing = report["models"]["routing"]
    routing["telling"] = [value for value in routing["telling"] if value["events"] >= 10]
    then = figures(report)
    now = figures(cli("show", "shop.toml", "--json").json)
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
    assert figures(went_on) == roughly(figures(afresh))


def test_its_idempotency_keys_still_hold(folder):
    with closing(Database(str(folder / "shop.db"))) as database:
        assert not Inbox(database).post("posts", [b"{}"], 0, "counted")


def test_the_newest_fixture_uses_every_table(tmp_path):
    store = shutil.copy(STORES / f"format-{FORMAT}" / "shop.db", tmp_path)
    with closing(Database(store)) as database, database.reading() as connection:
        assert [name for name in PRIMARY_KEYS if not connection.run(f"SELECT 1 FROM {name}")] == []
