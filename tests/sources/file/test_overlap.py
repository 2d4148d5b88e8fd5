import json
import random

import pytest

from stream_bayes.sources.source import GapError

pytestmark = pytest.mark.slow


def rows(count, seed=0, fields=("user", "variant", "n")):
    chance = random.Random(seed)
    made = (
        {
            "user": f"u{seed}x{n}",
            "variant": chance.choice("AB"),
            "city": f"c{chance.randrange(150)}",
            "n": int(chance.random() < 0.2),
        }
        for n in range(count)
    )
    return [{field: row[field] for field in fields} for row in made]


def table(events):
    return "".join(",".join(map(str, row)) + "\n" for row in [events[0], *map(dict.values, events)])


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def wider(events):
    return [{"extra": f"e{n}", **event} for n, event in enumerate(events)]


ALL, FEW = rows(1_400), rows(1_400, fields=("variant", "n"))
OLD = ALL[:700]
SAME_COLUMNS = {
    "copy": (OLD, OLD),
    "a day later": (OLD, ALL[10:710]),
    "three rows shared": (OLD, ALL[697:]),
    "newest first": (OLD[::-1], ALL[697:][::-1]),
    "shuffled": (OLD, random.Random(0).sample(ALL[300:1_000], 700)),
    "few distinct rows": (FEW[:700], FEW[:700]),
    "few distinct rows, a day later": (FEW[:700], FEW[10:710]),
}
AGAIN = SAME_COLUMNS | {
    "a column more": (OLD, wider(OLD)),
    "a column more, a day later": (OLD, wider(ALL[10:710])),
    "a column less": (wider(OLD), OLD),
    "columns moved": (OLD, rows(700, fields=("n", "user", "variant"))),
    "few distinct rows, a column more": (FEW[:700], wider(FEW[10:710])),
    "few distinct rows, sorted": (FEW[:700], sorted(FEW[:700], key=str)),
}


@pytest.mark.parametrize("save", [table, lines])
@pytest.mark.parametrize(
    ("name", "case"),
    [
        *((name, case) for name in ("export.txt", "export (1).txt") for case in AGAIN),
        *(("march.txt", case) for case in SAME_COLUMNS),
    ],
)
def test_an_export_that_repeats_events_stops_until_it_is_accepted(
    run, saved, tmp_path, save, name, case
):
    old, new = AGAIN[case]
    saved("export.txt", save(old))
    reader = run(tmp_path / "*.txt").read()
    saved(name, save(new))
    if name == "export.txt" and save(old) == save(new):
        assert len(reader.read().values) == len(old)
        return
    with pytest.raises(GapError, match="--id"):
        reader.read()
    assert len(reader.values) == len(old)
    [gap] = reader.open().gaps(reader.offset_ranges)
    reader.models[0].positions[gap.partition] = gap.next_offset, gap.source_id
    assert len(reader.read().read().values) == len(old) + len(new)


@pytest.mark.parametrize("follow", [False, True])
def test_a_copy_stops_the_run_that_reads_the_original(run, saved, tmp_path, follow):
    saved("export.csv", table(OLD))
    saved("export (1).csv", table(OLD))
    reader = run(tmp_path / "*.csv", follow=follow)
    with pytest.raises(GapError, match=r"export\.csv repeats .* from .*export \(1\)\.csv"):
        reader.keep_up()
    assert len(reader.values) == len(OLD)


@pytest.mark.parametrize("name", ["e.csv", "e (1).csv", "f.csv"])
@pytest.mark.parametrize(
    "fields", [("n",), ("variant", "n"), ("city", "variant", "n"), ("user", "n")], ids=str
)
def test_other_events_count_however_few_their_distinct_rows(run, saved, tmp_path, name, fields):
    reader = run(tmp_path / "*/*.csv")
    for seed in range(8):
        saved(f"{seed}/e.csv", table(rows(700, 2 * seed, fields)))
        reader.read()
        saved(f"{seed}/{name}", table(rows(700, 2 * seed + 1, fields)))
    assert len(reader.read().values) == 16 * 700


@pytest.mark.parametrize(
    "pattern", [[1] * 70 + [0] * 630, [1, 0, 0] * 200], ids=["sorted", "cycle"]
)
def test_files_that_follow_one_pattern_both_count(run, saved, tmp_path, pattern):
    for name in "ab":
        saved(f"{name}.csv", table([{"n": n} for n in pattern]))
    assert run(tmp_path / "*.csv").read().numbers == 2 * pattern


@pytest.mark.parametrize("name", ["export.csv", "export (1).csv"])
@pytest.mark.parametrize("new", [ALL[10:710], wider(ALL[10:710])], ids=["later", "wider"])
def test_with_an_id_each_event_counts_once(cli, saved, tmp_path, name, new):
    flags = ["--success", "n", "--id", "user", "--store", str(tmp_path / "s.db"), "--json"]
    saved("export.csv", table(OLD))
    cli("rate", str(tmp_path / "*.csv"), *flags)
    saved(name, table(new))
    for _ in range(2):
        assert cli("rate", str(tmp_path / "*.csv"), *flags).json["models"]["rate"]["events"] == 710


@pytest.mark.parametrize("settings", [{}, {"id": "user"}])
def test_a_file_identity_of_format_1_goes_on_and_still_stops_an_overlap(run, saved, settings):
    def as_in_format_1():
        for name, (end, text) in reader.models[0].positions.items():
            identity = json.loads(text)
            checksum, first, last, *_ = identity[6]
            identity[6] = [checksum, first[:8], last[-8:]]
            reader.models[0].positions[name] = end, json.dumps(identity)

    reader = run(saved("e.csv", table(OLD)), **settings).read()
    as_in_format_1()
    saved("e.csv", table(ALL[:710]))
    assert len(reader.read().values) == 710
    as_in_format_1()
    saved("e.csv", table(ALL[10:720]))
    with pytest.raises(GapError):
        reader.read()


@pytest.mark.parametrize("written", [table, lines])
@pytest.mark.parametrize("name", ["e.txt", "e (1).txt"])
@pytest.mark.parametrize(("time", "is_new"), [(None, False), ("at", False), ("day", True)])
def test_the_same_rows_under_another_date_are_new_only_if_that_is_their_time(
    run, tmp_path, written, name, time, is_new
):
    def export(events, day):
        return written([{**one, "at": 1e9 + n, "day": day} for n, one in enumerate(events)])

    (tmp_path / "e.txt").write_text(export(OLD, "2025-03-01"))
    counted = run(tmp_path / "*.txt", time=time).read()
    (tmp_path / name).write_text(export(ALL, "2025-03-02"))
    if is_new:
        assert len(counted.read().values) == len(OLD) + len(ALL)
    else:
        with pytest.raises(GapError):
            counted.read()
