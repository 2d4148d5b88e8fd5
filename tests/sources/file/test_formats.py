import gzip
import io
import json
import tracemalloc
import zipfile
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, SourceError
from stream_bayes.sources.file.chunks import CHUNK_BYTES

pytestmark = pytest.mark.slow


def events(count):
    return [{"n": n, "note": 'a "b", [c] {d} \\', "in": {"batch": [{}]}} for n in range(count)]


def table(count):
    return pl.DataFrame({"n": range(count), "note": ['a "b",\nc'] * count})


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


FORMATS = {
    "jsonl": lambda count: "".join(json.dumps(one) + "\n" for one in events(count)).encode(),
    "json": lambda count: json.dumps(events(count)).encode(),
    "pretty.json": lambda count: json.dumps(events(count), indent=2).encode() + b"\n",
    "batch.json": lambda count: json.dumps(
        {"context": {"a": [{}]}, "batch": events(count), "sentAt": [1]}, indent=1
    ).encode(),
    "jq.json": lambda count: "\n".join(json.dumps(one, indent=2) for one in events(count)).encode(),
    "csv": lambda count: table(count).write_csv().encode(),
    "tsv": lambda count: table(count).write_csv(separator="\t").encode(),
    "parquet": lambda count: written(table(count).write_parquet),
    "xlsx": lambda count: written(table(count).write_excel),
}
every_format = pytest.mark.parametrize("suffix", FORMATS)
zipped_or_not = pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])


@every_format
@zipped_or_not
def test_a_file_written_again_with_more_rows_adds_only_those(
    run, saved, small_chunks, suffix, pack
):
    reader = run(saved(f"e.{suffix}", pack(FORMATS[suffix](20))))
    assert reader.read().read().numbers == list(range(20))
    saved(f"e.{suffix}", pack(FORMATS[suffix](33)))
    assert reader.read().read().numbers == list(range(33))
    assert reader.rejected == []


@every_format
def test_a_format_is_known_without_its_suffix(run, saved, suffix):
    assert run(saved("export", FORMATS[suffix](3))).read().numbers == [0, 1, 2]


@every_format
@zipped_or_not
def test_a_model_added_later_catches_up(run, saved, small_chunks, suffix, pack):
    reader = run(saved(f"e.{suffix}", pack(FORMATS[suffix](7)))).read()
    later = reader.add_model()
    saved(f"e.{suffix}", pack(FORMATS[suffix](20)))
    assert reader.read().numbers == [int(value) for value in later.values] == list(range(20))


@every_format
@zipped_or_not
def test_stopping_after_every_batch_changes_nothing(run, saved, small_chunks, suffix, pack):
    reader = run(saved(f"e.{suffix}", pack(FORMATS[suffix](12))))
    while reader.poll():
        reader.stop()
    assert reader.numbers == list(range(12))


@every_format
def test_a_dropped_batch_comes_again(run, saved, small_chunks, suffix):
    reader = run(saved(f"e.{suffix}", FORMATS[suffix](12)))
    while reader.open().poll(reader.offset_ranges, 0):
        reader.source.rewind()
        reader.poll()
    assert reader.numbers == list(range(12))


def test_a_bad_line_fails_alone_and_blank_ones_are_no_events(run, saved):
    reader = run(saved("e.jsonl", '[1]\n{"n":1}\r\n\n  \r\n{"n":\n{"n":2}\n{"n"')).read()
    assert reader.numbers == [1, 2]
    assert [record for _, record in reader.rejected] == [b"[1]", b'{"n":', b'{"n"']


@pytest.mark.parametrize("first", ['{"n":', '{"n":1,', "{", "oops", "[1,", "[]"])
def test_a_broken_first_line_does_not_hide_json_lines(run, saved, first):
    reader = run(saved("e", first + '\n{"n":1}\n{"n":2}\n')).read()
    assert (reader.numbers, len(reader.rejected)) == ([1, 2], 1)


def test_a_bad_element_of_an_array_fails_alone(run, saved):
    reader = run(saved("e.json", '[{"n":1}, 7, {"n": nope}, {"n":2},]\n[{"n":3}]')).read()
    assert reader.numbers == [1, 2, 3]
    assert [record for _, record in reader.rejected] == [b"7", b'{"n": nope}']


def test_a_batch_on_one_long_line_is_streamed(run, saved):
    count = CHUNK_BYTES // 40
    reader = run(saved("e.json", json.dumps({"batch": events(count)})))
    assert len(reader.poll()[0].records.offsets) < count
    assert reader.read().numbers == list(range(count))


def test_gzip_members_are_read_one_after_another(run, saved):
    members = gzip.compress(b"n\n1\n") + gzip.compress(b"") + gzip.compress(b"2\n") + b"\0" * 9
    assert run(saved("e.csv.gz", members)).read().numbers == [1, 2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.csv", b"", "it is empty"),
        ("e.jsonl", b" \n\n", "it is empty"),
        ("e.json", b"[]", "it is empty"),
        ("e.csv.gz", gzip.compress(b""), "it is empty"),
        ("e.csv.gz", gzip.compress(FORMATS["csv"](500))[:-30], "gzip data is cut short"),
        ("e.csv.gz", gzip.compress(FORMATS["csv"](500))[:-8] + b"x" * 8, "gzip data is damaged"),
        ("e.json", FORMATS["json"](5)[:-9], "JSON is cut short"),
        ("e.json", FORMATS["json"](5)[:-1], "JSON is cut short"),
        ("e.json", b'[{"n":1}]\n\n {"n":2}', "other JSON beside them"),
        ("e.parquet", FORMATS["parquet"](5)[:-9], "not a whole Parquet file"),
        ("e.xlsx", FORMATS["xlsx"](5)[:-99], "not a whole .xlsx"),
        ("e.zip", written(lambda file: zipfile.ZipFile(file, "w").writestr("a", "b")), "unzip it"),
        ("e.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as plain .xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(run, saved, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        run(saved(name, content)).read()


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("logs/evnts.csv", 'no such file. Did you mean "events.csv"'),
        ("lgs/events.csv", 'no such file. Did you mean "logs"'),
        ("logs/*.jsonl", 'no file matches.*"events.csv"'),
        ("logs", r"is a folder.*logs/\*\.csv"),
    ],
)
def test_a_wrong_path_gets_the_nearest(run, saved, tmp_path, typed, message):
    saved("logs/events.csv", "n\n1\n")
    with pytest.raises(SourceError, match=message):
        run(tmp_path / typed).read()


