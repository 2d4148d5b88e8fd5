import csv

import polars as pl
import pytest

from tests.models.experiment.test_verdicts import users

CONFIG = """
store = "store.db"
[sources.users]
url = "users.csv"
time = "t"
[rates.wins]
source = "users"
success = "won"
[experiments.shop]
source = "users"
unit = "user"
experiment = "test"
variant = "variant"
control = "A"
by = "os"
goals.won = { when = "won", within = "7d" }
"""
TESTS = {"calm": (50, 500), "good": (150, 500), "uneven": (10, 100), "zapped": (2, 500)}


@pytest.fixture
def show(cli, tmp_path):
    (tmp_path / "shop.toml").write_text(CONFIG)
    frames = [users({"A": (50, 500), "B": b}, test=name, os="web") for name, b in TESTS.items()]
    events = pl.concat(frames).with_row_index("user").with_columns(t=pl.lit("2026-03-01 12:00"))
    events.write_csv(tmp_path / "users.csv")
    assert cli("run", "shop.toml", "--until-end").code == 0
    return lambda *flags: cli("show", "shop.toml", *flags)


def test_the_experiments_that_need_attention_come_first(show):
    text = show("shop").out
    lines = [line.split()[:2] for line in text.splitlines() if line.startswith(tuple(TESTS))]
    assert lines == [
        ["zapped", "roll_back"],
        ["uneven", "blocked"],
        ["good", "ship"],
        ["calm", "wait"],
    ]
    assert len(text.splitlines()) < 10
    assert "wins" not in text


def test_one_experiment_says_what_was_counted_and_as_of_when(show):
    text = show("--experiment", "good").out
    assert "Ship B" in text
    assert "won: whether a user has events with won, within 7d of the exposure." in text
    assert "As of 2026-03-01 12:00:00 UTC" in text
    assert not any(other in text for other in ("calm", "uneven", "zapped"))


def test_its_csv_stands_alone(show):
    rows = [*csv.DictReader(show("shop", "--experiment", "good", "--csv").out.splitlines())]
    assert [(row["os"], row["successes"]) for row in rows] == [
        (os, wins) for os in ("(all)", "web") for wins in ("50", "150")
    ]
    assert (rows[1]["decision"], rows[1]["as_of"]) == ("ship", "2026-03-01T12:00:00+00:00")
    assert "within 7d" in rows[1]["counted"]


def test_a_misspelt_name_gets_a_hint(show):
    assert 'Did you mean "good"' in show("--experiment", "goood").err
    assert 'Did you mean "shop"' in show("shpo").err
