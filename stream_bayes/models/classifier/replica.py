"""A classifier's tables of counts, and their copy in memory: arrays to score with."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.models.classifier.schema import (
    PRIOR_ENTRY,
    TABLES_PER_WIDTH,
    FeatureSchema,
    bin_centres,
    places_in,
)
from stream_bayes.models.classifier.settings import DROPPED, Lineage
from stream_bayes.models.keys import coded, group_key, split_key
from stream_bayes.stats.arrays import Floats, Indices, grown
from stream_bayes.stats.classifier.naive_bayes import PRIOR
from stream_bayes.stats.classifier.weighted import WeightedModel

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
"""By the same names: the slopes since the last step, and the corrections' part of them. Also the
sums and products of the first events' numbers, and a sample of each number."""
LUMPS = "lumps"
"""By the same names: how large a lump of corrections has come, and where the present one began."""
RECENT = "recent"
"""The short memories: by slot, class and entry."""
RUNS = "runs"
"""By class: its labels as first given, and how many of the very last were all its own."""

_OF_ADAGRAD = (WEIGHTS, SLOPES, LUMPS)
"""Each holds two rows of its state."""
_CLASS_IN_KEY = {
    **dict.fromkeys((CLASSES, RUNS), (r"^()(.*)()$",)),
    **dict.fromkeys((ENTRIES, RANKS, RECALLS), (r"^(.*\t)(.*)()$",)),
    **dict.fromkeys(_OF_ADAGRAD, (r"^((?:line|sum)\t.*\t)(.*)()$",)),
    BLOCKS: [r"^(\d+\ttruth\t)(.*)()$"],
    OUTCOMES: [r"^((?:truth|decision|confusion\t.*)\t)(.*)()$", r"^(confusion\t)(.*)(\t.*)$"],
    RECENT: [r"^(\d+\t)([^\t]*)(\t.*)$"],
}
"""By table: what comes before a class in a key, the class, and the rest."""

_COLUMNS = {"key": pl.String, "n": pl.Int64, "total": pl.Int64}
Sums = dict[str, tuple[int, int]]
ZERO_SUMS = (0, 0)


