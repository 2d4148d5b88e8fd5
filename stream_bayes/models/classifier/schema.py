"""A classifier's tables, one per feature and per pair, and the entries that events have in them.

An entry is named by its table's number and its value, or its two values, with tabs between.
Texts and numbers become discrete values first. Stored counts are keyed by these, so what they are
must never change.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.models.keys import coded, group_key, join_key, split_key
from stream_bayes.stats.arrays import Floats, Indices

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
# Two values and a class must fit in one key.
_LONGEST_VALUE_BYTES = 180
_PREFIX_LENGTH = 36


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


class Occurrences(NamedTuple):
    """Which entries some events have. Each entry's events ascend, and may repeat."""

    names: pl.Series
    """The distinct entries."""
    tables: Indices
    """The table of each distinct entry."""
    entries: Indices
    events: Indices


@dataclass(frozen=True)
class FeatureSchema:
    texts: Sequence[str]
    categories: Sequence[str]
    numbers: Sequence[str]
    with_pairs: bool

    @cached_property
    def features(self) -> list[str]:
        """A feature's place here is its table's number. The tables of pairs follow."""
        return [*self.texts, *self.categories, *self.numbers]

    @cached_property
    def columns(self) -> list[str]:
        """What the features are called in a frame of facts."""
        return [str(table) for table in range(len(self.features))]

    @cached_property
    def first_number(self) -> int:
        return len(self.texts) + len(self.categories)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        single_valued = range(len(self.texts), len(self.features))
        return list(combinations(single_valued, 2)) if self.with_pairs else []

    @cached_property
    def tables(self) -> int:
        return len(self.features) + len(self.pairs)

    @cached_property
    def paired(self) -> int:
        """How many of the last features are scored through their pairs."""
        return len(self.features) - len(self.texts) if self.pairs else 0

    def entries_of(self, values: Sequence[str | None]) -> list[str]:
        """One event's entries, from its text, category or bin for each feature."""
        texts = len(self.texts)
        keys = {
            table: _shorten(group_key([value]))
            for table, value in enumerate(values[texts:], texts)
            if value is not None
        }
        names = [f"{table}\t{key}" for table, key in keys.items()]
        for table, text in enumerate(values[:texts]):
            names += [f"{table}\t{_shorten(token)}" for token in sorted(tokens_of(text or ""))]
        for table, (first, second) in enumerate(self.pairs, len(self.features)):
            if first in keys and second in keys:
                names.append(f"{table}\t{keys[first]}\t{keys[second]}")
        return names

    def entries_in(self, columns: pl.DataFrame) -> Occurrences:
        """`entries_of` for a batch, from a column per feature. Row by row takes twice as long."""
        found = [
            _tokens(column) if table < len(self.texts) else _whole_values(column)
            for table, column in enumerate(columns)
        ]
        found += [_paired(found[i], found[j], len(columns)) for i, j in self.pairs]
        sizes = [len(table.values) for table in found]
        tables, starts = np.repeat(np.arange(len(found)), sizes), np.cumsum(sizes) - sizes
        values = pl.concat([table.values for table in found], rechunk=True)
        return Occurrences(
            pl.Series(tables).cast(pl.String) + "\t" + values,
            tables,
            np.concatenate([one.codes + start for one, start in zip(found, starts, strict=True)]),
            np.concatenate([table.events for table in found]),
        )

    def tables_and_numbers(self, names: pl.Series) -> tuple[Indices, Floats]:
        """Each entry's table, and the middle of its bin: NaN unless it is a number."""
        tables, values = names.str.splitn("\t", 2).struct.unnest()
        places = tables.cast(pl.Int64).to_numpy()
        bins = values.cast(pl.Float64, strict=False).to_numpy()
        return places, bin_centres(np.where(places >= self.first_number, bins, np.nan))

    def describe(self, name: str) -> tuple[str, str]:
        """A feature's entry as people read it: the field and the value."""
        number, _, value = name.partition("\t")
        table = int(number)
        if table >= self.first_number:
            value = bin_range(int(value))
        elif table >= len(self.texts):
            value = split_key(value)[0] or ""
        return self.features[table], value


class _Table(NamedTuple):
    """The occurrences in one table."""

    values: pl.Series
    codes: Indices
    """Each occurrence's place among the values, which are distinct."""
    events: Indices


def _tokens(texts: pl.Series) -> _Table:
    tokens = tokens_in(texts)
    values, codes = coded(tokens["value"])
    return _Table(_shortened(values), codes, tokens["event"].to_numpy().astype(np.intp))


def _whole_values(column: pl.Series) -> _Table:
    values, codes = coded(column.drop_nulls())
    events = np.flatnonzero(column.is_not_null().to_numpy())
    return _Table(_shortened(join_key([values], len(values))), codes, events)


def _paired(first: _Table, second: _Table, count: int) -> _Table:
    codes = np.full((2, count), -1)
    codes[0, first.events], codes[1, second.events] = first.codes, second.codes
    events = np.flatnonzero(codes.min(axis=0) >= 0)
    both = codes[0, events] * len(second.values) + codes[1, events]
    cells, places = np.unique(both, return_inverse=True)
    firsts, seconds = np.divmod(cells, len(second.values))
    return _Table(
        first.values.gather(firsts) + "\t" + second.values.gather(seconds), places, events
    )


def _shortened(values: pl.Series) -> pl.Series:
    long = (values.str.len_bytes() > _LONGEST_VALUE_BYTES).arg_true()
    return values.scatter(long, list(map(_shorten, values[long]))) if len(long) else values


def _shorten(value: str) -> str:
    """Replace a long value by its prefix and a hash."""
    encoded = value.encode()
    if len(encoded) <= _LONGEST_VALUE_BYTES:
        return value
    return f"{value[:_PREFIX_LENGTH]}…{blake2b(encoded, digest_size=12).hexdigest()}"


def _bins(x: Any) -> Any:
    """For a float or an array. Zero has its own bin; the rest are 9% wide, so any range fits."""
    return np.sign(x) * (np.floor(_BINS_PER_DOUBLING * np.log2(abs(x) + (x == 0))) + _BIN_OF_ONE)


def _found(rows: pl.DataFrame, pattern: str) -> pl.DataFrame:
    matches = rows.with_columns(pl.col("value").str.extract_all(pattern))
    return matches.explode("value").drop_nulls()
