"""A classifier's tables (the prior, features, pairs, widths of bin), and events' entries in them.

An entry is named by its table's stored number and its value, or its two values, with tabs between.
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
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.models.keys import coded, group_key, join_key, split_key
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier.naive_bayes import PRIOR

Values = Sequence[str | None]
"""An event's text, category or number for each feature. `EXACT` may open a number."""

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
_FOLDS["i\u0307"] = "i"  # What the Turkish İ is in lower case.
# The soft hyphen and the word joiners can't be seen, and don't end a word.
_FOLDS |= dict.fromkeys("\xad\u2060\ufeff", "")

WIDTHS = np.array([0.5, 2, 8, 32, 256])
"""A number is counted at several widths at once. Each is so many bins to a doubling."""
OWN_WIDTH = 2
"""The place of the width that is in the feature's own table, and is shown."""
_BINS_PER_DOUBLING = 8
_DOUBLINGS_TO_ONE = 1_250  # Puts the smallest float's bin above zero, which leaves the sign free.
_BIN_OF_ONE = _BINS_PER_DOUBLING * _DOUBLINGS_TO_ONE
TABLES_PER_WIDTH = 1_000_000
"""The stored number of another width's table is its feature's, plus a multiple of this."""
PRIOR_ENTRY = "-1"
"""The name of the entry that every event has. It is its table's stored number too."""
EXACT = "="
"""In a fact, it opens a number. Formats 1 and 2 kept only the bin of the feature's own table."""
# Two values and a class must fit in one key.
_LONGEST_VALUE_BYTES = 180
_PREFIX_LENGTH = 36
_TEXTS_AT_ONCE = 4_096  # Their arrays then fit the processor's cache.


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

    Calling `tokens_of` on each would slow learning. A property test keeps the two equal.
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


def bins_of(numbers: Floats) -> Floats:
    """Width × number. Zero has its own bin. The rest go by their logarithm, so any range fits."""
    widths, doublings = WIDTHS[:, None], np.log2(abs(numbers) + (numbers == 0))
    bins: Floats = np.sign(numbers) * (np.floor(widths * doublings) + widths * _DOUBLINGS_TO_ONE)
    return bins


def numbers_in(facts: pl.Series) -> tuple[Floats, Floats]:
    """The numbers in a column of facts, and their `bins_of`. NaN stands for none."""
    numbers = facts.str.strip_prefix(EXACT).cast(pl.Float64, strict=False).to_numpy(writable=True)
    bins, is_bin = bins_of(numbers), ~facts.str.starts_with(EXACT).fill_null(True).to_numpy()
    bins[:, is_bin] = np.nan
    bins[OWN_WIDTH, is_bin] = numbers[is_bin]
    numbers[is_bin] = bin_centres(numbers[is_bin])
    return numbers, bins


def as_text(bins: Floats) -> pl.Series:
    return pl.Series(bins, nan_to_null=True).cast(pl.Int64).cast(pl.String)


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
    """Which entries some events have, by table and then by event. A text's may repeat."""

    names: pl.Series
    """The distinct entries. The prior's is the first."""
    tables: Indices
    """The table of each distinct entry."""
    entries: Indices
    events: Indices
    numbers: Floats
    """Number feature × event."""


