import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes.models.classifier.schema import (
    OWN_WIDTH,
    bin_range,
    bins_of,
    numbers_in,
    tokens_in,
    tokens_of,
)


def bin_of(number):
    return int(bins_of(np.array([float(number)]))[OWN_WIDTH, 0])


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Free FREE free!", "free !"),
        ("call 0800-123", "call 0800 - 123 4-digit 3-digit"),
        ("error_404", "error_404 3-digit"),
        ("Ｆｕｌｌ\u00a0ﬁt", "full fit"),
        ("Straße STRASSE ΟΔΟΣ οδος", "strasse οδοσ"),
        ("cafe\u0301 café", "café"),
        ("\u201cIt\u2019s\u201d it's", "\" it ' s"),
        ("很好吃ok", "很 好 吃 很好 好吃 ok"),
        ("好，吃", "好 , 吃"),
        ("नमस्ते दुनिया।", "नमस्ते दुनिया ।"),
        ("yes👍👍", "yes 👍"),
        (" \t\n", ""),
    ],
)
def test_a_text_has_these_tokens(text, tokens):
    assert tokens_of(text) == set(tokens.split())
    assert set(tokens_in(pl.Series([text]))["value"]) == set(tokens.split())


# Characters that this Python knows: polars may know newer ones, and fold them.
characters = st.characters(exclude_categories=["Cs", "Cn"]) | st.sampled_from("好吃한ΣİẞK1 a")


@settings(max_examples=200)
@given(st.lists(st.none() | st.text(characters, max_size=12), min_size=1, max_size=5))
def test_a_column_has_the_tokens_of_its_texts(texts):
    found = tokens_in(pl.Series(texts, dtype=pl.String))
    expected = {(n, token) for n, text in enumerate(texts) for token in tokens_of(text or "")}
    assert set(found.select("event", "value").rows()) == expected
    assert all(found.filter(value=value)["event"].is_sorted() for _, value in expected)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-64, 64).map(float)))
def test_a_column_has_the_bins_of_its_numbers(numbers):
    column = pl.Series([*numbers, None], dtype=pl.Float64)
    read, bins = numbers_in("=" + column.cast(pl.String))
    assert read[:-1].tolist() == numbers and np.isnan(bins[:, -1]).all()
    assert bins[OWN_WIDTH, :-1].tolist() == [bin_of(number) for number in numbers]


@pytest.mark.parametrize(
    ("number", "shown"),
    [
        (0, "0"),
        (1, "1 to 1.091"),
        (0.99, "0.917 to 1"),
        (-8.5, "-8.724 to -8"),
        (1.797e308, "1.648e+308 to inf"),
        (5e-324, "4.941e-324 to 4.941e-324"),
    ],
)
def test_a_bin_is_shown_as_its_range(number, shown):
    assert bin_range(bin_of(number)) == shown
