"""A classifier's counts in memory, as arrays to score with."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, count, repeat
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.models.keys import coded, split_key
from stream_bayes.stats.arrays import Floats, Indices

ENTRIES = "entries"
"""The table of counts keyed by an entry's name, a tab and a class."""
CLASSES = "classes"

Sums = dict[str, tuple[int, int]]
ZERO_SUMS = (0, 0)


class ClassifierReplica:
    def __init__(self, tables: int) -> None:
        self.classes: list[str] = []
        """Sorted, so that ties fall the same way whichever class came first."""
        self.class_counts: Floats = np.zeros(0)
        self.names: list[str] = []
        self.rows: dict[str, int] = {}
        # These four have spare rows past `names`, all zero, so row −1 reads as never seen.
        self.stored: Floats = np.zeros((1, 0))
        """Entry × class, exactly as in the store. Score with `counts`."""
        self.seen: Floats = np.zeros(1)
        """Each entry's count over all classes."""
        self.tables: Indices = np.zeros(1, dtype=np.intp)
        self.pair_codes: Indices = np.zeros((1, 2), dtype=np.intp)
        """For an entry that is a pair, the integer codes of its two values."""
        self._codes: defaultdict[str, int] = defaultdict(count().__next__)
        self.totals: Floats = np.zeros((tables, 0))
        self.sizes: Floats = np.zeros(tables)
        """How many of each table's entries have been seen."""
        self.sums: defaultdict[str, Sums] = defaultdict(dict)
        """Every other table: `n` and `total` by key."""
        self.predictor: Any = None
        """The operator's cached `Predictor`, dropped when the counts change."""

    def adding(self, table: str, rows: pl.DataFrame) -> Callable[[], None]:
        keys, added = rows["key"], rows["n"].to_numpy()
        if rows.is_empty():
            return lambda: None
        if table == ENTRIES:
            return self._adding_entries(keys, added)
        if table == CLASSES:
            return partial(self._add_classes, keys, added)
        return partial(self._add_sums, table, rows.select("key", "n", "total").rows())

    def active_classes(self) -> list[str]:
        """The classes that have events. Corrections may have emptied others."""
        return list(compress(self.classes, (self.class_counts > 0).tolist()))

    def counts(self, rows: Indices) -> Floats:
        """Entry × class. A stored count below zero reads as zero.

        Two workers that retract the same count at once can leave one, and so could format 1.
        """
        return np.maximum(self.stored[rows], 0)

    def find(self, names: Sequence[str]) -> Indices:
        """The entries' rows: −1 for one that has none."""
        return np.fromiter(map(self.rows.get, names, repeat(-1)), np.intp, len(names))

    def _add_classes(self, keys: pl.Series, added: Indices) -> None:
        self.predictor = None
        columns = self._columns(keys)
        self.class_counts[columns] += added

    def _add_sums(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        self.predictor = None
        sums = self.sums[table]
        for key, n, total in rows:
            old_n, old_total = sums.pop(key, ZERO_SUMS)
            if old_n + n or old_total + total:
                sums[key] = (old_n + n, old_total + total)

    def _adding_entries(self, keys: pl.Series, added: Indices) -> Callable[[], None]:
        classes = keys.str.split("\t").list.last()
        names, name_codes = coded(keys.str.strip_suffix(classes).str.strip_suffix("\t"))
        classes, class_codes = coded(classes)
        rows = self.find(names.to_list())
        new = names.filter(rows < 0)
        rows[rows < 0] = len(self.names) + np.arange(len(new))

        def add() -> None:
            self.predictor = None
            columns = self._columns(classes)
            if len(new):
                self._append(new)
            self._add_entries(rows[name_codes], columns[class_codes], added)

        return add

    def _add_entries(self, rows: Indices, columns: Indices, added: Indices) -> None:
        before = self.stored[rows, columns]
        steps = np.maximum(before + added, 0) - np.maximum(before, 0)
        touched = np.flatnonzero(np.bincount(rows))
        was_seen = self.seen[touched] > 0
        self.stored[rows, columns] = before + added
        np.add.at(self.seen, rows, steps)
        np.add.at(self.totals, (self.tables[rows], columns), steps)
        np.add.at(self.sizes, self.tables[touched], 1.0 * (self.seen[touched] > 0) - was_seen)

    def _append(self, names: pl.Series) -> None:
        start, end = len(self.names), len(self.names) + len(names)
        if end >= len(self.seen):
            spare = end + end // 2 + 1 - len(self.seen)
            self.stored = np.pad(self.stored, [(0, spare), (0, 0)])
            self.pair_codes = np.pad(self.pair_codes, [(0, spare), (0, 0)])
            self.seen, self.tables = np.pad(self.seen, (0, spare)), np.pad(self.tables, (0, spare))
        tables, *pair_codes = names.str.splitn("\t", 3).struct.unnest()
        self.tables[start:end] = tables.cast(pl.Int64).to_numpy()
        if len(pairs := pair_codes[1].is_not_null().arg_true()):
            numbers = [list(map(self._codes.__getitem__, half[pairs])) for half in pair_codes]
            self.pair_codes[start + pairs.to_numpy()] = np.transpose(numbers)
        self.names += names.to_list()
        self.rows.update(zip(self.names[start:], range(start, end), strict=True))

    def _columns(self, keys: pl.Series) -> Indices:
        """The columns of these distinct classes, which are made if they are new."""
        names = [split_key(key)[0] or "" for key in keys]
        if new := sorted(set(names).difference(self.classes)):
            places = np.searchsorted(np.array(self.classes, dtype=object), new)
            self.classes = sorted([*self.classes, *new])
            self.class_counts = np.insert(self.class_counts, places, 0)
            self.stored = np.insert(self.stored, places, 0, axis=1)
            self.totals = np.insert(self.totals, places, 0, axis=1)
        column = {name: place for place, name in enumerate(self.classes)}
        return np.array([column[name] for name in names], dtype=np.intp)
