"""Texts and numbers as discrete values, for one event and for a column.

Stored counts are keyed by these values, so what they are must never change.
"""

import math
import re
import unicodedata
from typing import Any

import numpy as np
import polars as pl

# Ranges and not \w, which Python and polars read differently, and each Unicode version anew.
_SPACES = r"\x00-\x20\x7f-\xa0\xad\u1680\u2000-\u200f\u2028-\u202f\u205f-\u206f\ufe00-\ufe0f\ufeff"
_SIGNS = (
    r"\x21-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7e\xa1-\xbf\xd7\xf7\u060c\u061b\u061f\u06d4\u0964\u0965"
    r"\u2010-\u2bff\u2e00-\u2e7f\u3000-\u303f\ufe10-\ufe6f\uff00-\uffff\U0001f000-\U0001faff"
)
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean: spaces don't mark off their words.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    r"\U00020000-\U0003ffff"
)
_TOKEN = re.compile(f"[^{_SPACES}{_SIGNS}{_UNSPACED}]+|[^{_SPACES}]")
_DIGITS = re.compile("[0-9]+")
_PAIRS = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
# What case folding does beyond lower-casing, in text that is NFKC, and the curly quotes that
# phones and word processors put in place of what was typed.
_FOLDS = {"ß": "ss", "ς": "σ", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
# The soft hyphen and the word joiners can't be seen, and don't end a word.
_FOLDS |= dict.fromkeys("\xad\u2060\ufeff", "")

_BINS_PER_DOUBLING = 8
_BIN_OF_ONE = 10_000  # Puts the smallest float's bin above zero, which leaves the sign free.


def tokens_of(text: str) -> set[str]:
    """Words, signs, the lengths of digit runs and, in unspaced scripts, characters and pairs."""
    if text.isascii():
        text, pairs = text.lower(), []
    else:
        text = unicodedata.normalize("NFKC", text).lower()
        for letter, folded in _FOLDS.items():
            text = text.replace(letter, folded)
        pairs = _PAIRS.findall(text)
    runs = [f"{len(run)}-digit" for run in _DIGITS.findall(text)]
    return {*_TOKEN.findall(text), *runs, *pairs}


def tokens_in(texts: pl.Series) -> pl.DataFrame:
    """`event` and `value`: what `tokens_of` gives for each text, but with repeats.

    Each value's events ascend. Calling `tokens_of` on each text would halve learning's speed;
    a property test keeps the two equal.
    """
    lowered = texts.str.to_lowercase()
    events = (texts.str.len_bytes() != texts.str.len_chars()).arg_true()
    folded = texts[events].str.normalize("NFKC").str.to_lowercase().str.replace_many(_FOLDS)
    rows = lowered.scatter(events, folded).alias("value").to_frame().with_row_index("event")
    runs = _found(rows, _DIGITS.pattern)
    runs = runs.with_columns(pl.col("value").str.len_bytes().cast(pl.String) + "-digit")
    # Matches can't overlap, so every other pair is found in a copy whose runs start one later.
    shifted = folded.str.replace_all(f"[{_UNSPACED}]([{_UNSPACED}]*)", "$1")
    both = pl.DataFrame({"event": events, "value": folded + " " + shifted})
    return pl.concat([_found(rows, _TOKEN.pattern), runs, _found(both, f"[{_UNSPACED}]{{2}}")])


def bin_of(number: float) -> int:
    return int(_bins(float(number)))


def bins_in(numbers: pl.Series) -> pl.Series:
    """Each number's bin, as text."""
    return pl.Series(_bins(numbers.to_numpy()), nan_to_null=True).cast(pl.Int64).cast(pl.String)


def _bins(x: Any) -> Any:
    """For a float or an array. Zero has its own bin; the rest are 9% wide, so any range fits."""
    return np.sign(x) * (np.floor(_BINS_PER_DOUBLING * np.log2(abs(x) + (x == 0))) + _BIN_OF_ONE)


def bin_centres(bins: Any) -> Any:
    """For a bin or an array of them. NaN stays NaN."""
    doublings = (abs(bins) - _BIN_OF_ONE + 0.5) / _BINS_PER_DOUBLING
    return np.sign(bins) * np.exp2(np.minimum(doublings, 1023))


def bin_range(bin_: int) -> str:
    if bin_ == 0:
        return "0"
    start = math.copysign(2 ** ((abs(bin_) - _BIN_OF_ONE) / _BINS_PER_DOUBLING), bin_)
    low, high = sorted([start, start * 2 ** (1 / _BINS_PER_DOUBLING)])
    return f"{low:.4g} to {high:.4g}"


def _found(rows: pl.DataFrame, pattern: str) -> pl.DataFrame:
    matches = rows.with_columns(pl.col("value").str.extract_all(pattern))
    return matches.explode("value").drop_nulls()
