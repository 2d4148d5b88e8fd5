import json

import pytest

from stream_bayes.engine.worker import gathered
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.sources.file import readers, source
from tests.sources.file.conftest import Run

NUMBERS = range(1_000)
OBJECTS = [f'{{"n":{n}}}' for n in NUMBERS]


@pytest.fixture(autouse=True)
def few_records(monkeypatch):
    for module in (source, readers):
        monkeypatch.setattr(module, "MOST_RECORDS", 50)


def polls(path):
    """The numbers that were read, and the records of each poll."""
    run, sizes = Run(path), []
    run.open()
    while not run.source.caught_up:
        batches = run.source.poll(run.offset_ranges, 0)
        assert all(run.models[0].take(batch, run.settings, "n") for batch in batches)
        sizes.append(sum(len(batch.records.offsets) for batch in batches))
    run.stop()
    return run.numbers, sizes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\n".join(["n", *map(str, NUMBERS)])),
        ("a.jsonl", "\n".join(OBJECTS)),
        ("a.json", f"[{','.join(OBJECTS)}]"),
        ("a.json", json.dumps({"batch": [{"n": n} for n in NUMBERS]}, indent=1)),
        ("a.json", "".join(json.dumps({"n": n}, indent=1) for n in NUMBERS)),
        ("a.csv", "n,note\n" + "".join(f'{n},a "b" c\n' for n in NUMBERS)),
        ("a.csv", 'n,note\n0,"' + "\n" * 170 + '"\n' + "".join(f"{n},a\n" for n in NUMBERS[1:])),
        ("a.jsonl", "\n".join([f'{{"n":0,"note":"{"x" * 2**20}"}}', *OBJECTS[1:]])),
    ],
    ids=["csv", "lines", "array", "batch", "objects", "odd quotes", "many lines", "uneven"],
)
def test_a_batch_has_only_so_many_records(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    numbers, sizes = polls(tmp_path / name)
    assert numbers == list(NUMBERS) and max(sizes) <= 50


def test_the_cap_is_on_records_and_not_on_what_they_hold(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"n": n, "in": [{}] * 20} for n in NUMBERS]))
    assert [size for size in polls(tmp_path / "a.json")[1] if size] == [50] * 20


def test_so_has_a_poll_of_many_small_files(tmp_path):
    for start in NUMBERS[::25]:
        (tmp_path / f"{start:04}.jsonl").write_text("\n".join(OBJECTS[start : start + 25]))
    numbers, sizes = polls(tmp_path / "*.jsonl")
    assert sorted(numbers) == list(NUMBERS) and max(sizes) == 50


def test_a_record_with_more_lines_than_that_is_read_whole(tmp_path):
    (tmp_path / "a.csv").write_text('n,note\n1,a\n2,"' + "line\n" * 200 + '"\n3,b\n')
    assert polls(tmp_path / "a.csv")[0] == [1, 2, 3]


def test_polling_decodes_nothing(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text("\n".join(OBJECTS))
    monkeypatch.delattr(JsonRecords, "decode")
    run = Run(tmp_path / "a.jsonl")
    run.open()
    assert gathered(run.source, lambda: run.source.poll(run.offset_ranges, 0), lambda: 0)
    run.stop()
