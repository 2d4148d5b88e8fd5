"""No command destroys what it didn't make, or what can't be read again."""

import re
from pathlib import Path

import pytest

from stream_bayes import Rate, StoreError, Updater
from stream_bayes.store import database

RATE = ("--success", "ok", "--json")
CONFIG = 'sources.events.url = "in/*.csv"\nrates.rate.success = "ok"\n'


@pytest.fixture
def files(cli, tmp_path):
    Path("in").mkdir()
    Path("in/a.csv").write_text("ok\n1\n0\n")
    Path("in/empty.csv").touch()
    Path("shop.toml").write_text(CONFIG)
    Path("index.html").write_text("<!doctype html><title>Mine</title>")
    Path("link.html").symlink_to("in/a.csv")
    Path("hard.html").hardlink_to("in/empty.csv")
    Path("store.html").symlink_to("shop.db")
    return lambda: {one: one.read_bytes() for one in tmp_path.rglob("[!.]*") if one.is_file()}


@pytest.mark.parametrize(
    "target",
    [
        *("in/a.csv", "in/../in/empty.csv", "in/later.csv", "link.html", "hard.html", "shop.toml"),
        *("shop.db", "./shop.db-wal", "shop.db-shm", "store.html", "index.html"),
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        ("rate", "in/*.csv", *RATE, "--store", "shop.db", "--html"),
        ("run", "shop.toml", "--until-end", "--html"),
        ("show", "shop.toml", "--html"),
        ("rejects", "shop.toml", "--output"),
    ],
)
def test_an_output_never_lands_on_the_input_the_store_or_another_file(cli, files, command, target):
    before, refused = files(), cli(*command, target)
    assert (refused.code, refused.out, files()) == (2, "", before)
    assert re.search(r"stream-bayes: (html|output): ", refused.err)


@pytest.mark.parametrize("target", ["shop.db", "shop.db-wal", "in/a.csv", "shop.toml"])
def test_nor_does_a_backup(cli, files, target):
    assert cli("run", "shop.toml", "--until-end").code == 0
    before = files()
    assert cli("backup", "shop.toml", target).code
    assert files() == before


def test_a_page_replaces_an_earlier_page(cli, files):
    for name in ("first", "second"):
        stdin = f'{{"ok": 1, "by": "{name}-group"}}'
        assert cli("rate", "-", *RATE, "--by", "by", "--html", "p.html", stdin=stdin).code == 0
    assert "second-group" in Path("p.html").read_text()


def test_looking_makes_no_store_of_a_file_that_was_emptied(cli, files):
    Path("shop.db").touch()
    before = files()
    assert "There is no store" in cli("show", "shop.toml").err
    assert files() == before


def events_in(store):
    with Updater({"rate": Rate(success="ok")}, store) as updater:
        return updater.report()["rate"].events


@pytest.mark.parametrize("fed_by", ["stdin", "library"])
def test_reset_backs_up_what_cannot_be_read_again(cli, store_url, fed_by):
    if fed_by == "stdin":
        assert cli("rate", "-", *RATE, "--store", store_url, stdin='{"ok": 1}').code == 0
    else:
        with Updater({"rate": Rate(success="ok")}, store_url) as updater:
            updater.update({"ok": 1})
    backup = re.search(r"backed up to (.+)", cli("reset", store_url, "rate").err)[1]
    assert (events_in(backup), events_in(store_url)) == (1, 0)


def test_reset_needs_no_backup_for_files(cli, files):
    assert cli("run", "shop.toml", "--until-end").code == 0
    before = files().keys()
    assert cli("reset", "shop.toml", "rate").code == 0
    assert files().keys() == before


def test_if_the_backup_fails_nothing_is_reset(cli, store_url, tmp_path, monkeypatch):
    def fail(*_):
        raise StoreError("the disk is full")

    cli("rate", "-", *RATE, "--store", store_url, stdin='{"ok": 1}')
    monkeypatch.setattr(database, "pages", fail)
    failed = cli("reset", store_url, "rate")
    assert (failed.code, events_in(store_url)) == (1, 1)
    assert "nothing was reset" in failed.err
    assert not list(tmp_path.glob("*before-reset*"))
