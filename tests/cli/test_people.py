"""What `explain`, `export` and `erase` say when a person or a name is not as expected."""

import pytest

CONFIG = """
store = "store.db"
sources.events = { url = "events.csv", time = "t" }
[experiments.shop]
unit = "user"
exposure = "event=saw"
experiment = "test"
variant = "variant"
control = "A"
goals.back = { when = "event=came", after = "7d", within = "14d" }
plans.pricing.start = "2026-04-01"
"""
EVENTS = """t,user,event,test,variant
2026-03-01,ada,saw,pricing,A
2026-03-02,ada,saw,banner,A
2026-03-10,ada,came,,
"""


@pytest.fixture(autouse=True)
def counted(cli, tmp_path):
    (tmp_path / "shop.toml").write_text(CONFIG)
    (tmp_path / "events.csv").write_text(EVENTS)
    cli("run", "shop.toml", "--until-end")


def test_explain_says_why_an_exposure_does_not_count(cli):
    found = cli("explain", "shop.toml", "shop", "--unit", "ada", "--json").json
    assert found["summary"] == (
        'They count in 1 experiment. An exposure to "pricing" lies outside its start and end.'
    )
    assert found["experiments"][0]["why"][1] == (
        "back: yes, from their events from 7d after the exposure to 14d after it. "
        "They are not mature yet."
    )


def test_a_start_after_every_exposure_is_named_as_the_cause(cli, tmp_path):
    (tmp_path / "shop.toml").write_text(CONFIG + 'start = "2027-03-01"')
    found = cli("run", "shop.toml", "--until-end", "--json").json["models"]["shop"]
    assert "exposure between `start` and `end`" in found["warnings"][0]


def test_a_mistyped_id_is_not_called_erased(cli):
    assert "Check its spelling" in cli("erase", "shop.toml", "--unit", "adda").err
    assert "Erased" in cli("erase", "shop.toml", "--unit", "ada").err


def test_export_writes_no_csv_under_another_formats_name(cli, tmp_path):
    assert "Name a .csv" in cli("export", "shop.toml", "shop", "--output", "users.xlsx").err
    assert not (tmp_path / "users.xlsx").exists()