class ClassifierReplica:
    def __init__(
        self, schema: FeatureSchema, tables: Iterable[tuple[str, pl.DataFrame]] = ()
    ) -> None:
        self.schema = schema
        self.classes: list[str] = []
        """Sorted, so that ties fall the same way whichever class came first."""
        self.names, self.rows = [PRIOR_ENTRY], {PRIOR_ENTRY: PRIOR}
        # These four have spare rows past `names`, all zero, so row −1 reads as never seen.
        self.stored: Floats = np.zeros((2, 0))
        """Entry × class, exactly as in the store. Score with `counts`."""
        self.seen: Floats = np.zeros(2)
        """Each entry's count over all classes."""
        self.tables: Indices = np.zeros(2, dtype=np.intp)
        self.bins: Floats = np.full(2, np.nan)
        """For an entry that is a number's, its bin."""
        self.totals: Floats = np.zeros((len(schema.stored) + 1, 0))
        self.sizes: Floats = np.zeros(len(schema.stored) + 1)
        """How many of each table's entries have been seen."""
        self.sums: defaultdict[str, Sums] = defaultdict(dict)
        """Every other table: `n` and `total` by key."""
        for table, rows in tables:
            self.adding(table, rows)()

    @property
    def class_counts(self) -> Floats:
        return self.totals[PRIOR, :]

    @property
    def vocabulary(self) -> int:
        return int(self.sizes[1:].sum())

    @property
    def tested(self) -> int:
        return self.sums[SCORES].get("served\thits", ZERO_SUMS)[0]

    def adding(self, table: str, rows: pl.DataFrame) -> Callable[[], None]:
        """Prepares the change, and gives the quick step that makes it."""
        if rows.is_empty():
            return lambda: None
        if table in (ENTRIES, CLASSES):
            keys = rows["key"] if table == ENTRIES else f"{PRIOR_ENTRY}\t" + rows["key"]
            return self._adding_entries(keys, rows["n"].to_numpy())
        return self._adding_sums(table, rows)

    def active_classes(self) -> list[str]:
        """The classes that have events. Corrections may have emptied others."""
        return list(compress(self.classes, (self.class_counts > 0).tolist()))

    def is_full(self, max_values: int) -> bool:
        classes = max(len(self.active_classes()), 1)
        return self.vocabulary >= min(max_values, limits.CLASSIFIER_COUNTS // classes)

    def counts(self, rows: Indices) -> Floats:
        """Entry × class. A stored count below zero reads as zero.

        Two workers that retract the same count at once can leave one, and so could format 1.
        """
        return np.maximum(self.stored.take(rows, axis=0), 0)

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

    def _adding_sums(self, table: str, rows: pl.DataFrame) -> Callable[[], None]:
        sums, keys = self.sums[table], rows["key"].to_list()
        after = sums_of(sums, keys, np.int64) + rows.select("n", "total").to_numpy().T
        changed = dict(zip(keys, zip(*after.tolist(), strict=True), strict=True))
        emptied = list(compress(keys, (~after.any(axis=0)).tolist()))

        def add() -> None:
            sums.update(changed)
            for key in emptied:
                del sums[key]

        return add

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
            rows = end + end // 2 + 1
            self.stored = grown(self.stored, rows, 0)
            self.seen, self.tables = grown(self.seen, rows), grown(self.tables, rows)
            self.bins = grown(self.bins, rows)
        self.tables[start:end], self.bins[start:end] = self.schema.tables_and_bins(names)
        self.names += names.to_list()
        self.rows.update(zip(self.names[start:], range(start, end), strict=True))

    def _columns(self, keys: pl.Series) -> Indices:
        """The columns of these distinct classes, which are made if they are new."""
        names = [class_of(key) for key in keys]
        if new := sorted(set(names).difference(self.classes)):
            places = np.searchsorted(np.array(self.classes, dtype=object), new)
            self.classes = sorted([*self.classes, *new])
            self.stored = np.insert(self.stored, places, 0, axis=1)
            self.totals = np.insert(self.totals, places, 0, axis=1)
        return places_in(self.classes, pl.Series(names, dtype=pl.String))


class LoadedWeights:
    """A `WeightedModel` that knows some entries: those given, and then those that it must."""

    def __init__(
        self, replica: ClassifierReplica, classes: list[str], entries: list[str], forgetting: bool
    ) -> None:
        """Without entries, it is only to predict with."""
        schema, sums = replica.schema, replica.sums
        self._classes = [group_key([name]) for name in classes]
        self._recent = count_rows(
            (key, -n, 0) for key, (n, _) in sums[RECENT].items() if forgetting
        )
        slots, class_keys, held = self._recent["key"].str.splitn("\t", 3).struct.unnest()
        waiting = (name for name in (sums[SLOPES] if entries else ()) if name[0].isdigit())
        self.names = list(dict.fromkeys([PRIOR_ENTRY, *entries, *waiting, *held.to_list()]))
        self.model = model = WeightedModel(forgetting)
        model.events, model.lump = self._counters = sums[WEIGHTS].get("events", ZERO_SUMS)
        # With room for one more table and entry, which stand for those that it lacks.
        tables, size = len(schema.stored) + 1, len(self.names) + 1
        model.make_room(tables, size, len(schema.numbers), len(classes))

        self._views = self._named(schema, bool(entries))
        self._stored = [sums_of(sums[table], keys) for table, keys, _ in self._views]
        for (_, _, view), stored in zip(self._views, self._stored, strict=True):
            view[:] = stored[: len(view)].reshape(view.shape)
        if model.recent and len(held):
            columns, places = places_in(self._classes, class_keys), places_in(self.names, held)
            of_held, bins = schema.tables_and_bins(held)
            in_slots, counts = slots.cast(pl.Int64).to_numpy(), -self._recent["n"].to_numpy()
            for slot in np.unique(in_slots).tolist():
                own = (in_slots == slot) & (columns >= 0)
                values = of_held[own], places[own], bin_centres(bins[own])
                model.recent.add(slot, values, columns[own], counts[own])

    def _named(self, schema: FeatureSchema, weights: bool) -> list[tuple[str, list[str], Floats]]:
        """The model's arrays, each with a table, and the keys whose `n` and `total` it holds."""
        model, classes, lines = self.model, self._classes, schema.columns[schema.first_number :]
        numbers = [-1, 0, *(number + 1 for number in schema.numbering)]
        gains = model.gains.state[:, :, : len(numbers)]
        learned = [
            (gains, _keys("gain", range(gains.shape[1]), numbers)),
            (model.bins_gain.state, ["gain\tbins"] if lines else []),
            (model.biases.state, _keys("line", [PRIOR_ENTRY], classes)),
            (model.lines.state.swapaxes(1, 2), _keys("line", lines, classes)),
            (
                model.lines.stand_ins.state.swapaxes(1, 2),
                _keys("moment", lines, ["below", "above"]),
            ),
            *([(model.weights.state[:, :-1], self.names)] if weights else []),
        ]
        views = [
            (table, _keys("moment", lines, range(len(floats))), floats[..., None].view("<i4").T)
            for table, floats in ((WEIGHTS, model.lines.moments), (SLOPES, model.lines.sample))
        ]
        for state, keys in learned:
            views += [
                (table, keys, state[2 * n : 2 * n + 2]) for n, table in enumerate(_OF_ADAGRAD)
            ]
        if (first := model.discriminant).sums.size:
            views.append((SLOPES, _keys("sum", [PRIOR_ENTRY, *lines], classes), first.sums.T[None]))
            views.append((SLOPES, _keys("product", lines, lines), first.products[None]))
        return views

    def counts(self) -> dict[str, pl.DataFrame]:
        """The signed counts that take the stored tables to where the model now is."""
        parts = defaultdict[str, list[pl.DataFrame]](list)
        model, (events, lump) = self.model, self._counters
        parts[WEIGHTS].append(count_rows([("events", model.events - events, model.lump - lump)]))
        for (table, keys, view), stored in zip(self._views, self._stored, strict=True):
            change = grown(view.reshape(len(view), len(keys)), 2, 0) - stored
            own = change.any(axis=0).nonzero()[0]
            if len(own):
                parts[table].append(count_frame(pl.Series(keys).gather(own), *change[:, own]))
        if recent := model.recent:
            entries, slots, classes = held = recent.counts.nonzero()
            names = pl.Series(self._classes)[classes] + "\t" + pl.Series(self.names)[entries]
            now = count_frame(pl.Series(slots).cast(pl.String) + "\t" + names, recent.counts[held])
            parts[RECENT] = [now, self._recent]
        return {table: pl.concat(frames) for table, frames in parts.items()}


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
    of_entry = key.str.extract(r"^(?:line\t|moment\t|sum\t|product\t)?(\d+)\t").cast(pl.Int64)
    of_gain = key.str.extract(r"^gain\t\d+\t(\d+)$").cast(pl.Int64) - 1
    of_feature = (of_entry % TABLES_PER_WIDTH).fill_null(of_gain)
    features = dict.fromkeys((ENTRIES, *_OF_ADAGRAD), of_feature)
    features[RECENT] = key.str.extract(r"^\d+\t[^\t]*\t(\d+)\t").cast(pl.Int64)
    for table, patterns in _CLASS_IN_KEY.items():
        before = after = totals(table)
        if table in features:
            after = after.filter(~features[table].is_in(dropped).fill_null(False))
        for pattern in patterns if renamed else ():
            parts = key.str.extract_groups(pattern).struct
            if table in (*_OF_ADAGRAD, RECALLS):  # Two classes' don't add up.
                after = after.filter(~parts[1].is_in(merged).fill_null(False))
            moved = parts[0] + parts[1].replace(renamed) + parts[2]
            after = after.with_columns(key=moved.fill_null(key))
        change[table] = pl.concat([negated(before), after])
    if classes & renamed.keys():  # Its bins go by the order of the two classes.
        change[CALIBRATION] = negated(totals(CALIBRATION).filter(key.str.contains("\todds\t")))
    return change


def count_frame(keys: pl.Series, n: NDArray[Any], total: Any = 0) -> pl.DataFrame:
    return pl.DataFrame({"key": keys, "n": n, "total": total + 0 * n}, _COLUMNS)


def count_rows(rows: Iterable[tuple[str, int, int]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), _COLUMNS, orient="row")


def negated(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(-pl.col("n", "total"))


def class_of(key: str) -> str:
    return split_key(key)[0] or ""


def sums_of(table: Sums, keys: Sequence[str], dtype: type = np.float64) -> NDArray[Any]:
    """Each key's `n`, and each key's `total`."""
    found = chain.from_iterable(map(table.get, keys, repeat(ZERO_SUMS)))
    return np.fromiter(found, dtype, 2 * len(keys)).reshape(-1, 2).T


def _keys(name: str, firsts: Iterable[object], seconds: Sequence[object]) -> list[str]:
    return [f"{name}\t{first}\t{second}" for first in firsts for second in seconds]
