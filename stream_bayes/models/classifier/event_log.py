"""What a classifier learned from: a snapshot, then a block for each batch.

The blocks can be learned again in memory, also without chosen events, as if those had never come.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, compress, groupby
from typing import Any, Literal, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from stream_bayes.errors import InputError, did_you_mean, some_of
from stream_bayes.events.records import Mask
from stream_bayes.models.classifier import labels
from stream_bayes.models.classifier.features import name_read
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.replica import OUTCOMES, SCORES, ClassifierReplica, migration
from stream_bayes.models.classifier.schema import OWN_WIDTH, as_text, numbers_in
from stream_bayes.models.classifier.scoring import expiry
from stream_bayes.models.classifier.settings import Classifier, Lineage, is_weighted
from stream_bayes.models.classifier.training import FirstAnswer
from stream_bayes.models.keys import group_key
from stream_bayes.models.operator import BatchContext
from stream_bayes.models.person import Person
from stream_bayes.models.settings import Model
from stream_bayes.settings import EARLIEST, LATEST, datetime_of, setting_named
from stream_bayes.store.snapshot import Counts

Tables = dict[str, pl.DataFrame]
"""`key`, `n` and `total`. The scores also have `nth`, for their history."""

COLUMNS: dict[str, type[pl.DataType]] = {
    **dict.fromkeys(("label", "key", "id", "served"), pl.String),
    **dict.fromkeys(("time", "offset"), pl.Int64),
}
"""Those of the facts, after the features'. Without a time field, `time` is when it arrived."""

_EARLY_1973 = 10**14
# What waits for a label is counted from the keys' states, which expire outside the log.
_IS_OF_STATES = pl.col("key").str.contains("^(waiting|expired)\t")


class _Packed(msgspec.Struct):
    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        return msgspec.msgpack.decode(encoded, type=cls) if encoded else cls()

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class Block(_Packed):
    """All that a batch was learned from. Its encoding is part of the store's format.

    One without events marks where features were dropped or classes renamed.
    """

    settings: bytes
    """As they were then, for a replay to go by."""
    source: str
    partition: str
    timed: bool
    features: int
    columns: dict[str, list[Any]]
    """The facts, without the columns that are all null."""
    stored: dict[str, str]
    """The states that their keys had before."""

    @classmethod
    def of(
        cls,
        operator: ClassifierOperator,
        facts: pl.DataFrame,
        stored: labels.States,
        timed: bool,
        source: str = "",
        partition: str = "",
    ) -> Self:
        settings, features = encode_settings(operator), len(operator.schema.features)
        states = {key: state.encode() for key, state in stored.items()}
        return cls(settings, source, partition, timed, features, columns_of(facts), states)

    def __len__(self) -> int:
        return len(self.column("time"))

    def column(self, name: str) -> list[Any]:
        return self.columns.get(name) or [None] * len(self.columns.get("time", ()))

    @property
    def operator(self) -> ClassifierOperator:
        return decode_settings(self.settings)

    def facts(self) -> pl.DataFrame:
        schema = schema_of(self.operator)
        return pl.DataFrame({name: self.column(name) for name in schema}, schema)


class PackedTable(msgspec.Struct, omit_defaults=True):
    key: list[str]
    n: list[int]
    total: list[int]
    nth: list[int] | None = None

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        return cls(**rows.to_dict(as_series=False))

    def frame(self) -> pl.DataFrame:
        columns = {name: own for name, own in asdict(self).items() if own is not None}
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.Int64) | {"key": pl.String})