@pytest.mark.parametrize("start", [b'{"n":"', b'[{"n":"', b"n,m\n1,", b""])
def test_a_gzipped_line_without_an_end_is_refused_in_bounded_memory(run, saved, start):
    path = saved("e.gz", gzip.compress(start) + gzip.compress(b"a" * 2**24) * 200)
    tracemalloc.start()
    with pytest.raises(LimitError, match="has no end"):
        run(path).read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * limits.SEARCH_BYTES


@pytest.mark.parametrize("opening", [b"[", b"[\n", b'[{"n":'])
def test_brackets_without_an_end_are_refused_in_bounded_memory(run, saved, opening):
    path = saved("e.json.gz", gzip.compress(opening * 2**20) * 200)
    tracemalloc.start()
    with pytest.raises(LimitError, match="has no end"):
        run(path).read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_an_element_nested_too_deep_fails_alone(run, saved):
    deep = '{"n":' + "[" * 300_000 + '"]"' + "]" * 300_000 + "}"
    reader = run(saved("e.json", f'[{{"n":1}}, {deep}, {{"n":2}}]')).read()
    assert (reader.numbers, len(reader.rejected)) == ([1, 2], 1)


@pytest.mark.parametrize(
    "shape",
    ['{"n":1}\n{"n":"%s"}\n{"n":2}\n', '[{"n":1},{"n":"%s"},{"n":2}]', "n,m\n1,a\n%s,b\n2,c\n"],
)
def test_a_record_past_the_limit_fails_alone(run, saved, shape):
    reader = run(saved("e", shape % ("a" * limits.RECORD_BYTES))).read()
    assert reader.numbers == [1, 2]
    assert [reason for reason, _ in reader.rejected] == ["record is over 4 MiB"]


def test_lag_falls_and_progress_rises(run, saved, small_chunks):
    path = saved("e.jsonl", FORMATS["jsonl"](10))
    reader = run(path)
    first = reader.poll()[0]
    assert reader.source.lag == first.lag == path.stat().st_size - first.end
    assert reader.source.progress == pytest.approx(first.end / path.stat().st_size)
    reader.keep_up()
    assert (reader.source.lag, reader.source.progress) == (0, 1)


def test_parquet_keeps_its_types_and_nesting(run, tmp_path):
    frame = pl.DataFrame({"n": [2**62 + 1], "in": [{"a": 2}], "raw": [b"\xff"], "all": [[b"\xff"]]})
    frame.write_parquet(tmp_path / "e.parquet")
    assert run(tmp_path / "e.parquet").read().numbers == [2**62 + 1]
    assert run(tmp_path / "e.parquet", field="in.a").read().numbers == [2]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "d/m/yy h:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_a_sheet_gives_each_cell_as_it_was_typed(run, tmp_path):
    cells = [
        "007",
        7,
        1.125,
        True,
        123456789012345,
        "NA",
        "null",
        datetime(2025, 2, 1, 9, 30),
    ]
    rows = [["Export"], [], [" N ", "m"], *([cell, 1] for cell in cells), [], ["last", 2]]
    values = run(workbook(tmp_path / "e.xlsx", Events=rows, Blank=[])).read().values
    assert values[:3] == ["007", "7", "1.125"]
    assert values[3:] == ["true", "123456789012345", "NA", "null", "2025-02-01 09:30:00", "last"]


@pytest.mark.parametrize("above", [[], [[]], [[], ["Export"], []]])
def test_a_column_of_numbers_keeps_every_digit(run, tmp_path, above):
    rows = [*above, [None, "m", "n"], [None, "a", 1e-12], [], [None, "b", 1 / 3]]
    values = run(workbook(tmp_path / "e.xlsx", Events=rows)).read().values
    assert [float(value) for value in values] == [1e-12, 1 / 3]


def test_of_several_sheets_one_must_be_named(run, tmp_path):
    path = workbook(tmp_path / "e.xlsx", May=[["n"], [5]], June=[["n"], [6]])
    with pytest.raises(InputError, match=r'"May", "June".*--sheet'):
        run(path).read()
    with pytest.raises(InputError, match='Did you mean "June"'):
        run(path, sheet="Jun").read()
    may, june = run(path, sheet="May").read(), run(path, sheet="June")
    june.models = may.models
    assert june.read().numbers == [5, 6]


def test_a_sheet_of_notes_beside_the_table_is_passed_over(run, tmp_path):
    path = workbook(tmp_path / "e.xlsx", Notes=[["Read me"], ["n"]], May=[["n", "m"], [5, 1]])
    assert run(path).read().numbers == [5]
