"""A classifier's tables of counts, and their copy in memory: arrays to score with."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress, count, repeat

import numpy as np
import polars as pl

from stream_bayes.models.classifier.schema import TABLES_PER_WIDTH, FeatureSchema, bin_centres
from stream_bayes.models.classifier.settings import DROPPED, Lineage
from stream_bayes.models.keys import coded, group_key, join_key, split_key
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier.evidence import PRIOR
from stream_bayes.stats.classifier.naive_bayes import GatheredCounts
from stream_bayes.stats.classifier.weighted import (
    KINDS,
    SHARED,
    WeightedModel,
    gain_slots,
    weight_slots,
)

ENTRIES = "entries"
"""The table of counts keyed by an entry's name, a tab and a class."""
CLASSES = "classes"
SCORES = "scores"
"""By estimator and `hits` or `loss`, with history."""
BLOCKS = "blocks"
"""The same, and each class's recall, for each block of recent events."""
OUTCOMES = "outcomes"
"""What reliability, decisions and late labels need, keyed by a prefix and its arguments."""
RANKS = "ranks"
"""With two classes: by estimator, bin of the label's log odds, and label."""
RECALLS = "recalls"
"""A class's events and hits: by block of its own events or `ever`, and class."""
CALIBRATION = "calibration"
"""By epoch, then `temperature` and its place, or `odds`, a bin and a class."""
WEIGHTS = "weights"
"""By an entry's name, a gain's or a line's: `n` is how far it has moved, and `total` its AdaGrad
sum. For a number's moment, they are the two halves of a float."""
SLOPES = "slopes"
"""By the same names: the slopes since the last step."""
RECENT = "recent"
"""The short memories: by slot, class and entry."""

_EVENTS, _GAIN, _LINE, _MOMENT, _PRIOR = "events", "gain", "line", "moment", "-1"

_CLASS_IN_KEY = {
    CLASSES: [r"^()(.*)()$"],
    **dict.fromkeys((ENTRIES, RANKS, RECALLS), (r"^(.*\t)(.*)()$",)),
    **dict.fromkeys((WEIGHTS, SLOPES), (r"^(line\t.*\t)(.*)()$",)),
    BLOCKS: [r"^(\d+\ttruth\t)(.*)()$"],
    OUTCOMES: [r"^((?:truth|decision|confusion\t.*)\t)(.*)()$", r"^(confusion\t)(.*)(\t.*)$"],
    RECENT: [r"^(\d+\t)([^\t]*)(\t.*)$"],
}
"""By table: what comes before a class in a key, the class, and the rest."""

Sums = dict[str, tuple[int, int]]
ZERO_SUMS = (0, 0)


class ClassifierReplica:
    def __init__(
        self, schema: FeatureSchema, tables: Iterable[tuple[str, pl.DataFrame]] = ()
    ) -> None:
        self.schema = schema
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
        self.bins: Floats = np.zeros(1)
        """For an entry that is a number's, its bin."""
        self._codes: defaultdict[str, int] = defaultdict(count().__next__)
        self.totals: Floats = np.zeros((schema.tables + 1, 0))
        self.sizes: Floats = np.zeros(schema.tables + 1)
        """How many of each table's entries have been seen."""
        self.sums: defaultdict[str, Sums] = defaultdict(dict)
        """Every other table: `n` and `total` by key."""
        for table, rows in tables:
            self.adding(table, rows)()

    @property
    def tested(self) -> int:
        return self.sums[SCORES].get("served\thits", ZERO_SUMS)[0]

    def adding(self, table: str, rows: pl.DataFrame) -> Callable[[], None]:
        """Prepares the change, and gives the quick step that makes it."""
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

    def gathered(self) -> GatheredCounts:
        """For one event, and the active classes."""
        active, features = self.class_counts > 0, len(self.schema.features)
        totals, sizes = self.totals[:features].T[active], self.sizes[:features]
        return GatheredCounts(self.class_counts[active, None], totals[..., None], sizes[:, None])

    def counts(self, rows: Indices) -> Floats:
        """Entry × class. A stored count below zero reads as zero.

        Two workers that retract the same count at once can leave one, and so could format 1.
        """
        return np.maximum(self.stored[rows], 0)

    def find(self, names: Sequence[str]) -> Indices:
        """The entries' rows: −1 for one that has none."""
        return np.fromiter(map(self.rows.get, names, repeat(-1)), np.intp, len(names))

    def seen_bins(self) -> dict[int, list[int]]:
        """By table, in order."""
        rows = np.flatnonzero((self.seen > 0) & ~np.isnan(self.bins))
        frame = pl.DataFrame({"table": self.tables[rows], "bin": self.bins[rows].astype(int)})
        return defaultdict(list, frame.group_by("table").agg(pl.col("bin").sort()).iter_rows())

    def lacks_other_labels(self) -> bool:
        """Whether it knows one class, and far more keys have had no label."""
        sums, labelled = self.sums[OUTCOMES], self.class_counts.sum()
        silent = sum(sums.get(f"{one}\tfeatures", ZERO_SUMS)[0] for one in ("waiting", "expired"))
        return bool(np.count_nonzero(self.class_counts > 0) == 1 and silent > labelled + 10)

    def _add_classes(self, keys: pl.Series, added: Indices) -> None:
        columns = self._columns(keys)
        self.class_counts[columns] += added

    def _add_sums(self, table: str, rows: list[tuple[str, int, int]]) -> None:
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
            self.bins = np.pad(self.bins, (0, spare))
        _, *pair_codes = names.str.splitn("\t", 3).struct.unnest()
        self.tables[start:end], self.bins[start:end] = self.schema.tables_and_bins(names)
        if len(pairs := pair_codes[1].is_not_null().arg_true()):
            numbers = [list(map(self._codes.__getitem__, half[pairs])) for half in pair_codes]
            self.pair_codes[start + pairs.to_numpy()] = np.transpose(numbers)
        self.names += names.to_list()
        self.rows.update(zip(self.names[start:], range(start, end), strict=True))

    def _columns(self, keys: pl.Series) -> Indices:
        """The columns of these distinct classes, which are made if they are new."""
        names = [class_of(key) for key in keys]
        if new := sorted(set(names).difference(self.classes)):
            places = np.searchsorted(np.array(self.classes, dtype=object), new)
            self.classes = sorted([*self.classes, *new])
            self.class_counts = np.insert(self.class_counts, places, 0)
            self.stored = np.insert(self.stored, places, 0, axis=1)
            self.totals = np.insert(self.totals, places, 0, axis=1)
        column = {name: place for place, name in enumerate(self.classes)}
        return np.array([column[name] for name in names], dtype=np.intp)