class ModelSnapshot(_Packed):
    """A classifier just before its first logged event. It is part of the store's format."""

    tables: dict[str, PackedTable] = {}
    spans: dict[str, tuple[int, int]] = {}
    """By label, the first and the last time of the events that it holds."""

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
        self._lineage: tuple[Lineage, Sequence[int]] | None = None
        self.answers: dict[str, FirstAnswer] = {}
        """By key, for the events that it has scored anew."""

    def learn(self, blocks: Iterable[Block]) -> None:
        for (settings, timed), run in groupby(blocks, lambda block: (block.settings, block.timed)):
            operator = decode_settings(settings)
            facts, stored = _joined(list(run))
            lineage = operator.lineage, operator.schema.numbering
            if self._replica is None or lineage != self._lineage:
                self.tables = added(self.tables, migration(self._totals, operator.lineage))
                labels.rename_answers(self.answers, operator.lineage.rename)
                totals = ((table, self._totals(table)) for table in sorted(self.tables))
                self._replica, self._lineage = ClassifierReplica(operator.schema, totals), lineage
            if facts.is_empty():
                continue
            for key, answer in labels.answers_in(stored, operator.lineage.rename).items():
                self.answers.setdefault(key.partition("\n")[2], answer)
            lesson = operator.learn(facts, stored, self._replica, timed, self.answers)
            self._add(self._replica, lesson.counts)
            self._add(self._replica, expiry(self._totals))
            labelled = facts.drop_nulls("label").group_by("label")
            spans = labelled.agg(first=pl.min("time"), last=pl.max("time"))
            for label, first, last in spans.iter_rows():
                known = self._spans.get(label, (first, last))
                self._spans[label] = min(first, known[0]), max(last, known[1])

    def snapshot(self) -> ModelSnapshot:
        packed = {name: PackedTable.of(rows) for name, rows in self.tables.items()}
        return ModelSnapshot(packed, self._spans)

    def _totals(self, table: str) -> pl.DataFrame:
        rows = self.tables.get(table, PackedTable([], [], []).frame())
        return _summed(rows.drop("nth", strict=False))

    def _add(self, replica: ClassifierReplica, counts: Tables) -> None:
        for table, rows in sorted(counts.items()):
            replica.adding(table, _summed(rows.drop("nth", strict=False)))()
        changed = {table: self.tables[table] for table in counts.keys() & self.tables.keys()}
        self.tables |= added(changed, counts)


def columns_of(facts: pl.DataFrame) -> dict[str, list[Any]]:
    return {one.name: one.to_list() for one in facts if one.null_count() < len(one)}


def schema_of(operator: ClassifierOperator) -> dict[str, type[pl.DataType]]:
    return dict.fromkeys(operator.schema.columns, pl.String) | COLUMNS


def encode_settings(operator: ClassifierOperator) -> bytes:
    """Those that learning and predicting go by."""
    settings, left_out = operator.settings, {field.name for field in fields(Model)} | {"labels_of"}
    own = (field.name for field in fields(Classifier) if field.name not in left_out)
    given = {name: getattr(settings, name) for name in own}
    given |= {"weighted": is_weighted(settings), "lineage": operator.lineage}
    return msgspec.json.encode({n: v for n, v in given.items() if v is not None and v is not False})


@lru_cache(maxsize=16)
def decode_settings(encoded: bytes) -> ClassifierOperator:
    given = msgspec.json.decode(encoded, type=dict[str, Any])
    lineage = given.pop("lineage", None)
    operator = ClassifierOperator(Classifier(**{"weighted": False, **given}))
    if lineage:
        operator.adopt(msgspec.convert(lineage, Lineage))
    return operator


def anchors(facts: pl.DataFrame, timed: bool) -> pl.Series:
    """A number to find each event's digest by, so that most events need no digest."""
    if timed:
        return facts["time"]
    return facts["offset"].set(facts["id"].is_not_null(), 0)


def are_marked(
    operator: ClassifierOperator,
    facts: pl.DataFrame,
    context: BatchContext,
    between: Callable[[int, int], set[tuple[int, str]]],
) -> Mask:
    """`between` gives the anchors and digests of the unlearned events in a range of anchors."""
    own = anchors(facts, context.timed)
    marks = between(int(own.to_numpy().min()), int(own.to_numpy().max()))
    near = own.is_in([anchor for anchor, _ in marks]) & facts["label"].is_not_null()
    found = np.zeros(len(facts), np.bool_)
    digested = digests(operator, facts.filter(near), context.timed, context.partition)
    found[near.to_numpy()] = [
        mark in marks for mark in zip(own.filter(near), digested, strict=True)
    ]
    return found


def digests(
    operator: ClassifierOperator, facts: pl.DataFrame, timed: bool, partition: str
) -> list[str]:
    """What tells a labelled event from all others, also when its source is read again."""
    # Offsets repeat across a topic's partitions. A file may be found under another name.
    place = partition if partition.startswith("kafka:") and not timed else ""
    named = facts.select("id", "key", "label").iter_rows()
    numbers = operator.schema.columns[operator.schema.first_number :]
    bins = {name: as_text(numbers_in(facts[name])[1][OWN_WIDTH]) for name in numbers}
    features = facts.drop(*COLUMNS).with_columns(**bins).iter_rows()
    identities = (
        names if names[0] is not None else (*names, place, values if any(values) else ())
        for names, values in zip(named, features, strict=True)
    )
    return [blake2b(msgspec.json.encode(one), digest_size=16).hexdigest() for one in identities]


