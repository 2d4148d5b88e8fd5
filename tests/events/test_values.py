from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import limits
from stream_bayes.errors import InputError

VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-2, 2),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from([1.0, 0.0, -0.0, 1.234, 2**53 + 1, 2**63, 2**64, 1e16, 1.5e17, 1_700_000_000]),
    st.sampled_from(["e\u0301", "é", "\u212b", "\u1100\u1161"]),
    st.sampled_from(["1", "007", "1.0", "1,0", "1,234", "1.234", " TRUE", "", " ", "a\0", "1e3"]),
    st.sampled_from(["2025-01-31T10:00:00Z", "2025-01-31 10:00", "01/02/2025", "1700000000.5"]),
    st.sampled_from([[1], {"a": 1}, 20250131, 1_700_000_000.25, 1.7000000001234568e18]),
    st.text("01.,\n é", max_size=5),
)


def everything(events, reasons):
    rejections = (
        events.name_rejections("x"),
        events.number_rejections("x"),
        events.time_and_id_rejections,
    )
    columns = events.has("x"), events.text("x"), events.number("x"), events.truth("x"), events.times
    return list(zip(*columns, *(reasons(events, some) for some in rejections), strict=True))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(values=st.lists(VALUES, min_size=2, max_size=6), decimal=st.sampled_from([None, ".", ","]))
def test_a_value_reads_the_same_alone_as_among_others(column, reasons, values, decimal):
    def rows(some):
        return everything(column(some, decimal=decimal, time="x"), reasons)

    assert rows(values) == [rows([value])[0] for value in values]


def test_one_value_has_one_spelling(column, form):
    values = [1, 1.0, "1", " 1 ", "1.00", "007", "7", True, 0.5, "1.10", -0.0, "", None]
    expected = ["1", "1", "1", "1", "1", "007", "7", "true", "0.5", "1.10", "0", None, None]
    assert column(values, form=form).text("x").to_list() == expected


@pytest.mark.parametrize("big", [2**53 + 1, 2**63 + 1, 10**30 + 1])
def test_a_long_id_keeps_every_digit(column, form, big):
    assert column([big, big + 1], form=form).text("x").to_list() == [str(big), str(big + 1)]
    assert column([big, str(big)], form=form).text("x").to_list() == [str(big)] * 2


def test_an_id_that_was_rounded_is_no_name(column, reasons, form):
    events = column(["1.23457E+17", 1.2345678901234568e17, "12e45", "a+b"], form=form)
    rounded = "x is a rounded number, like 1.2E+17: export it as text"
    assert reasons(events, events.name_rejections("x")) == [rounded, rounded, None, None]


def test_what_cannot_be_a_name_has_a_reason(column, reasons):
    longest = "é" * (limits.NAME_BYTES // 2)
    events = column([longest, longest + "a", "a\0b", {"a": 1}, [], None, '{"a": 1}'])
    nested = "x is an object or a list"
    expected = [None, "x is over 1,000 bytes", "x holds a NUL", nested, nested, None, None]
    assert reasons(events, events.name_rejections("x")) == expected
    assert events.text("x")[2] == "a b"


@pytest.mark.parametrize(
    "odd", [" a ", "", "1.0", "a\0", "1.5E+17", "a" * 1001, [1]], ids=lambda odd: repr(odd)[:9]
)
def test_one_odd_value_is_noticed_among_thousands_of_repeats(column, reasons, odd):
    def last(values):
        events = column(values, time="x")
        return everything(events.filter(events.offsets == len(values) - 1), reasons)

    assert last(["a", "b"] * 2_000 + [odd]) == last([odd])


def test_yes_and_no_in_any_spelling(column, form):
    yes, no = [True, "TRUE", 1, 1.0, " Yes ", "t", "Y", "1,0"], [False, "False", 0, "0.0", "NO"]
    truth = column([*yes, *no, "maybe", 2, "10", None], form=form).truth("x")
    assert truth.to_list() == [True] * len(yes) + [False] * len(no) + [None] * 4


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        (" 12.5 ", None, 12.5),
        ("12,5", None, 12.5),
        ("0,125", None, 0.125),
        ("1234,567", None, 1234.567),
        ("1.234,5", None, 1234.5),
        ("1,234.5", None, 1234.5),
        ("1,234,567", None, 1_234_567),
        ("1.234.567", None, 1_234_567),
        ("1\u202f234,5", None, 1234.5),
        ("-1e3", None, -1000),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("1,234", ".", 1234),
        ("12,5", ".", None),
        ("1,2,3", None, None),
        ("inf", None, None),
        ("NaN", None, None),
        ("12 kg", None, None),
    ],
)
def test_numbers_as_people_write_them(column, text, decimal, number):
    assert column([text], decimal=decimal).number("x").to_list() == [number]