class LoadedWeights:
    """A `WeightedModel` that knows some entries: those given, and then those that it must."""

    def __init__(
        self,
        replica: ClassifierReplica,
        classes: Sequence[str],
        entries: Iterable[str] | None,
        forgetting: bool,
    ) -> None:
        """The given entries are numbered from 1. With None, it is only to predict with."""
        schema, stored, slopes = replica.schema, replica.sums[WEIGHTS], replica.sums[SLOPES]
        self._recent = _frame(replica.sums[RECENT] if forgetting else {})
        slots, class_keys, held = self._recent["key"].str.splitn("\t", 3).struct.unnest()
        waiting = (name for name in slopes if not name.startswith((_GAIN, _LINE)))
        self.names = list(dict.fromkeys([_PRIOR, *(entries or ()), *waiting, *held.to_list()]))
        self.model = model = WeightedModel(forgetting)
        model.make_room(schema.tables + 1, len(self.names), len(schema.numbers), len(classes))
        self._classes = join_key([pl.Series(classes, dtype=pl.String)], len(classes))

        tables = range(SHARED, len(schema.features) + 1)
        numbers = [SHARED, PRIOR, *(number + 1 for number in schema.numbering)]
        self._keys = [f"{_GAIN}\t{kind}\t{number}" for kind in range(KINDS) for number in numbers]
        lines, keys = [_PRIOR, *schema.numbering[schema.first_number :]], self._classes.to_list()
        self._line_keys = [f"{_LINE}\t{line}\t{key}" for key in keys for line in lines]
        self._moment_keys = [f"{_MOMENT}\t{line}\t{power}" for power in range(3) for line in lines]
        model.lines.parameters[:2].flat[:] = sums_of(stored, self._line_keys).ravel()
        model.lines.parameters[2].flat[:] = sums_of(slopes, self._line_keys)[0]
        halves = sums_of(stored, self._moment_keys).T.ravel().astype("<i4")
        model.lines.moments.flat[:] = halves.view("<f8")
        if entries is not None:
            self._keys += self.names
        self._slots = np.concatenate(
            [*gain_slots(np.array(tables)), weight_slots(np.arange(len(self.names)))]
        )[: len(self._keys)]
        model.moved[self._slots], model.squares[self._slots] = sums_of(stored, self._keys)
        if slopes:
            model.slopes[self._slots] = sums_of(slopes, self._keys)[0]
        model.pending, model.events = [model.slopes.nonzero()[0]], stored.get(_EVENTS, ZERO_SUMS)[0]
        self._start, self._events = self._parameters(), model.events
        if model.recent and len(held):
            columns = _places(class_keys, self._classes.to_list())
            places = _places(held, self.names)
            of_entries, bins = schema.tables_and_bins(held)
            of_entries, centres = np.where(held == _PRIOR, PRIOR, of_entries + 1), bin_centres(bins)
            in_slots, counts = slots.cast(pl.Int64).to_numpy(), self._recent["n"].to_numpy()
            for slot in np.unique(in_slots).tolist():
                own = (in_slots == slot) & (columns >= 0)
                model.recent.add(
                    slot, of_entries[own], places[own], centres[own], columns[own], counts[own]
                )

    def counts(self) -> dict[str, pl.DataFrame]:
        """The signed counts that take the stored tables to where the model now is."""
        moved, squares, slopes = (self._parameters() - self._start).astype(np.int64)
        keys = pl.Series([*self._keys, *self._line_keys, *self._moment_keys, _EVENTS])
        moved = np.append(moved, self.model.events - self._events)
        counts = {
            WEIGHTS: pl.DataFrame({"key": keys, "n": moved, "total": np.append(squares, 0)}),
            SLOPES: pl.DataFrame({"key": keys[:-1], "n": slopes, "total": np.zeros_like(slopes)}),
        }
        if recent := self.model.recent:
            held = recent.counts.nonzero()
            parts = pl.Series(held[1]), self._classes[held[2]], pl.Series(self.names)[held[0]]
            now = pl.select(
                key=pl.concat_str(parts, separator="\t"), n=recent.counts[held].astype(np.int64)
            )
            rows = pl.concat([now, self._recent.with_columns(-pl.col("n"))])
            counts[RECENT] = rows.with_columns(total=pl.lit(0, pl.Int64))
        return counts

    def _parameters(self) -> Floats:
        model = self.model
        by_slot = [one[self._slots] for one in (model.moved, model.squares, model.slopes)]
        halves = model.lines.moments.ravel().astype("<f8").view("<i4").reshape(-1, 2).T
        moments = np.vstack([halves, np.zeros(halves.shape[1])])
        return np.hstack([by_slot, model.lines.parameters.reshape(3, -1), moments])


