import pytest
import xlsxwriter

from stream_bayes.events.events import read_events
from stream_bayes.sources.file import delimited, readers


def counted(reader):
    """The trials of the rows that count, from where the reading stands."""
    trials = []
    while batches := reader.poll():
        for batch in batches:
            events = read_events(batch.records, ["n", "k"], reader.settings)
            left_out = {
                row
                for _, mask in events.count_rejections("n") + events.count_rejections("k")
                for row in mask.nonzero()[0]
            }
            trials += [n for row, n in enumerate(events.count("n")) if row not in left_out]
    reader.stop()
    return trials


@pytest.mark.parametrize("chunk_bytes", [8, 24, 2**20])
@pytest.mark.parametrize(
    ("rows", "trials"),
    [
        *(
            (f"A,100,5\nB,200,7\n{label},300,12", [100, 200])
            for label in ("Total", "TOTAL:", " grand total", "Sum", "Totals", "All")
        ),
        ("A,100,0\n\ng,n,k\nB,200,0\nTotal,300,0\n", [100, 200]),
        ("A,100,5\nB,200,7\nTotal,150,12\n", [100, 200, 150]),
        ("A,100,5\nB,200,7\nTotal,300,9\n", [100, 200, 300]),
        ("A,100,5\nB,200,7\nC,300,12\n", [100, 200, 300]),
        ("Total,50,1\nShell,100,5\nSum,150,6\n", [50, 100]),
        ("a,1,0\nb,2,1\nX Total,3,1\nc,4,1\nd,5,2\nSubtotal,9,3\nTotal,12,4\n", [1, 2, 4, 5]),
    ],
)
def test_a_row_is_left_out_if_it_is_a_total(run, saved, monkeypatch, chunk_bytes, rows, trials):
    monkeypatch.setattr(readers, "CHUNK_BYTES", chunk_bytes)
    assert counted(run(saved("e.csv", "g,n,k\n" + rows))) == trials


def test_a_total_may_come_in_a_later_run(run, saved):
    reader = run(saved("e.csv", "g,n,k\nA,100,5\nB,200,7\n"))
    assert counted(reader) == [100, 200]
    saved("e.csv", "g,n,k\nA,100,5\nB,200,7\nTotal,300,12\n")
    assert counted(reader) == []


@pytest.mark.parametrize(("last", "rows"), [("Total,2000,200", 200), ("Total,30,2", 201)])
def test_a_file_may_be_longer_than_what_is_kept(run, saved, monkeypatch, small_chunks, last, rows):
    monkeypatch.setattr(delimited, "_KEPT_BYTES", 300)
    assert len(counted(run(saved("e.csv", "g,n,k\n" + "A,10,1\n" * 200 + last)))) == rows


@pytest.mark.parametrize("count", [3, 1_000])
def test_a_sheet_may_end_in_a_total(run, tmp_path, count):
    rows = [["g", "n", "k"], *[["A", 10, 1]] * count, ["Total", 10 * count, count]]
    with xlsxwriter.Workbook(tmp_path / "e.xlsx") as book:
        page = book.add_worksheet()
        for n, row in enumerate(rows):
            page.write_row(n, 0, row)
    assert counted(run(tmp_path / "e.xlsx")) == [10] * count
