"""One model's part of one batch: which events it counts, which it rejects, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.config import Config
from stream_bayes.engine.classifiers.batch import are_unlearned, prediction_records
from stream_bayes.engine.clock import is_ahead
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.erased_filter import ErasedFilter
from stream_bayes.engine.experiments.backfills import note_first_batch
from stream_bayes.engine.registration import Registration
from stream_bayes.engine.tables import COUNTED, EVENTS, FIELDS, KEYS, REJECTS, SPELLINGS, id_space
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.experiment.counting.facts import in_parts
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.fields import unclear
from stream_bayes.models.keys import group_key
from stream_bayes.models.operator import BatchContext, Delta, Replica, state_lifetime
from stream_bayes.settings import EARLIEST, MICROSECONDS, parse_duration
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.sources.source import BEGINNING, Batch
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.event_log import EventLog, UnlearnedEvents
from stream_bayes.store.facts import StoredFacts
from stream_bayes.store.inbox import posts_to_skip
from stream_bayes.store.outbox import Record
from stream_bayes.store.rejects import Reject, Rejects
from stream_bayes.store.states import States
from stream_bayes.store.watermarks import Watermarks

READABLE = ""
"""Stands for the record itself among the fields that are counted."""

_MAY_EXPIRE = ("kafka:", "http:")
"""Partitions whose first offset is 0 for as long as they hold everything."""


class ModelBatch:
    """To take locks in order, `process` and `fold_facts` every model before any `flush`."""

    def __init__(
        self,
        connection: Connection,
        config: Config,
        name: str,
        registration: Registration,
        source: str,
        batch: Batch,
        now: int,
    ) -> None:
        self._connection, self._batch, self._now = connection, batch, now
        self._operator, self._model = config.operator(name), registration.id
        self._source, self._source_key = source, registration.sources[source]
        self._is_labels = source not in config.event_sources
        self._counts = StoredCounts(connection, self._model)
        self._config, self._name = config, name
        self._tables: dict[str, Counter[str]] = {
            table: Counter() for table in (EVENTS, FIELDS, SPELLINGS)
        }
        self._fields: list[str] = []
        self._rejected: list[tuple[int, str]] = []
        self._facts: list[pl.DataFrame] = []
        """An experiment's, yet to be folded."""
        self._delta, self._replicated = Delta({}), False
        self.newest = self._newest_before = NO_TIME
        """The batch's newest event time, capped by the clock."""

    def process(
        self,
        events: Events,
        starts: Mapping[int, int],
        fields: Iterable[str],
        replica: Replica | None,
        generations: Generations | None,
    ) -> None:
        """`starts` has the offset from which each of the model's readers takes this batch."""
        unread = events.offsets >= starts.get(self._model, self._batch.end)
        self._replicated, outcomes = replica is not None, self._tables[EVENTS]
        self._fields = list(fields)
        self._describe(events.filter(unread), self._fields)
        wanted = events.offsets >= min(starts.values())
        if (read_again := wanted & ~unread).any():
            self._note_new_fields(events.filter(read_again), fields)
        erased = ErasedFilter(self._connection, self._config, self._source, [self._name])
        left_out = erased.matches(events) | self._posts_to_skip(events)
        valid, rejections = self._validate(events, wanted & ~left_out)
        self._reject(rejections, unread)
        context = self._context = BatchContext(
            seen=self._counts.plain(EVENTS).get(COUNTED, 0),
            now=self._now,
            newest=self._bucket_reference(),
            source=self._source,
            source_key=self._source_key,
            partition=self._batch.partition,
            timed=events.times is not None,
            get_for_update=States(self._connection, self._model, KEYS).get_for_update,
            replica=replica,
            facts=StoredFacts(self._connection, self._model),
            generations=generations,
            is_label_inbox=self._is_labels,
        )
        if isinstance(self._operator, ClassifierOperator):
            marks = UnlearnedEvents(self._connection, self._name)
            valid &= ~are_unlearned(marks, self._operator, events, valid, context)
        outcomes["skipped"] = int((unread & ~valid).sum()) - len(self._rejected)
        new = self._deduplicate(events, valid & unread, self._model)
        outcomes["duplicates"] = int((valid & unread & ~new).sum())
        facts = []
        if new.any():
            self._count_odd_times(counted := events.filter(new))
            facts.append(self._operator.extract(counted, context))
        for reader in sorted(starts.keys() - {self._model}):
            behind = events.offsets >= starts[reader]
            of_streams = self._backfill(events, behind & valid, reader, starts[reader], context)
            facts.append(of_streams[0])
            self._reject(rejections, of_streams[1] & behind & ~unread)
        if generations:
            self._facts += map(erased.without_links, facts)
        elif facts:
            self._fold(facts[0], new, context)
        outcomes[COUNTED] = int(new.sum())
        # Only now, so that a rejected event may be mended and sent again.
        self._put_ids(events.filter(new), self._model)

    def take_over_facts(self, earlier: "ModelBatch") -> None:
        """So that all batches of a transaction pass over the index once."""
        self._facts, earlier._facts = earlier._facts, []

    def fold_facts(self) -> None:
        if not self._facts:
            return
        facts, self._facts, tables = pl.concat(self._facts), [], defaultdict(list)
        # Row locks must be taken all at once, to be in order.
        for part in [facts] if self._connection.locks_rows else in_parts(facts):
            for table, rows in self._operator.fold(part, self._context).counts.items():
                tables[table].append(rows)
        self._delta = Delta({table: pl.concat(parts) for table, parts in tables.items()})

    def flush(self) -> dict[str, pl.DataFrame]:
        """Write the counts and rejects, and return the change in each table."""
        batch, newest = self._batch, self._bucket_reference()
        added = apply_delta(self._counts, self._delta.counts, newest, replicated=self._replicated)
        if self._delta.logged:
            EventLog(self._connection, self._model).append(*self._delta.logged)
        for table, counts in self._tables.items():
            self._counts.add_plain(table, counts)
        # Events from before now bear out this clock, against the one that let later times in.
        if NO_TIME < self.newest < self._now and is_ahead(self._newest_before, self._now):
            Watermarks(self._connection, self._model).pull_back(batch.partition, self._now)
        if self.newest != NO_TIME:
            Checkpoints(self._connection, self._model).advance_event_time(
                batch.partition, self.newest
            )
        if self._rejected:
            self._counts.add_plain(REJECTS, Counter(reason for _, reason in self._rejected))
            offsets, raw = batch.records.offsets, batch.records.raw
            rejects = [
                Reject(batch.partition, int(offsets[index]), reason, raw(index), self._now)
                for index, reason in sorted(self._rejected)[-limits.REJECTS_KEPT :]
            ]
            Rejects(self._connection, self._model).add(rejects)
        return added

    def predictions(self) -> list[Record]:
        """A classifier's, for the events that had no label."""
        if not (predicted := self._delta.predicted):
            return []
        return prediction_records(self._config, self._name, predicted, self._context)

    def _describe(self, events: Events, fields: Iterable[str]) -> None:
        """Note what warnings and the watermark need. Events that the model skips count here."""
        present = self._tables[FIELDS]
        present.update({field: int(events.has(field).sum()) for field in fields})
        present[READABLE] = len(events) - sum(
            int(one.mask.sum()) for one in events.rejections_for(self._fields)
        )
        self._tables[SPELLINGS].update(
            group_key([setting, *spellings])
            for setting, conditions in self._operator.conditions.items()
            for condition in conditions
            if condition.field in present
            for spellings in condition.other_spellings(events)
        )
        if (times := events.times) is not None:
            self.newest = int(self._plausible_times(times.drop_nulls()).max(initial=NO_TIME))
            self._newest_before = Checkpoints(self._connection, self._model).max_event_time()

    def _note_new_fields(self, events: Events, fields: Iterable[str]) -> None:
        """A new goal's field may be only in events that the model had already read."""
        unseen = set(fields) - self._counts.plain(FIELDS).keys()
        self._tables[FIELDS].update({field: int(events.has(field).sum()) for field in unseen})

    def _validate(self, events: Events, wanted: Mask) -> tuple[Mask, list[Rejection]]:
        """The events that the model can count, and its rejections, with one reason for each."""
        operator, valid = self._operator, wanted.copy()
        rejections = _first_reasons(events.rejections_for(self._fields), valid)
        if not self._is_labels:
            valid &= operator.select(events, self._source)
            rejections += _first_reasons(unclear(operator.where, events), valid)
        if valid.any():
            reasons = [*events.time_and_id_rejections, *operator.validate(events, self._source)]
            rejections += _first_reasons(reasons, valid)
        return valid, rejections

    def _fold(self, facts: pl.DataFrame, new: Mask, context: BatchContext) -> None:
        """Takes out of `new` what the operator refuses."""
        self._delta = self._operator.fold(facts, context)
        if self._delta.states is not None:
            States(self._connection, self._model, KEYS).put(self._delta.states)
        indexes = np.flatnonzero(new)
        for reason, mask in _first_reasons(self._delta.refused, np.ones(len(indexes), np.bool_)):
            self._rejected += [(index, reason) for index in indexes[mask].tolist()]
            new[indexes[mask]] = False

    def _backfill(
        self, events: Events, valid: Mask, reader: int, start: int, context: BatchContext
    ) -> tuple[pl.DataFrame, Mask]:
        """The facts of a further reader's streams, and the events that belong to those."""
        assert isinstance(self._operator, ExperimentOperator)
        extraction = self._operator.extraction
        own = [stream for stream in context.generations.in_use() if stream.reader == reader]
        if not all(stream.backfilled for stream in own):
            partition = self._batch.partition
            since: int | None = EARLIEST
            # Posts have consecutive offsets. A topic's gap is for its source to find.
            may_lack = start == BEGINNING or partition.startswith("http:")
            has_skipped = may_lack and events.offsets[0] > max(start, 0)
            if has_skipped and partition.startswith(_MAY_EXPIRE):
                since = None if events.times is None else cast(int | None, events.times.min())
            note_first_batch(self._connection, reader, partition, since)
        streams = {stream.kind: stream.definition for stream in own}
        matching = extraction.matching(events, self._source, streams.values())
        new = events.filter(self._deduplicate(events, valid & matching, reader))
        self._put_ids(new, reader)
        return extraction.facts(new, context, streams, main=False), matching

    def _posts_to_skip(self, events: Events) -> Mask:
        """A classifier skips what came under a write key, even after the key is removed."""
        batch, positions = self._batch, []
        if batch.partition == inbox_partition(self._source):
            trusted_only = isinstance(self._operator, ClassifierOperator) and not self._is_labels
            positions = posts_to_skip(
                self._connection, self._source, batch.start, batch.end, trusted_only=trusted_only
            )
        return np.isin(events.offsets, positions)

    def _reject(self, rejections: Iterable[Rejection], among: Mask) -> None:
        for reason, mask in rejections:
            self._rejected += [(index, reason) for index in np.flatnonzero(mask & among).tolist()]

    def _deduplicate(self, events: Events, among: Mask, reader: int) -> Mask:
        """Those of the events whose id the reader has not seen."""
        new = among.copy()
        if new.any() and (ids := events.filter(among).ids) is not None:
            first = ids.is_first_distinct()
            stored = States(self._connection, reader, id_space(self._source_key))
            known = stored.get_for_update(ids.filter(first))["key"]
            new[among] = (first & ~ids.is_in(known.implode())).to_numpy()
        return new

    def _put_ids(self, events: Events, reader: int) -> None:
        if len(events) and (ids := events.ids) is not None:
            since = self._now if events.times is None else events.times
            seen = pl.DataFrame({"key": ids, "facts": "seen", "since": since})
            States(self._connection, reader, id_space(self._source_key)).put(seen)

    def _bucket_reference(self) -> int:
        """Buckets are fine near the newest event, or near the clock if that is earlier."""
        newest = max(self.newest, self._newest_before)
        return self._now if newest == NO_TIME else min(newest, self._now)

    def _count_odd_times(self, events: Events) -> None:
        if (times := events.times) is None:
            return
        plausible, outcomes = self._plausible_times(times), self._tables[EVENTS]
        outcomes["future"] = int((plausible == NO_TIME).sum())
        operator = self._operator
        has_state = events.ids is not None or isinstance(operator, ExperimentOperator)
        if lifetime := state_lifetime(operator) or (has_state and operator.lateness):
            newest = np.maximum(
                np.maximum.accumulate(plausible), min(self._newest_before, self._now)
            )
            outcomes["late"] = int((times.to_numpy() < newest - parse_duration(lifetime)).sum())

    def _plausible_times(self, times: pl.Series) -> NDArray[np.int64]:
        """Capped by the clock, and NO_TIME for one so far ahead that it must be wrong."""
        moments = times.to_numpy()
        ahead = moments > self._now + limits.FUTURE_SECONDS * MICROSECONDS
        return np.where(ahead, NO_TIME, np.minimum(moments, self._now))


def _first_reasons(rejections: Iterable[Rejection], valid: Mask) -> list[Rejection]:
    """Takes the rejected events out of `valid`."""
    found = []
    for reason, mask in rejections:
        if (hit := mask & valid).any():
            found.append(Rejection(reason, hit))
            valid &= ~hit
    return found
