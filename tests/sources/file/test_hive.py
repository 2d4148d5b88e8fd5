import gzip
import json
from pathlib import Path

import polars as pl
import pytest

WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": pl.DataFrame.write_excel,
    "csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode())),
}


def save(folder, suffix, **columns):
    Path(folder).mkdir(parents=True)
    WRITERS[suffix](pl.DataFrame(columns), Path(folder, f"part-0.{suffix}"))


def counts(cli, *flags):
    rows = cli("rate", "out/**/part-*", *flags, "--json").json["models"]["rate"]["rows"]
    return {row["group"]["city"]: (row["successes"], row["trials"]) for row in rows}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_folder_gives_a_field_to_a_file_that_lacks_it(cli, suffix):
    save("out/day=2026-03-01/city=S%C3%A3o Paulo", suffix, ok=[1, 0, 1], n=[1, 2, 3])
    save("out/day=2026-03-02/city=Oslo", suffix, ok=[1], n=[4], city=["Bergen"])
    save("out/day=2026-03-02/city=__HIVE_DEFAULT_PARTITION__", suffix, ok=[0], n=[5])
    save("out/day=2026-02-28/city=Rome", suffix, ok=[0], n=[6])
    flags = ["--where", "day>=2026-03-01", "--where", "not(missing(city))", "--time", "day"]
    found = counts(cli, "--success", "ok", "--by", "city", *flags)
    assert found == {"São Paulo": (2, 3), "Bergen": (1, 1)}


def test_the_same_rows_under_another_value_are_other_events(cli):
    for city in ("Oslo", "Rome"):
        save(f"out/city={city}", "csv", user=range(300), ok=[1, 0, 0] * 100)
    for _ in range(2):
        found = counts(cli, "--success", "ok", "--by", "city", "--store", "s.db")
        assert found == {"Oslo": (100, 300), "Rome": (100, 300)}


def test_a_reject_and_a_sample_have_the_folders_fields(cli):
    save("out/city=Oslo", "csv", ok=["yes", "maybe"], n=[1, 2])
    counts(cli, "--success", "ok", "--by", "city", "--store", "s.db")
    mended = json.loads(cli("rejects", "s.db", "--output", "-").out)
    assert mended == {"ok": "maybe", "n": "2", "city": "Oslo"}
    assert "Oslo" in cli("init", "out/*/*.csv").err
