"""A Parquet file is known by its values, also under the checksums of earlier releases."""

from datetime import date, datetime, timedelta
from zlib import crc32

import msgspec
import polars as pl
import pytest

from stream_bayes.sources.file import tables
from stream_bayes.sources.source import GapError

ROWS = pl.DataFrame(
    [
        {
            "n": n,
            "text": None if n % 7 == 0 else f"é{n % 3}",
            "time": datetime(2025, 1, 1) + timedelta(seconds=n),
            "yes": n % 2 == 0,
            "amount": n / 4 if n > 50 else None,
            "day": date(2025, 1, 1 + n % 9),
            "inner": {"list": [n]},
            "bytes": b"\xff",
        }
        for n in range(400)
    ]
)


@pytest.fixture
def counted(run, tmp_path, monkeypatch):
    """The first 300 rows, read in other chunks than they will be later."""
    ROWS[:300].write_parquet(tmp_path / "e.parquet")
    monkeypatch.setattr(tables, "_FIRST_ROWS", 13)
    first = run(tmp_path / "e.parquet")
    first.fields = ROWS.columns
    first.read()
    monkeypatch.setattr(tables, "_FIRST_ROWS", 77)
    return first


def as_released(counted):
    positions = counted.models[0].positions
    [(name, (offset, stored))] = positions.items()
    identity = msgspec.json.decode(stored)
    identity[6][0] = crc32(ROWS[:offset].drop("bytes").write_ndjson().encode())
    del identity[6][5]
    positions[name] = offset, msgspec.json.encode(identity).decode()


@pytest.mark.parametrize("is_old", [False, True])
def test_an_export_that_is_saved_again_goes_on(counted, tmp_path, is_old):
    if is_old:
        as_released(counted)
    narrow = ROWS.cast({"n": pl.Int16, "text": pl.Categorical, "time": pl.Datetime("ms")})
    narrow.write_parquet(tmp_path / "e.parquet", compression="snappy", row_group_size=50)
    assert counted.read().numbers == list(range(400))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("is_blank", [False, True])
@pytest.mark.parametrize("column", ROWS.columns[:-1])
def test_any_change_to_a_counted_row_is_noticed(counted, tmp_path, column, is_blank, is_old):
    if is_old:
        as_released(counted)
    other = None if is_blank else pl.col(column).shift()
    changed = pl.when(pl.int_range(400) == 150).then(other).otherwise(column).alias(column)
    ROWS.with_columns(changed).write_parquet(tmp_path / "e.parquet")
    with pytest.raises(GapError, match="has changed where it was already counted"):
        counted.read()


def test_a_table_of_bytes_alone_is_counted_once(run, tmp_path):
    counted = run(tmp_path / "e.parquet")
    for rows in (2, 3):
        pl.DataFrame({"n": [b"1", b"2", b"3"][:rows]}).write_parquet(tmp_path / "e.parquet")
        assert counted.read().numbers == [1, 2, 3][:rows]


def changed_at(row, column):
    return ROWS.with_columns(ROWS[column].clone().scatter(row, ROWS[column][row - 1]))


@pytest.mark.parametrize("later", [["n"], ["n", "yes"], ["n", "text", "yes"]])
@pytest.mark.parametrize(("column", "is_noticed"), [("text", True), ("day", False)])
def test_the_columns_that_were_read_are_compared(run, tmp_path, later, column, is_noticed):
    ROWS[:300].write_parquet(tmp_path / "e.parquet")
    counted = run(tmp_path / "e.parquet")
    counted.fields = ["n", "TEXT"]
    counted.read().fields = later
    changed_at(150, column).write_parquet(tmp_path / "e.parquet")
    if is_noticed:
        with pytest.raises(GapError, match="has changed where it was already counted"):
            counted.read()
    else:
        assert counted.read().numbers == list(range(400))


def test_another_export_that_agrees_in_what_is_read_is_counted_whole(run, tmp_path):
    counted = run(tmp_path / "e.parquet")
    for day, rows in enumerate((100, 150)):
        users = [f"user {day} {n}" for n in range(rows)]
        pl.DataFrame({"n": 1, "user": users}).write_parquet(tmp_path / "e.parquet")
        counted.read()
    assert len(counted.numbers) == 250


def test_columns_that_no_model_reads_are_in_a_reject_and_a_sample(run, tmp_path):
    ROWS.drop("bytes").write_parquet(tmp_path / "e.parquet")
    [batch] = run(tmp_path / "e.parquet").poll()
    records = batch.records
    assert records.frame.columns == ["n"]
    assert msgspec.json.decode(records.raw(5))["text"] == "é2"
    assert records.sample(2)[1]["inner.list"] == [1]
    assert records.decode(["yes"]).columns["yes"].sum() == 200


def test_a_column_stays_compared_while_no_model_reads_it(run, tmp_path):
    counted = run(tmp_path / "e.parquet")
    for rows, counted.fields in ((200, ["n", "text"]), (300, ["n"])):
        ROWS[:rows].write_parquet(tmp_path / "e.parquet")
        counted.read()
    changed_at(150, "text").write_parquet(tmp_path / "e.parquet")
    with pytest.raises(GapError, match="has changed where it was already counted"):
        counted.read()


@pytest.mark.parametrize("rows", [0, 400])
def test_a_reject_of_a_file_that_was_overwritten_has_what_was_read(run, tmp_path, rows):
    ROWS.write_parquet(path := tmp_path / "e.parquet")
    [batch] = run(path).poll()
    ROWS.reverse().head(rows).write_parquet(other := tmp_path / "other")
    path.write_bytes(other.read_bytes())
    assert msgspec.json.decode(batch.records.raw(5))["n"] == batch.records.sample(9)[5]["n"] == 5
