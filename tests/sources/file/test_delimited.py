import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_bayes.errors import InputError
from stream_bayes.sources.file.delimited import RAGGED, STRAY_QUOTE

SAVED = {
    "semicolons": "n;m\n1;1,5\n2;2,5\n",
    "semicolons and a comma in a name": "n;price, net\n1;a\n2;b\n",
    "tabs": "m\tn\na,b\t1\nc\t2\n",
    "pipes": "n|m\n1|a\n2|b\n",
    "CRLF": 'm,n\r\n"a\r\nb",1\r\nc,"2"\r\n',
    "CR": "m,n\ra,1\rb,2\r",
    "BOM": '\ufeff"n",m\n1,a\n2,b\n',
    "no last newline": 'n,m\n1,a\n2,"b"',
    "empty rows": '\n,\nn,m\n\n1,a\n,\n  \n"",""\n2,b\n\n\n',
    "a title": "Sales, by day\n\nn,m,o\n1,a,b\n2,c,d\n",
    "a title as wide as the table": "Sales, by day\n\nn,m\n1,a\n2,c\n",
    "a title as wide, right above the header": "Sales by day,shop\nn,m\n1,a\n2,c\n",
    "two titles as wide": "Sales, by day\nMade:,today\nn,m\n1,a\n2,c\n",
    "a title padded with commas": "Sales,,\nMade:,today,\n,,\nn,m,o\n1,a,b\n2,c,d\n",
    "a title above semicolons": "Sales, by day\nn;m\n1;a\n2;b\n",
    "a title above one row a column short": "Sales\nn,m,note\n1,a,\n2,b,\n",
    "a title above one column": "Sales by day\n\nn\n1\n2\n",
    "comments above": "# made today\n# by a, b, c\nn,m\n1,a\n2,b\n",
    "Excel's hint": "sep=:\r\nn:m\r\n1:a,b\r\n2:c,d\r\n",
    "spaces": ' m , n \n "a, b" , 1 \n c ,"2" \n',
    "another case": "N,M\n1,a\n2,b\n",
    "another column repeated": "m,n,m\na,1,b\nc,2,d\n",
    "a column repeated exactly": "n,n\n1,1\n2,2\n",
    "an unnamed index": ",n\n0,1\n1,2\n",
    "empty columns": "n,m,,\n1,a,,\n2,b\n",
    "a separator after each row": "n,m\n1,a,\n2,b,\n",
    "the header again": "n,m\n1,a\nn,m\n2,b\n",
    "the header again, with its BOM": "\ufeffn,m\n1,a\n\ufeffn,m\n2,b\n",
    "an inch mark": 'm,n\n5" disk,1\n3" disk,2\n',
    "tabs without quoting": 'm\tn\n"Hi" she said\t1\n"Bye\t2\n',
    "one column": "n\n1\n\n2\n",
    "a name in brackets": "[id],n\na,1\nb,2\n",
    "JSON in the first cell": 'm,n\n"{""a"": 1}",1\n"{}",2\n',
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["e.csv", "e"])
def test_a_table_reads_alike_however_it_was_saved(run, saved, name, how):
    reader = run(saved(name, SAVED[how])).read().read()
    assert (reader.values, reader.rejected) == (["1", "2"], [])


@pytest.mark.parametrize(
    "title", ["Orders, all shops\n", "Orders,March 2025\n", "Shop:,north\n", "Orders,north\n\n"]
)
def test_a_title_as_wide_as_a_table_of_words(run, saved, title):
    rows = "user,n\nann,ok\nbo,failed\ncy,ok\ndi,failed\n"
    assert run(saved("e.csv", title + rows)).read().values == ["ok", "failed"] * 2
    rows = "text,n\nmy card is late,card\nwhat is this fee,fee\n"
    assert run(saved("f.csv", title + rows)).read().values == ["card", "fee"]


@pytest.mark.parametrize(
    "title", ["Orders, all shops\n\n", "Orders, March 2025\n", "Shop:,north\n\n"]
)
@pytest.mark.parametrize("values", [["ok"], ["ok", "failed"]])
def test_a_title_over_a_tiny_table_of_words(run, saved, title, values):
    rows = "".join(f"{value}-user,{value}\n" for value in values)
    assert run(saved("e.csv", f"{title}user,n\n{rows}")).read().values == values


def test_a_wrong_encoding_quotes_nothing_of_the_file(run, saved):
    with pytest.raises(InputError, match="--encoding") as refused:
        run(saved("e.csv", "n,m\n4111 1111,café\n".encode("cp1252"))).read()
    assert "4111 1111" not in str(refused.value)


