"""A weighted classifier's parameters and short memories, to and from its tables of counts."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np
import polars as pl

from stream_bayes.models.classifier.replica import ZERO_SUMS, ClassifierReplica, Sums
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.models.keys import join_key, split_key
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.weighted import KINDS, SHARED, WeightedModel, gain_slots, weight_slots

WEIGHTS = "weights"
"""By an entry's name or a gain's: `n` is how far it has moved, and `total` its AdaGrad sum."""
SLOPES = "slopes"
"""By the same names: the slopes since the last step."""
RECENT = "recent"
"""The short memories: by slot, class and entry."""

_EVENTS, _GAIN, _PRIOR = "events", "gain", "-1"


class LoadedWeights:
    """A `WeightedModel` that knows some entries: those given, and then those that it must."""

    def __init__(
        self,
        schema: FeatureSchema,
        replica: ClassifierReplica,
        classes: Sequence[str],
        entries: Iterable[str] | None,
        forgetting: bool,
    ) -> None:
        """The given entries are numbered from 1. With None, it is only to predict with."""
        stored, slopes = replica.sums[WEIGHTS], replica.sums[SLOPES]
        self._recent = _frame(replica.sums[RECENT] if forgetting else {})
        slots, class_keys, held = self._recent["key"].str.splitn("\t", 3).struct.unnest()
        waiting = (name for name in slopes if not name.startswith(_GAIN))
        self.names = list(dict.fromkeys([_PRIOR, *(entries or ()), *waiting, *held.to_list()]))
        self.model = model = WeightedModel(schema.tables, len(self.names), len(classes), forgetting)
        self._classes = join_key([pl.Series(classes, dtype=pl.String)], len(classes))

        tables = range(SHARED, schema.tables + 1)
        self._keys = [f"{_GAIN}\t{kind}\t{table}" for kind in range(KINDS) for table in tables]
        self._keys += self.names if entries is not None else []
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
            of_entries, numbers = schema.tables_and_numbers(held)
            slots_, counts = slots.cast(pl.Int64).to_numpy(), self._recent["n"].to_numpy()
            for slot in np.unique(slots_).tolist():
                own = (slots_ == slot) & (columns >= 0)
                values = of_entries[own] + 1, places[own], numbers[own], columns[own], counts[own]
                model.recent.add(slot, *values)

    def counts(self) -> dict[str, pl.DataFrame]:
        """The signed counts that take the stored tables to where the model now is."""
        moved, squares, slopes = (self._parameters() - self._start).astype(np.int64)
        keys = pl.Series([*self._keys, _EVENTS])
        moved = np.append(moved, self.model.events - self._events)
        counts = {
            WEIGHTS: pl.DataFrame({"key": keys, "n": moved, "total": np.append(squares, 0)}),
            SLOPES: pl.DataFrame({"key": keys[:-1], "n": slopes, "total": 0 * slopes}),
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
        return np.array([one[self._slots] for one in (model.moved, model.squares, model.slopes)])


def sums_of(table: Sums, keys: Sequence[str]) -> Floats:
    """Each key's `n`, and each key's `total`."""
    found = np.fromiter(map(table.get, keys, repeat(ZERO_SUMS)), "f8,f8", len(keys))
    return found.view(np.float64).reshape(-1, 2).T


def recent_classes(replica: ClassifierReplica) -> set[str]:
    """Corrections may have left such a class no other counts."""
    keys = (key.split("\t")[1] for key in replica.sums[RECENT] if key.endswith(f"\t{_PRIOR}"))
    return {split_key(key)[0] or "" for key in keys}


def _frame(table: Sums) -> pl.DataFrame:
    columns = {"key": list(table), "n": [n for n, _ in table.values()]}
    return pl.DataFrame(columns, schema={"key": pl.String, "n": pl.Int64})


def _places(keys: pl.Series, among: list[str]) -> Indices:
    places = keys.cast(pl.Enum(among), strict=False).to_physical()
    return places.cast(pl.Int64).fill_null(-1).to_numpy()
