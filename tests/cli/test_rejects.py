import csv
import json
from pathlib import Path

import pytest

LINES = [
    '{"id": 1, "ok": true, "fast": true}',
    '{"id": 2, "ok": "maybe", "fast": true}',
    '{"id": 3, "ok": "maybe", "fast": "maybe"}',
    "=HYPERLINK(1) [red]\x1b[2J",
]


@pytest.fixture
def counted(cli):
    Path("in-1.jsonl").write_text("\n".join(LINES) + "\n")
    Path("c.toml").write_text(
        '[sources.e]\nurl = "in-*.jsonl"\nid = "id"\n'
        '[rates.ok]\nsuccess = "ok"\n[rates.fast]\nsuccess = "fast"\n'
    )
    assert cli("run", "c.toml", "--until-end").code == 0


def test_they_are_listed_by_model_and_reason(cli, counted):
    listed = cli("rejects", "c.toml", "--json").json["rejects"]
    assert [(row["model"], row["reason"], row["events"], row["kept"]) for row in listed] == [
        ("fast", "fast is not yes or no", 1, 1),
        ("fast", "not valid JSON", 1, 1),
        ("ok", "ok is not yes or no", 2, 2),
        ("ok", "not valid JSON", 1, 1),
    ]
    assert (listed[2]["position"], listed[2]["example"]) == (len(LINES[0]) + 1, LINES[1])
    assert "=HYPERLINK(1) [red]\\x1b[2J" in cli("rejects", "c.db").out


def test_mended_and_sent_again_each_counts_once(cli, counted):
    written = cli("rejects", "c.toml", "--reason", "yes or no", "--output", "-").out
    assert sorted(written.splitlines()) == LINES[1:3]
    Path("in-2.jsonl").write_text(written.replace('"maybe"', "false"))
    models = cli("run", "c.toml", "--until-end", "--json").json["models"]
    counts = {
        name: (m["rows"][0]["successes"], m["rows"][0]["trials"]) for name, m in models.items()
    }
    assert counts == {"ok": (1, 3), "fast": (2, 3)}


def test_equal_events_of_one_envelope_are_each_written(cli):
    Path("e.jsonl").write_text(json.dumps({"batch": [{"ok": 1}, {"ok": 7}, {"ok": 7}]}) + "\n")
    assert cli("rate", "e.jsonl", "--success", "ok", "--store", "s.db").code == 0
    assert cli("rejects", "s.db", "--output", "-").out == '{"ok": 7}\n' * 2


def test_a_table_of_them_holds_no_formula(cli, counted):
    assert cli("rejects", "c.toml", "ok", "--output", "bad.csv").code == 0
    with Path("bad.csv").open(encoding="utf-8-sig", newline="") as file:
        records = [row["record"] for row in csv.DictReader(file)]
    assert records == [*LINES[1:3], f"'{LINES[3]}"]


def test_no_file_is_overwritten(cli, counted):
    assert cli("rejects", "c.toml", "--output", "in-1.jsonl").code == 2
    assert Path("in-1.jsonl").read_text().splitlines() == LINES


def test_an_unknown_model_gets_the_nearest(cli, counted):
    refused = cli("rejects", "c.toml", "fats")
    assert (refused.code, 'Did you mean "fast"?' in refused.err) == (2, True)


def test_before_any_run_there_are_none(cli):
    Path("c.toml").write_text('[sources.e]\nurl = "http"\n[rates.ok]\nsuccess = "ok"\n')
    assert cli("rejects", "c.toml", "ok", "--json").json == {"rejects": []}
    assert not Path("c.db").exists()


def test_a_broken_cell_is_rejected_only_by_the_model_that_reads_it(cli):
    Path("cells.csv").write_text('ok,more\nyes,"{""paid"": true}"\nno,"{""paid"": tr"\n')
    Path("cells.toml").write_text(
        '[sources.s]\nurl = "cells.csv"\n'
        '[rates.ok]\nsuccess = "ok"\n[rates.paid]\nsuccess = "more.paid"\n'
    )
    models = cli("run", "cells.toml", "--until-end", "--json").json["models"]
    counts = {name: (model["events"], model["rejected"]) for name, model in models.items()}
    assert counts == {"ok": (2, 0), "paid": (1, 1)}