@dataclass(frozen=True)
class FeatureSchema:
    texts: Sequence[str]
    categories: Sequence[str]
    numbers: Sequence[str]
    with_pairs: bool
    numbering: Sequence[int]
    """Each feature's stored number, which stays as others are added and dropped."""

    @cached_property
    def features(self) -> list[str]:
        """Their tables follow the prior's. Then come the pairs', and the other widths'."""
        return [*self.texts, *self.categories, *self.numbers]

    @cached_property
    def columns(self) -> list[str]:
        """What the features are called in a frame of facts."""
        return list(map(str, self.numbering))

    @cached_property
    def first_number(self) -> int:
        return len(self.texts) + len(self.categories)

    @cached_property
    def scored(self) -> int:
        """The tables of the prior and the features."""
        return 1 + len(self.features)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Of features, by their places."""
        single_valued = range(len(self.texts), len(self.features))
        return list(combinations(single_valued, 2)) if self.with_pairs else []

    @cached_property
    def paired(self) -> int:
        """How many of the last features are scored through their pairs."""
        return len(self.features) - len(self.texts) if self.pairs else 0

    @cached_property
    def stored(self) -> list[str]:
        """Each table's stored number."""
        pairs = range(len(self.features), len(self.features) + len(self.pairs))
        others = (width for width in range(len(WIDTHS)) if width != OWN_WIDTH)
        numbers = self.numbering[self.first_number :]
        widths = (own + TABLES_PER_WIDTH * (width + 1) for width in others for own in numbers)
        return [PRIOR_ENTRY, *map(str, [*self.numbering, *pairs, *widths])]

    @cached_property
    def bin_tables(self) -> Indices:
        """Width × number feature."""
        others = np.arange(self.scored + len(self.pairs), len(self.stored))
        own = np.arange(1 + self.first_number, self.scored)
        return np.insert(others.reshape(len(WIDTHS) - 1, len(own)), OWN_WIDTH, own, axis=0)

    @cached_property
    def is_whole(self) -> NDArray[np.bool_]:
        """For each scored table, whether it is a category's or a number's."""
        return np.arange(self.scored) > len(self.texts)

    def entries_of(
        self, rows: Sequence[Values], bins: Sequence[Sequence[float]]
    ) -> tuple[list[str], Indices]:
        """Each event's entries in turn, up to its pairs', and their tables. `bins` are its own."""
        texts, first, stored = len(self.texts), self.first_number, self.stored
        names, tables = [], []
        for row, own in zip(rows, bins, strict=True):
            names.append(PRIOR_ENTRY)
            tables.append(PRIOR)
            for table, text in enumerate(row[:texts], 1):
                tokens = sorted(tokens_of(text or ""))
                names += [f"{stored[table]}\t{_shorten(token)}" for token in tokens]
                tables += [table] * len(tokens)
            keys = {
                place: _shorten(group_key([row[place]]))
                for place in range(texts, first)
                if row[place] is not None
            }
            keys |= {place: str(int(bin_)) for place, bin_ in enumerate(own, first) if bin_ == bin_}
            for place, (one, other) in enumerate(self.pairs, len(self.features)):
                if one in keys and other in keys:
                    keys[place] = f"{keys[one]}\t{keys[other]}"
            names += [f"{stored[place + 1]}\t{key}" for place, key in keys.items()]
            tables += [place + 1 for place in keys]
        return names, np.array(tables)

    def entries_in(self, facts: pl.DataFrame) -> Occurrences:
        """A batch's entries, from a column per feature. Row by row takes twice as long."""
        columns, texts, every = facts.get_columns(), len(self.texts), np.arange(len(facts))
        numbers = [numbers_in(column) for column in columns[self.first_number :]]
        by_width = [[_bins(bins[width]) for _, bins in numbers] for width in range(len(WIDTHS))]
        found = [*map(_tokens, columns[:texts])]
        found += [*map(_whole_values, columns[texts : self.first_number]), *by_width.pop(OWN_WIDTH)]
        found += [_paired(found[i], found[j], len(facts)) for i, j in self.pairs]
        found = [_Table(pl.Series([""]), 0 * every, every), *found, *chain.from_iterable(by_width)]
        sizes = [len(table.values) for table in found]
        tables, starts = np.repeat(np.arange(len(found)), sizes), np.cumsum(sizes) - sizes
        values = pl.concat([table.values for table in found], rechunk=True)
        return Occurrences(
            (pl.Series(self.stored).gather(tables) + "\t" + values).scatter(0, PRIOR_ENTRY),
            tables,
            np.concatenate(
                [one.codes + start for one, start in zip(found, starts.tolist(), strict=True)],
                dtype=np.int32,
            ),
            np.concatenate([table.events for table in found], dtype=np.int32),
            np.array([own for own, _ in numbers]).reshape(len(numbers), len(facts)),
        )

    def tables_and_bins(self, names: pl.Series) -> tuple[Indices, Floats]:
        """Each entry's table, or one past the last if it is dropped, and its bin or NaN."""
        numbers, values = names.str.splitn("\t", 2).struct.unnest()
        tables = places_in(self.stored, numbers, missing=len(self.stored))
        bins = values.cast(pl.Float64, strict=False).to_numpy()
        return tables, np.where(np.isin(tables, self.bin_tables), bins, np.nan)

    def describe(self, name: str) -> tuple[str, str]:
        """A feature's entry as people read it: the field and the value."""
        number, _, value = name.partition("\t")
        place = self.columns.index(number)
        if place >= self.first_number:
            value = bin_range(int(value))
        elif place >= len(self.texts):
            value = split_key(value)[0] or ""
        return self.features[place], value


def places_in(among: Sequence[str], keys: pl.Series, missing: int = -1) -> Indices:
    places = keys.cast(pl.Enum(among), strict=False).to_physical()
    return places.cast(pl.Int64).fill_null(missing).to_numpy()


class _Table(NamedTuple):
    """The occurrences in one table."""

    values: pl.Series
    codes: Indices
    """Each occurrence's place among the values, which are distinct."""
    events: Indices


def _tokens(texts: pl.Series) -> _Table:
    """Splitting at spaces is fast, so only the distinct words go through `tokens_in`."""
    words, parts = pl.Categories.random(), []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        split = texts.slice(start, _TEXTS_AT_ONCE).fill_null("").str.split(" ")
        codes = split.explode().cast(pl.Categorical(words))
        parts.append((start, split.list.len().to_numpy(), codes))
    distinct = words.to_series()
    tokens = tokens_in(distinct).sort("event", maintain_order=True)
    values, token_codes = coded(tokens["value"])
    sizes = np.bincount(tokens["event"].to_numpy(), minlength=len(distinct))
    ends, found, events = sizes.cumsum(), [], []
    for start, by_text, codes in parts:
        own = codes.to_physical().to_numpy().astype(np.intp)
        lengths = sizes[own]
        places = (ends[own] - lengths.cumsum()).repeat(lengths)
        found.append(token_codes[places + np.arange(len(places))].astype(np.int32))
        events.append(
            np.arange(start, start + len(by_text), dtype=np.int32).repeat(by_text).repeat(lengths)
        )
    return _Table(_shortened(values), np.concatenate(found), np.concatenate(events))


def _whole_values(column: pl.Series) -> _Table:
    values, codes = coded(column.drop_nulls())
    events = np.flatnonzero(column.is_not_null().to_numpy())
    return _Table(_shortened(join_key([values], len(values))), codes, events)


def _bins(bins: Floats) -> _Table:
    events = np.flatnonzero(~np.isnan(bins))
    values, codes = np.unique(bins[events], return_inverse=True)
    return _Table(as_text(values), codes, events)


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


def _found(rows: pl.DataFrame, pattern: str) -> pl.DataFrame:
    matches = rows.with_columns(pl.col("value").str.extract_all(pattern))
    return matches.explode("value").drop_nulls()