def tables_in(counts: Counts) -> Tables:
    """All that a classifier has learned."""
    tables = {name: counts.totals(name) for name in counts.tables()}
    if SCORES in tables:
        history = counts.history(SCORES, tables[SCORES]["key"].to_list())
        tables[SCORES] = history.select("key", "n", "total", "nth")
    return tables


def added(tables: Tables, more: Tables) -> Tables:
    """The sum, without what waits for a label."""
    sums = {}
    for name in tables.keys() | more.keys():
        parts = [one[name] for one in (tables, more) if name in one]
        rows = _summed(pl.concat(parts, how="diagonal_relaxed"))
        sums[name] = rows.filter(~_IS_OF_STATES) if name == OUTCOMES else rows
    return sums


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
    # Meant as days, it would take back every label.
    if str(since).replace(".", "").isdigit() and 0 < first < _EARLY_1973 < reached:
        raise InputError(
            f"since: {since} would be read as seconds after 1970. "
            "Write it as 2026-03-01 or 2026-03-01T12:00:00Z."
        )
    ids = [name_read("id", one, decimal) for one in ids]
    return ChosenEvents(first, last, ids, [name_read("label", one, decimal) for one in labels])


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
        # It may choose events that are no longer in the log.
        is_old = any(self._selection.meets(label, *span) for label, span in snapshot.spans.items())
        if self.oldest < horizon or (is_old and (self.unfound or not self._ids)):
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
            _, after = labels.join(new, labels.decoded(before), features, block.timed, {})
            self.states |= {key: state.encode() for key, state in after.items()}
        stored = {key: stored[key] for key in stored.keys() & kept["key"].to_list()}
        return replace(block, columns=columns_of(kept), stored=stored)

    def _chosen(self, block: Block) -> Iterator[bool]:
        selection = self._selection
        for key in block.stored.keys() & self._by_key.keys():
            # The key's earlier label may have left the log.
            state = labels.KeyState.decode(block.stored[key])
            time = state.label_time
            if time > EARLIEST and selection.meets(state.label, time, time):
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
        gone = gone.filter(pl.col("served").ne_missing(labels.DEFAULT))  # No source has those.
        self.event_ids.setdefault(block.source, []).extend(gone["id"].drop_nulls())
        if not self._selection.person:
            found = digests(block.operator, gone, block.timed, block.partition)
            self.marks += zip(anchors(gone, block.timed), found, strict=True)


def _redacted(block: Block, person: Person) -> tuple[Block, list[bool]]:
    """With stand-ins in its features and event ids, and which events got one."""
    columns, changed = dict(block.columns), [False] * len(block)
    for name in columns.keys() & {"id", *block.operator.schema.columns}:
        if person.is_mentioned("\n".join(filter(None, columns[name]))):
            before = columns[name]
            columns[name] = [value and person.redacted(value) for value in before]
            for at, (old, new) in enumerate(zip(before, columns[name], strict=True)):
                changed[at] |= old != new
    stored = {key: person.redacted(state) for key, state in block.stored.items()}
    return replace(block, columns=columns, stored=stored), changed


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    sums = rows.group_by(pl.exclude("n", "total")).agg(pl.col("n", "total").sum())
    return sums.filter((pl.col("n") != 0) | (pl.col("total") != 0))


def _joined(blocks: Sequence[Block]) -> tuple[pl.DataFrame, labels.States]:
    """As one batch. Each block has its keys' states, so its keys are kept apart from others'."""
    schema = schema_of(blocks[0].operator)
    columns = {name: [*chain.from_iterable(b.column(name) for b in blocks)] for name in schema}
    columns["key"] = [
        key and f"{at}\n{key}" for at, block in enumerate(blocks) for key in block.column("key")
    ]
    stored = {
        f"{at}\n{key}": state for at, one in enumerate(blocks) for key, state in one.stored.items()
    }
    return pl.DataFrame(columns, schema), labels.decoded(stored)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    # Taken for no condition, an empty list would widen the choice.
    if not (several := list(given)):
        raise InputError("nothing was unlearned: a list of ids or labels is empty.")
    return several
