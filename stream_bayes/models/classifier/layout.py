"""A classifier's tables, one per feature and per pair, and the entries that events have in them.

An entry is named by its table's number and its value, or its two values, with tabs between.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_bayes.models.classifier.values import bin_range, tokens_in, tokens_of
from stream_bayes.models.keys import group_key, split_key
from stream_bayes.stats.running import Indices

# Two values and a class must fit in one key.
_LONGEST_VALUE_BYTES = 180
_START_KEPT = 36


class Occurrences(NamedTuple):
    """Which entries some events have. A token that a text repeats occurs more than once."""

    names: pl.Series
    """The distinct entries."""
    tables: Indices
    """The table of each distinct entry."""
    entries: Indices
    events: Indices


@dataclass(frozen=True)
class Layout:
    texts: Sequence[str]
    categories: Sequence[str]
    numbers: Sequence[str]
    with_pairs: bool

    @cached_property
    def features(self) -> list[str]:
        """A feature's place here is its table's number. The tables of pairs follow."""
        return [*self.texts, *self.categories, *self.numbers]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        single_valued = range(len(self.texts), len(self.features))
        return list(combinations(single_valued, 2)) if self.with_pairs else []

    @cached_property
    def tables(self) -> int:
        return len(self.features) + len(self.pairs)

    @cached_property
    def independent(self) -> int:
        """How many tables, from the first, count on their own and not through pairs."""
        return len(self.texts) if self.pairs else len(self.features)

    def entries_of(self, values: Sequence[str | None]) -> list[str]:
        """One event's entries, from its text, category or bin for each feature."""
        names: list[str] = []
        for table, value in enumerate(values):
            if value is None:
                continue
            if table < len(self.texts):
                names += map(f"{table}\t".__add__, _fitted(tokens_of(value)))
            else:
                names.append(f"{table}\t{_fit(group_key([value]))}")
        if self.pairs:
            keys = [value and _fit(group_key([value])) for value in values]
            for table, (first, second) in enumerate(self.pairs, len(self.features)):
                if keys[first] and keys[second]:
                    names.append(f"{table}\t{keys[first]}\t{keys[second]}")
        return names

    def entries_in(self, columns: pl.DataFrame) -> Occurrences:
        """The same for many events, from a column for each feature."""
        found: list[tuple[list[str], Indices, Indices]] = []
        codes = {}
        for table, column in enumerate(columns):
            if table < len(self.texts):
                tokens = tokens_in(column)
                values, entries = _coded(tokens["value"])
                found.append((_fitted(values), entries, tokens["event"].to_numpy().astype(np.intp)))
            else:
                values, codes[table] = _coded(column)
                events = np.flatnonzero(codes[table] >= 0)
                values = [_fit(group_key([value])) for value in values]
                found.append((values, codes[table][events], events))
        for first, second in self.pairs:
            firsts, seconds = found[first][0], found[second][0]
            events = np.flatnonzero((codes[first] >= 0) & (codes[second] >= 0))
            both = codes[first][events] * len(seconds) + codes[second][events]
            cells, entries = np.unique(both, return_inverse=True)
            places = (divmod(cell, len(seconds)) for cell in cells.tolist())
            found.append(([f"{firsts[i]}\t{seconds[j]}" for i, j in places], entries, events))
        sizes = [len(values) for values, _, _ in found]
        tables = np.repeat(np.arange(len(found)), sizes)
        every_value = pl.Series([value for part in found for value in part[0]], dtype=pl.String)
        starts = np.cumsum(sizes) - sizes
        return Occurrences(
            pl.Series(tables).cast(pl.String) + "\t" + every_value,
            tables,
            np.concatenate([part[1] + start for part, start in zip(found, starts, strict=True)]),
            np.concatenate([part[2] for part in found]),
        )

    def describe(self, name: str) -> tuple[str, str]:
        """A feature's entry as people read it: the field and the value."""
        number, _, value = name.partition("\t")
        table = int(number)
        if table >= len(self.texts) + len(self.categories):
            value = bin_range(int(value))
        elif table >= len(self.texts):
            value = split_key(value)[0] or ""
        return self.features[table], value


def _coded(column: pl.Series) -> tuple[list[str], Indices]:
    """The distinct values, and each row's place among them: −1 for null."""
    distinct = column.drop_nulls().unique()
    codes = column.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1)
    return distinct.to_list(), codes.to_numpy()


def _fitted(values: Iterable[str]) -> list[str]:
    surely_short = _LONGEST_VALUE_BYTES // 4
    return [value if len(value) <= surely_short else _fit(value) for value in values]


def _fit(value: str) -> str:
    """A long value keeps its start, and a digest stands for the rest."""
    encoded = value.encode()
    if len(encoded) <= _LONGEST_VALUE_BYTES:
        return value
    return f"{value[:_START_KEPT]}…{blake2b(encoded, digest_size=12).hexdigest()}"
