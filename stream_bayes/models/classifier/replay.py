"""Learning logged events again, in memory, from a snapshot."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, groupby
from typing import Self, cast

import msgspec
import polars as pl

from stream_bayes.models.classifier.event_log import Block, decode_settings
from stream_bayes.models.classifier.keyed import states_frame
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.models.classifier.scoring import OUTCOMES, SCORES
from stream_bayes.models.counts import Counts
from stream_bayes.models.person import Person

Tables = dict[str, pl.DataFrame]
"""`key`, `n` and `total`. The scores also have `nth`, for their history."""

# What waits for a label is counted from the keys' states, which expire outside the log.
_IS_OF_STATES = pl.col("key").str.contains("^(waiting|expired)\t")


class PackedTable(msgspec.Struct, omit_defaults=True):
    key: list[str]
    n: list[int]
    total: list[int]
    nth: list[int] | None = None

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        return cls(**rows.to_dict(as_series=False))

    def frame(self) -> pl.DataFrame:
        numbers = {"n": self.n, "total": self.total, "nth": self.nth}
        columns = (
            pl.Series(name, one, pl.Int64) for name, one in numbers.items() if one is not None
        )
        return pl.DataFrame([pl.Series("key", self.key, pl.String), *columns])


class ModelSnapshot(msgspec.Struct):
    """A classifier just before its first logged event. It is part of the store's format."""

    tables: dict[str, PackedTable] = {}
    spans: dict[str, tuple[int, int]] = {}
    """By label, the first and the last time of the events that it holds."""

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        return msgspec.msgpack.decode(encoded, type=cls) if encoded else cls()

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def redact(self, person: Person) -> bool:
        """Its events are gone, so values that name the person only get a stand-in. True if any."""
        named = [one for one in self.tables.values() if person.is_mentioned("\n".join(one.key))]
        for table in named:
            table.key = [person.redacted(key) for key in table.key]
        return bool(named)


class Replay:
    def __init__(self, snapshot: ModelSnapshot) -> None:
        self.tables: Tables = {name: table.frame() for name, table in snapshot.tables.items()}
        self._spans = dict(snapshot.spans)
        self._replica: ClassifierReplica | None = None

    def learn(self, blocks: Iterable[Block]) -> None:
        for (settings, timed), run in groupby(filter(len, blocks), lambda b: (b.settings, b.timed)):
            operator, (facts, stored) = (
                ClassifierOperator(decode_settings(settings)),
                _joined([*run]),
            )
            self._replica = self._replica or replica_of(operator, self.tables)
            self._add(operator.learn(facts, stored, self._replica, timed).counts)
            outdated = operator.outdated(cast(Counts, self))
            self._add({table: negated(rows) for table, rows in outdated.items()})
            labelled = facts.drop_nulls("label").group_by("label")
            spans = labelled.agg(first=pl.min("time"), last=pl.max("time"))
            for label, first, last in spans.iter_rows():
                known = self._spans.get(label, (first, last))
                self._spans[label] = min(first, known[0]), max(last, known[1])

    def totals(self, table: str) -> pl.DataFrame:
        rows = self.tables.get(table, PackedTable([], [], []).frame())
        return _summed(rows.drop("nth", strict=False))

    def snapshot(self) -> ModelSnapshot:
        packed = {name: PackedTable.of(rows) for name, rows in self.tables.items()}
        return ModelSnapshot(packed, self._spans)

    def _add(self, counts: Mapping[str, pl.DataFrame]) -> None:
        assert self._replica is not None
        for table, rows in sorted(counts.items()):
            self._replica.adding(table, _summed(rows.drop("nth", strict=False)))()
        self.tables |= added(self.tables, counts, only=counts)


def replica_of(operator: ClassifierOperator, tables: Tables) -> ClassifierReplica:
    replica = operator.new_replica()
    for table, rows in sorted(tables.items()):
        replica.adding(table, _summed(rows.drop("nth", strict=False)))()
    return replica


def tables_in(counts: Counts, names: Iterable[str]) -> Tables:
    """All that a classifier has learned, of the tables that the store has for it."""
    tables = {name: counts.totals(name) for name in names if not name.startswith("_")}
    if SCORES in tables:
        history = counts.history(SCORES, tables[SCORES]["key"].to_list())
        tables[SCORES] = history.select("key", "n", "total", "nth")
    return tables


def added(
    tables: Tables, more: Mapping[str, pl.DataFrame], only: Iterable[str] | None = None
) -> Tables:
    """The sum, without what waits for a label."""
    sums = {}
    for name in tables.keys() | more.keys() if only is None else only:
        parts = [one[name] for one in (tables, more) if name in one]
        rows = _summed(pl.concat(parts, how="diagonal_relaxed"))
        sums[name] = rows.filter(~_IS_OF_STATES) if name == OUTCOMES else rows
    return sums


def negated(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(-pl.col("n", "total"))


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    sums = rows.group_by(pl.exclude("n", "total")).agg(pl.col("n", "total").sum())
    return sums.filter((pl.col("n") != 0) | (pl.col("total") != 0))


def _joined(blocks: Sequence[Block]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As one batch. Each block has its keys' states, so its keys are kept apart from others'."""
    schema = blocks[0].schema
    columns = {name: [*chain.from_iterable(b.column(name) for b in blocks)] for name in schema}
    columns["key"] = [
        key and f"{at} {key}" for at, block in enumerate(blocks) for key in block.column("key")
    ]
    stored = {
        f"{at} {key}": state for at, one in enumerate(blocks) for key, state in one.stored.items()
    }
    return pl.DataFrame(columns, schema), states_frame(stored)