def test_a_comma_that_may_be_either_names_the_flag(column, reasons):
    with pytest.raises(InputError, match=r'x: "1,234" may have .* --decimal'):
        column(["2,5", "1,234"], url="prices.csv").number("x")
    stream = column(["2,5", "1,234", "many", None])
    found = reasons(stream, stream.number_rejections("x"))
    assert "--decimal" in found.pop(1)
    assert found == [None, "x is not a number", None]


def test_with_a_decimal_comma_groups_are_those_of_the_clean_file(column):
    text = column(["1,5", "2,000", 1.5, "2.000", "a,b"], decimal=",").text("x")
    assert text.to_list() == ["1.5", "2", "1.5", "2.000", "a,b"]


@pytest.mark.parametrize(
    "dtype", [pl.Float32, pl.Float64, pl.Decimal(9, 3), pl.Categorical, pl.String, pl.Binary]
)
def test_a_typed_column_reads_as_its_text_does(read, dtype):
    events = read(pl.DataFrame({"x": ["1.0", "0.1", None]}).cast(dtype), "x")
    assert events.text("x").to_list() == ["1", "0.1", None]
    assert events.number("x").to_list() == [1, 0.1, None]
    assert events.truth("x").to_list() == [True, None, None]
    assert events.has("x").tolist() == [True, True, False]


def test_values_of_numpy_and_pandas_are_plain_values(column):
    values = [np.int64(1), np.float32(0.1), np.True_, np.str_("a"), Decimal("2.0")]
    missing = [float("nan"), np.float64("nan"), pd.NA, pd.NaT, np.datetime64("NaT")]
    text = column(values + missing, form="dicts").text("x")
    assert text.to_list() == ["1", "0.1", "true", "a", "2"] + [None] * 5


def test_binary_ids_stay_apart(read):
    events = read(pl.DataFrame({"x": [b"\xff\1", b"\xfe\1", b"\0\7", b"ok"]}), "x")
    assert events.text("x").to_list() == ["ff01", "fe01", "0007", "ok"]


def test_nan_in_a_frame_is_missing(read):
    events = read(pl.DataFrame({"x": [float("nan"), 1.0]}), "x")
    assert events.has("x").tolist() == [False, True]
    assert events.text("x").to_list() == [None, "1"]
    assert events.truth("x").to_list() == [None, True]


def test_filtering_keeps_rows_together(read, reasons):
    events = read(
        [{"x": "a", "t": 1}, b"{", {"x": "c", "t": "?"}, {"x": "d", "t": 4}], "x", time="t"
    )
    some = events.filter(np.array([False, True, True, True])).filter(np.array([True, True, False]))
    assert some.offsets.tolist() == [1, 2]
    assert some.text("x").to_list() == [None, "c"]
    assert reasons(some, some.rejections + some.time_and_id_rejections) == [
        "not valid JSON",
        "t is not a time",
    ]


def test_an_empty_batch_has_empty_columns(column, reasons):
    assert everything(column([], time="x", id="x"), reasons) == []


def test_a_placeholder_is_no_id(column, form, reasons):
    placeholders = [
        *("undefined", "null", " NULL ", "None", "NaN", "nan", "nil", "<nil>", "N/A", "#N/A"),
        *("\\N", "[object Object]", "00000000-0000-0000-0000-000000000000", "(not set)", None),
    ]
    names = ["Nan", "Nil", "0", "000", "nullable", "00000000-0000-0000-0000-000000000001"]
    events = column([*placeholders, *names], id="x", form=form)
    assert events.ids.to_list() == [None] * len(placeholders) + names
    expected = ["x is missing"] * len(placeholders) + [None] * len(names)
    assert reasons(events, events.time_and_id_rejections) == expected
    later = events.filter(np.arange(len(events)) > 1)
    assert reasons(later, later.identifier_rejections("x")) == expected[2:]
    assert events.text("x")[0] == "undefined"


@pytest.mark.parametrize(("text", "thousands"), [("12.000", ","), ("12,000", ".")])
def test_a_count_that_may_have_thousands_asks_for_the_mark(column, text, thousands):
    with pytest.raises(InputError, match="--decimal"):
        column(["7", text], url="e.csv", form="csv").count("x")
    assert column([text], decimal=thousands).count("x").to_list() == [12_000]
    assert column([text], decimal=text[2]).count("x").to_list() == [12]


def test_what_is_no_count_is_named(column, form, reasons):
    events = column([12, 12.0, "12.0", "1.200.000", None, "a", -1, 1.5, 1e13, "12.000"], form=form)
    assert events.count("x").to_list()[:4] == [12, 12, 12, 1_200_000]
    *found, doubt = reasons(events, events.count_rejections("x"))
    no_count = "x is not a count from 0 to 1e12"
    assert found == [*[None] * 4, "x is missing", "x is not a number", *[no_count] * 3]
    assert "--decimal" in doubt