def migration(totals: Callable[[str], pl.DataFrame], lineage: Lineage) -> dict[str, pl.DataFrame]:
    """The change that deletes the dropped features' counts, and moves the renamed classes'."""
    dropped = [number for number, (kind, _) in enumerate(lineage.tables) if kind == DROPPED]
    renamed = {group_key([old]): group_key([new]) for old, new in lineage.rename.items()}
    if not (dropped or renamed):
        return {}
    classes, merged = set(totals(CLASSES)["key"]), []
    for old in sorted(classes & renamed.keys()):
        if renamed[old] in classes:
            merged.append(old)
        classes.add(renamed[old])
    key, change = pl.col("key"), {}
    of_entry = key.str.extract(r"^(?:line\t|moment\t)?(\d+)\t").cast(pl.Int64) % TABLES_PER_WIDTH
    of_gain = key.str.extract(r"^gain\t\d+\t(\d+)$").cast(pl.Int64) - 1
    features = dict.fromkeys((ENTRIES, WEIGHTS, SLOPES), of_entry.fill_null(of_gain))
    features[RECENT] = key.str.extract(r"^\d+\t[^\t]*\t(\d+)\t").cast(pl.Int64)
    for table, patterns in _CLASS_IN_KEY.items():
        before = after = totals(table)
        if table in features:
            after = after.filter(~features[table].is_in(dropped).fill_null(False))
        for pattern in patterns if renamed else ():
            parts = key.str.extract_groups(pattern).struct
            if table in (WEIGHTS, SLOPES, RECALLS):  # Two classes' don't add up.
                after = after.filter(~parts[1].is_in(merged).fill_null(False))
            moved = parts[0] + parts[1].replace(renamed) + parts[2]
            after = after.with_columns(key=moved.fill_null(key))
        change[table] = pl.concat([negated(before), after])
    if classes & renamed.keys():  # Its bins go by the order of the two classes.
        change[CALIBRATION] = negated(totals(CALIBRATION).filter(key.str.contains("\todds\t")))
    return change


def negated(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(-pl.col("n", "total"))


def class_of(key: str) -> str:
    return split_key(key)[0] or ""


def sums_of(table: Sums, keys: Sequence[str]) -> Floats:
    """Each key's `n`, and each key's `total`."""
    found = np.fromiter(map(table.get, keys, repeat(ZERO_SUMS)), "f8,f8", len(keys))
    return found.view(np.float64).reshape(-1, 2).T


def recent_classes(replica: ClassifierReplica) -> set[str]:
    """Corrections may have left such a class no other counts."""
    keys = (key.split("\t")[1] for key in replica.sums[RECENT] if key.endswith(f"\t{_PRIOR}"))
    return {class_of(key) for key in keys}


def _frame(table: Sums) -> pl.DataFrame:
    columns = {"key": list(table), "n": [n for n, _ in table.values()]}
    return pl.DataFrame(columns, schema={"key": pl.String, "n": pl.Int64})


def _places(keys: pl.Series, among: list[str]) -> Indices:
    places = keys.cast(pl.Enum(among), strict=False).to_physical()
    return places.cast(pl.Int64).fill_null(-1).to_numpy()
