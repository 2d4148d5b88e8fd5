"""Learning logged events again, in memory, from a snapshot."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, groupby
from typing import Any, Literal, Self, cast

import msgspec
import polars as pl
from msgspec.structs import replace

from stream_bayes.errors import InputError, did_you_mean, some_of
from stream_bayes.models.classifier import labels
from stream_bayes.models.classifier.event_log import (
    Block,
    anchors,
    columns_of,
    decode_settings,
    digests,
)
from stream_bayes.models.classifier.features import name_read
from stream_bayes.models.classifier.labels import states_frame
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.models.classifier.scoring import OUTCOMES, SCORES
from stream_bayes.models.keys import group_key, unpack_lines
from stream_bayes.models.person import Person
from stream_bayes.settings import EARLIEST, LATEST, datetime_of, setting_named
from stream_bayes.store.snapshot import Counts

Tables = dict[str, pl.DataFrame]
"""`key`, `n` and `total`. The scores also have `nth`, for their history."""

_EARLY_1973 = 10**14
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


def tables_in(counts: Counts) -> Tables:
    """All that a classifier has learned."""
    tables = {name: counts.totals(name) for name in counts.tables()}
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


# MERGED: Taking chosen events out of a classifier's log, as if they had never come.


@dataclass(frozen=True)
class ChosenEvents:
    """The labelled events that meet every part that is given."""

    since: int = EARLIEST
    until: int = LATEST
    """Not included."""
    ids: Sequence[str] = ()
    labels: Sequence[str] = ()
    id_columns: Sequence[str] = ("key", "id")
    """The columns of the log in which an id is looked for."""
    person: Person | None = None
    """To erase them: their features that wait go too, and others' events no longer name them."""

    def meets(self, label: str | None, first: int, last: int) -> bool:
        """Apart from its ids, for events of one label between two times."""
        wanted = label is not None and (not self.labels or label in self.labels)
        return bool(self.person) or (wanted and last >= self.since and first < self.until)


def chosen_events(
    since: Any,
    until: Any,
    id: Any,
    label: Any,
    parse_time: Callable[[Any], int],
    decimal: Literal[".", ","] | None,
    reached: int,
) -> ChosenEvents:
    """From what a caller of `unlearn` gave. `reached` is the time that the model has read to."""
    ids, labels = _listed(id), _listed(label)
    if since is None and until is None and not ids and not labels:
        raise InputError(
            "say which labels to take back, with since, until, id or label. `reset` forgets all."
        )
    with setting_named("since"):
        first = EARLIEST if since is None else parse_time(since)
    with setting_named("until"):
        last = LATEST if until is None else parse_time(until)
    if first >= last:
        raise InputError("until: it must be later than since, and is not included.")
    # Meant as days or as a year, it would take back every label.
    if str(since).replace(".", "").isdigit() and 0 < first < _EARLY_1973 < reached:
        raise InputError(
            f"since: {since} would be read as seconds after 1970. "
            "Write it as 2026-03-01 or 2026-03-01T12:00:00Z."
        )
    ids = [name_read("id", one, decimal) for one in ids]
    return ChosenEvents(first, last, ids, [name_read("label", one, decimal) for one in labels])


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    # Taken for no condition, an empty list would widen the choice.
    if not (several := list(given)):
        raise InputError("nothing was unlearned: a list of ids or labels is empty.")
    return several


