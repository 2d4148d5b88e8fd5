import json
from pathlib import Path

import polars as pl
import pytest

pytestmark = pytest.mark.slow

EVENTS = [
    *[{"event": "Payment", "status": "ok"}] * 5,
    *[{"event": "Payment", "status": "failed"}] * 2,
    {"event": "Payment"},
    {"event": "Visit", "status": "ok"},
]


@pytest.fixture
def check(cli):
    Path("e.jsonl").write_text("".join(json.dumps(event) + "\n" for event in EVENTS) + "{broken\n")

    def check(model, *flags, source='url = "e.jsonl"'):
        Path("c.toml").write_text(f"[sources.e]\n{source}\n[rates.paid]\n{model}\n")
        return cli("check", "c.toml", *flags)

    return check


def test_it_counts_matches_and_rejects_and_stores_nothing(check):
    found = check('where = "event=Payment"\nsuccess = "status=ok"', "--json").json
    model = found["models"]["paid"]
    assert found["sources"] == {"e": 10}
    assert [(c["setting"], c["matches"]) for c in model["conditions"]] == [
        ("where", 8),
        ("success", 6),
    ]
    assert (model["events"], model["skipped"]) == (7, 1)
    assert model["rejects"] == {"not valid JSON": 1, "status is missing": 1}
    assert not list(Path().glob("*.db*"))


def test_a_value_that_no_event_has_gets_the_nearest(check):
    outcome = check('success = "status=OK"')
    assert outcome.code == 0
    assert 'no event meets "status=OK". Did you mean "ok"?' in outcome.out


def test_a_value_in_another_case_is_pointed_out(check):
    Path("e.jsonl").write_text('{"status":"ok","paid":"yes"}\n{"status":"OK","paid":"YES"}\n')
    found = check('success = ["status=ok", "paid=yes"]', "--json").json["models"]["paid"]
    assert found["warnings"] == ['success: "status=ok" takes "OK" for another value.']


def test_a_field_that_no_event_has_is_a_wrong_config(check):
    outcome = check('success = "staus=ok"')
    assert outcome.code == 2
    assert 'rates.paid.success: no event has a field "staus". Did you mean "status"?' in outcome.err


def test_rejecting_every_event_is_a_failure(check):
    outcome = check('success = "status>3"')
    assert outcome.code == 1
    assert "would be rejected: status is not a number" in outcome.out


def test_a_field_that_is_never_yes_or_no_is_a_wrong_config(check):
    outcome = check('success = "status"')
    assert outcome.code == 2
    assert '8 values of "status" are neither yes nor no' in outcome.err
    assert "would be rejected: status is not yes or no" in outcome.out


def test_a_source_that_takes_posts_has_nothing_to_sample(check):
    assert check('success = "ok"', "--json", source='url = "http"').json["sources"] == {"e": None}


def test_it_reads_only_the_start_of_a_long_file(check):
    Path("e.jsonl").write_text((json.dumps({"ok": True, "pad": "x" * 1000}) + "\n") * 30_000)
    assert 10 <= check('success = "ok"', "--json", "--sample", "10").json["sources"]["e"] < 30_000


def test_it_leaves_no_offsets_in_kafka(check, broker):
    topic = broker.topic()
    topic.send([{"ok": True}] * 5)
    source = f'url = "{topic.url}"\ngroup = "checked"'
    assert check('success = "ok"', "--json", source=source).json["sources"] == {"e": 5}
    assert "checked" not in str(broker.admin().list_groups())


def test_a_goal_that_the_sample_does_not_reach_is_not_blamed_alone(cli):
    for event in ("seen", "sold"):
        Path(f"event={event}").mkdir()
        rows = {"user": range(1500), "arm": ["a", "b"] * 750, "email": "x@shop.test"}
        pl.DataFrame(rows).write_parquet(f"event={event}/0.parquet")
    Path("c.toml").write_text(
        '[sources.s]\nurl = "*/*.parquet"\n[experiments.e]\nunit = "user"\nvariant = "arm"\n'
        'control = "a"\ngoal = "event=sold"\nexclude = "contains(email, @staff)"\n'
    )
    warnings = cli("check", "c.toml", "--sample", "10", "--json").json["models"]["e"]["warnings"]
    assert [warning.partition(":")[0] for warning in warnings] == ["exclude", "goal"]
    assert all(warning.endswith("try a larger --sample.") for warning in warnings)


def test_an_empty_column_is_no_hint_for_itself(cli):
    Path("e.csv").write_text("ok,Carrier\nyes,\nno,\n")
    refused = cli("rate", "e.csv", "--success", "ok", "--by", "carrier")
    assert (refused.code, '"Carrier"' in refused.err) == (2, False)
