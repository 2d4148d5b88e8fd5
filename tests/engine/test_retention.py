"""By default, nothing that a right count depends on is forgotten."""

import json

import pytest

from stream_bayes import Classifier, Experiment, Rate, limits
from stream_bayes.engine.maintenance import Maintenance

START, DAY = 1_600_000_000, 86_400


def write(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))


def export(first_day, days=90):
    return [
        {"id": f"{day}-{n}", "t": START + day * DAY + n, "ok": n < 3}
        for day in range(first_day, first_day + days)
        for n in range(10)
    ]


def test_overlapping_exports_count_each_id_once(cli, tmp_path):
    for day in (0, 1):
        write(tmp_path / f"{day}.jsonl", export(day))
        flags = ("--success", "ok", "--time", "t", "--id", "id", "--store", "s.db", "--json")
        found = cli("rate", f"{day}.jsonl", *flags).json["models"]["rate"]
    assert (found["events"], found["duplicates"], found["warnings"]) == (910, 890, [])


def test_orders_wait_for_exposures_that_come_in_a_later_run(cli, tmp_path):
    users = [{"u": n, "t": START + n // 2 * DAY} for n in range(180)]
    write(tmp_path / "orders.jsonl", [user | {"won": 1, "v": None} for user in users])
    write(tmp_path / "views.jsonl", [user | {"v": "A"} for user in users])
    (tmp_path / "a.toml").write_text("""
        sources.s = { url = "in/*.jsonl", time = "t" }
        experiments.e = { unit = "u", variant = "v", control = "A", goal = "won", exposure = "v=A" }
    """)
    (tmp_path / "in").mkdir()
    write(tmp_path / "in" / "first.jsonl", [{"u": "x", "v": "A", "t": START}])
    for name in ("orders.jsonl", "views.jsonl"):
        (tmp_path / name).rename(tmp_path / "in" / name)
        found = cli("run", "a.toml", "--until-end", "--json").json["models"]["e"]
    assert found["rows"][0]["successes"] == 180


def test_without_times_a_conversion_outlasts_a_month(open_engine):
    engine = open_engine(Experiment(unit="u", variant="v", control="A", goal="c"))
    for days, event in ((0, {"c": 1}), (29, {"c": 1}), (2, {"v": "A"})):
        engine.now += days * DAY
        Maintenance(engine.committer).run()
        engine.commit([event | {"u": 1}])
    assert engine.report().rows[0].successes == 1


def test_a_rejected_event_counts_once_it_is_mended(open_engine):
    engine = open_engine(
        {"m": Rate(success="y"), "c": Classifier(label="y", category="x")}, id="id"
    )
    full = [{"id": -n - 1, "x": 1, "y": f"class {n}"} for n in range(limits.CLASSES - 1)]
    engine.commit([*full, {"id": 0, "x": 1, "y": "no"}, {"id": 1, "x": 1, "y": "maybe"}])
    engine.commit([{"id": 1, "x": 1, "y": "no"}])
    assert (engine.report().events, engine.report("c").events) == (2, limits.CLASSES + 1)


@pytest.mark.parametrize(
    ("name", "url", "events"),
    [("new", "a.jsonl", 10), ("old", "b.jsonl", 10), ("new", "b.jsonl", 11)],
)
def test_a_source_keeps_its_ids_while_its_name_or_its_path_stays(cli, tmp_path, name, url, events):
    def run(name, url):
        source = f'sources.{name} = {{ url = "{url}", id = "id" }}'
        (tmp_path / "a.toml").write_text(f'{source}\nrates.r = {{ success = "ok" }}')
        return cli("run", "a.toml", "--until-end", "--json").json["models"]["r"]["events"]

    write(tmp_path / "a.jsonl", export(0, 1))
    assert run("old", "a.jsonl") == 10
    with (tmp_path / url).open("a") as file:
        file.write(json.dumps(export(0, 1)[4]) + "\n")
    assert run(name, url) == events