class Removal:
    """Give it each block in order. Later blocks change too, where they have an affected key."""

    def __init__(self, selection: ChosenEvents) -> None:
        self._selection = selection
        keys = selection.ids if "key" in selection.id_columns else ()
        self._by_key = {group_key([one]): one for one in keys}
        self._ids = set(selection.ids)
        self.states: dict[str, str | None] = dict.fromkeys(self._by_key if selection.person else ())
        """What each affected key would hold by now."""
        self.removed = 0
        self.changed = False
        """Whether the log must be learned again."""
        self.oldest = LATEST
        """The time of the oldest label that was chosen."""
        self.unfound = set(selection.ids)
        self.marks: list[tuple[int, str]] = []
        """The anchor and the digest of each labelled event that went."""
        self.event_ids: dict[str, list[str]] = {}
        """Their ids, by source."""

    def check(
        self, snapshot: ModelSnapshot, lifetime: str, horizon: int, classes: Sequence[str]
    ) -> None:
        """After the last block: raise InputError unless all that was asked for can be unlearned."""
        missing = some_of(sorted(self.unfound))
        if self.oldest < horizon or self._reaches_into(snapshot):
            what = "some of those labels are, or may be,"
            if self.unfound:
                what = f"no label is kept for {missing}. It never came, or is"
            raise InputError(
                f"nothing was unlearned: {what} older than `lateness` ({lifetime}, so from before "
                f"{datetime_of(max(horizon, 0)):%Y-%m-%dT%H:%M:%SZ}) or than the store's upgrade. "
                "Give a later `since`, or mend the source and `reset` the model."
            )
        if self.unfound:
            raise InputError(
                f"nothing was unlearned: no label is kept under the key or id {missing}."
            )
        unknown = [label for label in self._selection.labels if label not in classes]
        if unknown and not self.removed:
            hint = did_you_mean(unknown[0], classes)
            raise InputError(f'nothing was unlearned: no event has the label "{unknown[0]}".{hint}')

    def _reaches_into(self, snapshot: ModelSnapshot) -> bool:
        """Whether it may choose events that are no longer in the log."""
        return (bool(self.unfound) or not self._ids) and any(
            self._selection.meets(label, *span) for label, span in snapshot.spans.items()
        )

    def rewritten(self, block: Block, *, choosing: bool = True) -> Block | None:
        """None if it stays as it is."""
        keys, person = block.column("key"), self._selection.person
        chosen = list(self._chosen(block)) if choosing or person else [False] * len(block)
        redacted = [False] * len(block)
        if person:
            block, redacted = _redacted(block, person)
        affected, stored = self.states.keys() & keys, dict(block.stored)
        if not (affected or any(chosen) or any(redacted)):
            return None
        self.changed = True
        for key in affected & stored.keys():  # Any other had expired, with or without the events.
            if (state := self.states[key]) is None:
                del stored[key]
            else:
                stored[key] = state
        affected.update(
            filter(None, compress(keys, chosen)), filter(None, compress(keys, redacted))
        )
        facts, mask = block.facts(), pl.Series(chosen)
        kept = facts.filter(~mask)
        self._note(block, facts.filter(mask))
        before = {key: stored[key] for key in affected & stored.keys()}
        self.states |= dict.fromkeys(affected) | before
        if affected and len(own := kept.filter(pl.col("key").is_in(affected))):
            features = facts.columns[: block.features]
            new = labels.arrivals(own, features)
            after = labels.join(new, states_frame(before), features, block.timed).states
            self.states |= dict(after.select("key", "facts").iter_rows())
        stored = {key: stored[key] for key in stored.keys() & kept["key"].to_list()}
        return replace(block, columns=columns_of(kept), stored=stored)

    def _chosen(self, block: Block) -> Iterator[bool]:
        selection = self._selection
        if states := {key: block.stored[key] for key in block.stored.keys() & self._by_key.keys()}:
            # The key's earlier label may have left the log.
            earlier = labels.as_arrivals(unpack_lines(states_frame(states)))
            for label, time in earlier.select("label", "time").iter_rows():
                if selection.meets(label, time, time):
                    self.oldest = min(self.oldest, time)
        others = [name for name in selection.id_columns if name != "key"]
        columns = map(block.column, ("label", "time", "key", *others))
        for label, time, key, *values in zip(*columns, strict=True):
            named = self._ids.intersection([self._by_key.get(key), *values])
            if label is not None:
                self.unfound -= named
            yield bool(named or not self._ids) and selection.meets(label, time, time)

    def _note(self, block: Block, gone: pl.DataFrame) -> None:
        self.removed += len(gone)
        self.oldest = int(gone["time"].to_numpy().min(initial=self.oldest))
        self.event_ids.setdefault(block.source, []).extend(gone["id"].drop_nulls())
        if not self._selection.person:
            found = digests(gone, block.timed, block.partition)
            self.marks += zip(anchors(gone, block.timed), found, strict=True)


def _redacted(block: Block, person: Person) -> tuple[Block, list[bool]]:
    """With stand-ins in its features and event ids, and which events got one."""
    columns, changed = dict(block.columns), [False] * len(block)
    for name in columns.keys() & {"id", *map(str, range(block.features))}:
        if person.is_mentioned("\n".join(filter(None, columns[name]))):
            before, columns[name] = (
                columns[name],
                [one and person.redacted(one) for one in columns[name]],
            )
            for at, (old, new) in enumerate(zip(before, columns[name], strict=True)):
                changed[at] |= old != new
    stored = {key: person.redacted(state) for key, state in block.stored.items()}
    return replace(block, columns=columns, stored=stored), changed