@pytest.mark.parametrize(
    ("header", "first", "rest", "end"),
    [
        ("full name,n", "N/A", "7", "\n"),
        ("full name,n", "-", "7", "\n"),
        ("name,n", "pending", "7", "\n"),
        ("full name,n", "failed", "ok", "\n"),
        ("name,n", "failed", "ok", "\n\n"),
    ],
)
def test_an_odd_first_row_is_no_header(run, saved, header, first, rest, end):
    text = end.join([header, f"ann,{first}", f"bo,{rest}", f"cy,{rest}", ""])
    assert run(saved("e.csv", text)).read().values == [first, rest, rest]


def test_one_column_may_hold_decimal_commas(run, saved):
    assert run(saved("e.csv", "n\n1,5\n2,5\n3,5\n")).read().values == ["1,5", "2,5", "3,5"]


def test_ids_survive(run, saved):
    ids = ["007", "7", "9007199254740993", "NA", "null"]
    assert run(saved("e.csv", "n,m\n" + "".join(f"{one},a\n" for one in ids))).read().values == ids


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("9", RAGGED),
        ("9,a,b", RAGGED),
        ("9,a,", RAGGED),
        ('9,"a', STRAY_QUOTE),
        ('"9,a', STRAY_QUOTE),
        ('9,"a"b', STRAY_QUOTE),
    ],
)
@pytest.mark.parametrize("last", ["2,b", '2,"b"', '"2",b'])
def test_a_bad_row_is_rejected_alone_with_its_bytes(run, saved, row, reason, last):
    reader = run(saved("e.csv", f"n,m\n1,a\n{row}\n{last}\n3,c\n")).read()
    assert (reader.numbers, reader.rejected) == ([1, 2, 3], [(reason, row.encode())])


def test_a_bad_first_row_does_not_hide_the_header(run, saved):
    reader = run(saved("e.csv", "n,m\n9,a,b,c\n1,a\n")).read()
    assert (reader.numbers, len(reader.rejected)) == ([1], 1)


def test_two_separators_that_both_fit_are_settled_by_the_flag(run, saved):
    path = saved("e.csv", "n;a,b\n1;2,3\n")
    with pytest.raises(InputError, match="--separator"):
        run(path).read()
    assert run(path, separator=";").read().values == ["1"]


@pytest.mark.parametrize("header", ["n,n", "N,N", " n,n "])
def test_a_field_that_names_two_different_columns_is_refused(run, saved, header):
    with pytest.raises(InputError, match="2 columns are called"):
        run(saved("e.csv", f"{header}\n1,2\n")).read()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("rows", [1, 100_000], ids=["at once", "far down"])
def test_another_encoding_has_to_be_named(run, saved, encoding, rows):
    path = saved("e.csv", ("n,m\n" + "a,b\n" * rows + "café,c\n").encode(encoding))
    with pytest.raises(InputError, match=r"e\.csv: it is not utf-8 text.*--encoding"):
        run(path).read()
    assert run(path, encoding=encoding).read().values == ["a"] * rows + ["café"]


@pytest.mark.parametrize("name", ["e.json", "e.jsonl"])
def test_json_in_utf_16_names_the_flag_too(run, saved, name):
    path = saved(name, '{"n":"é"}\r\n'.encode("utf-16"))
    with pytest.raises(InputError, match="--encoding"):
        run(path).read()
    assert run(path, encoding="utf-16").read().values == ["é"]


cells = st.text('ab,"\n é', max_size=6)


@settings(
    derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=150
)
@given(
    rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=12),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    ragged=st.booleans(),
)
def test_what_the_csv_module_writes_comes_back(
    run, saved, small_chunks, rows, quoting, ending, ragged
):
    text = io.StringIO()
    writer = csv.writer(text, quoting=quoting, lineterminator=ending)
    writer.writerows([("m", "n", "o"), *((m, f"<{n}>", m) for m, n in rows), *[("x",)] * ragged])
    reader = run(saved("e.csv", text.getvalue())).read()
    assert (reader.values, len(reader.rejected)) == ([f"<{n}>" for _, n in rows], ragged)


def test_the_only_column_may_hold_its_own_name(run, saved):
    assert run(saved("e.csv", "n\ny\nn\ny\n")).read().values == ["y", "n", "y"]


def test_a_bad_row_below_a_second_header_keeps_its_bytes(run, saved):
    reader = run(saved("e.csv", "n,m\n1,a\n n , m\n2,b,c\n3,c\n")).read()
    assert (reader.numbers, [row for _, row in reader.rejected]) == ([1, 3], [b"2,b,c"])


@pytest.mark.parametrize("separator", ["§", '"'])
def test_a_first_line_that_names_an_impossible_separator_is_refused(run, saved, separator):
    with pytest.raises(InputError, match="one ASCII character"):
        run(saved("a.csv", f"sep={separator}\nn{separator}m\n1{separator}a\n")).read()
