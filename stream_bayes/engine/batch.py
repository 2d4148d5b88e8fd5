"""One model's part of one transaction: which events it counts, which it rejects, and why."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.engine.erasure import ErasedFilter, without_erased
from stream_bayes.errors import LimitError
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.keys import group_key
from stream_bayes.models.operator import BatchContext, GroupLimit, unclear
from stream_bayes.models.runtime import Runtime
from stream_bayes.settings import MICROSECONDS, parse_duration
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.sources.source import Batch
from stream_bayes.stats.arrays import Integers
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints, WriteConflictError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.event_ids import EventIds, digests_of
from stream_bayes.store.inbox import posts_to_skip
from stream_bayes.store.rejects import Reject, Rejects
from stream_bayes.store.snapshot import (
    COUNTED,
    DIFFERING,
    EVENTS,
    FIELDS,
    GROUPS,
    REJECTS,
    SPELLINGS,
)
from stream_bayes.store.watermarks import LONGEST_DELAY, EventTimes, Watermarks
from stream_bayes.waiting import is_ahead

READABLE = ""
"""Stands for the record itself among the fields that are counted."""
DAY_NUMBERS = "day numbers"
"""In EVENTS, those whose time may well be a day number: since 1970, or a spreadsheet's."""
_DAYS = 10_000 * MICROSECONDS, 70_000 * MICROSECONDS


class ModelFullError(LimitError):
    """A batch would take a model past `max_groups`."""

    def __init__(self, model: str, message: str) -> None:
        super().__init__(message)
        self.model = model


class ModelBatch:
    def __init__(
        self,
        connection: Connection,
        runtime: Runtime[Any],
        source: str,
        source_key: str,
        now: int,
        *,
        is_live: bool,
    ) -> None:
        """A source `is_live` while it is followed and caught up."""
        self._connection, self._runtime, self._now = connection, runtime, now
        self._source, self._source_key = source, source_key
        self._latest_plausible = now + limits.FUTURE_SECONDS * MICROSECONDS
        self._operator, self._model = runtime.operator, runtime.id
        self._is_labels = source in runtime.model.label_inboxes
        self._counts = StoredCounts(connection, self._model)
        self._counters: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._rejects: list[Reject] = []
        self._newest_by_partition: dict[str, int] = {}
        self._newest_stored = NO_TIME
        self.writer = runtime.writer(connection)
        self.has_events, self.times, self._is_live = False, EventTimes(), is_live
        self.delays = np.zeros((2, 0), np.int64)
        """How far each live event was behind the newest, and that newest time."""

    @property
    def newest(self) -> int:
        """The newest event time that it has taken, capped by the clock."""
        return max(self._newest_by_partition.values(), default=NO_TIME)

    def take(self, batches: Sequence[Batch], events: Events, starts: Mapping[int, int]) -> None:
        """`starts` has the offset from which each of the model's readers takes the events."""
        batch, wanted = batches[0], events.offsets >= min(starts.values())
        if not wanted.any():
            return
        events = self._operator.prepared(events)
        unread = events.offsets >= starts.get(self._model, batch.end)
        if events.times is not None and not self.has_events:
            self._newest_stored = Checkpoints(self._connection, self._model).max_event_time()
        self.has_events, newest_before = True, max(self._newest_stored, self.newest)
        fields = {use.field for use in self._runtime.model.fields}.intersection(events.fields)
        self._describe(events.filter(unread), fields)
        if events.times is not None:
            times = events.times.fill_null(NO_TIME).to_numpy()
            self._note_times(batches, np.where(unread, times, NO_TIME), newest_before)
        if (read_again := wanted & ~unread).any():
            # A new goal's field may be only in events that the model had already read.
            self._note_fields(
                events.filter(read_again), fields - self._counts.counters(FIELDS).keys()
            )

        erased = ErasedFilter(self._connection, self._source, [self._runtime.model])
        valid = wanted & ~erased.matches(events) & ~self._posts_to_skip(batch, events)
        rejections = self._validate(events, fields, valid)
        context = self._context(batch, erased)
        valid &= ~self.writer.skipped(events, valid, context)
        for reader, start in starts.items():
            self.writer.pass_over(reader, events, ~valid & (events.offsets >= start), context)
        new = self._deduplicate(events, valid & unread, self._model)
        rejected = [Rejection(reason, mask & unread) for reason, mask in rejections]
        outcomes = self._counters[EVENTS]
        outcomes["skipped"] += int((unread & ~valid).sum() - sum(m.sum() for _, m in rejected))
        outcomes["duplicates"] += int((valid & unread & ~new).sum())
        if new.any():
            self._count_odd_times(events.filter(new), newest_before)
            rejected += self._apply(events, new, context)
        for reader in sorted(starts.keys() - {self._model}):
            behind = events.offsets >= starts[reader]
            behind &= self.writer.wanted_by(reader, starts[reader], events, context)
            missed = events.filter(self._deduplicate(events, valid & behind, reader))
            self.writer.backfill(reader, missed, context)
            rejected += [Rejection(reason, mask & behind & ~unread) for reason, mask in rejections]
        outcomes[COUNTED] += int(new.sum())
        self._reject(batches, rejected)

    def flush(self) -> None:
        """Take the model's lock, and write its counts and rejects."""
        connection, counts, state = self._connection, self._counts, self._runtime.stored_state
        # A recount, an erasure or other settings may have come while the batch was processed.
        if state and state != catalog.lock_model(connection, self._model):
            raise WriteConflictError
        counts.newest = self._bucket_reference()
        added = counts.apply(*self.writer.counts, logged=self.writer.keeps_changelog)
        self.writer.flush()
        for table, counters in self._counters.items():
            counts.add_counters(table, counters)
        for partition, newest in sorted(self._newest_by_partition.items()):
            # Events from before now bear out this clock, against the one that let later times in.
            if newest < self._now and is_ahead(self._newest_stored, self._now):
                Watermarks(connection, self._model).pull_back(partition, self._now)
            Checkpoints(connection, self._model).advance_event_time(partition, newest)
        kept = without_erased(connection, self._rejects[-limits.REJECTS_KEPT :])
        Rejects(connection, self._model).add(kept)
        for limit in filter(None, (self._operator.value_limit, self._operator.group_limit)):
            self._check_limit(limit, added)

    def _describe(self, events: Events, fields: set[str]) -> None:
        """Note what warnings need. Events that the model skips count here."""
        self._note_fields(events, fields)
        unreadable = sum(int(one.mask.sum()) for one in events.rejections_for(fields))
        self._counters[FIELDS][READABLE] += len(events) - unreadable
        self._counters[SPELLINGS].update(
            group_key([setting, *spellings])
            for setting, conditions in self._operator.conditions.items()
            for condition in conditions
            if condition.field in fields
            for spellings in condition.other_spellings(events)
        )

    def _note_times(self, batches: Sequence[Batch], given: Integers, newest: int) -> None:
        """For the watermark. Events that the model skips count here too."""
        given[given > self._latest_plausible] = NO_TIME
        for batch, own in zip(batches, np.split(given, _first_rows(batches)[1:]), strict=True):
            before = self._newest_by_partition.get(batch.partition, NO_TIME)
            if (latest := min(int(own.max(initial=NO_TIME)), self._now)) > before:
                self._newest_by_partition[batch.partition] = latest
        if not len(given := given[given > NO_TIME]):
            return
        self.times += EventTimes.of(given, self._now)
        if self._is_live:
            times = np.minimum(given, self._now)
            arrivals = np.maximum(np.maximum.accumulate(times), min(newest, self._now))
            # An old log that is played into a followed source says nothing of today's delays.
            recent = arrivals >= self._now - LONGEST_DELAY
            self.delays = np.hstack([self.delays, [(arrivals - times)[recent], arrivals[recent]]])

    def _note_fields(self, events: Events, fields: Iterable[str]) -> None:
        self._counters[FIELDS].update({field: int(events.has(field).sum()) for field in fields})

    def _posts_to_skip(self, batch: Batch, events: Events) -> Mask:
        """A model that predicts skips what came under a write key, even once the key is removed."""
        positions = []
        if batch.partition == inbox_partition(self._source):
            trusted_only = self._operator.predicts and not self._is_labels
            positions = posts_to_skip(
                self._connection, self._source, batch.start, batch.end, trusted_only=trusted_only
            )
        return np.isin(events.offsets, positions)

    def _validate(self, events: Events, fields: set[str], valid: Mask) -> list[Rejection]:
        """Leaves in `valid` what the model can count. A rejected event has one reason."""
        operator = self._operator
        rejections = _first_reasons(events.rejections_for(sorted(fields)), valid)
        if not self._is_labels:
            valid &= operator.select(events, self._source)
            rejections += _first_reasons(unclear(operator.where, events), valid)
        if valid.any():
            reasons = [*events.time_and_id_rejections, *operator.validate(events, self._source)]
            rejections += _first_reasons(reasons, valid)
        return rejections

    def _context(self, batch: Batch, erased: ErasedFilter) -> BatchContext:
        return BatchContext(
            seen=self._counts.events() + self._counters[EVENTS][COUNTED],
            now=self._now,
            newest=self._bucket_reference(),
            source=self._source,
            source_key=self._source_key,
            partition=batch.partition,
            timed=self._runtime.model.timed,
            is_label_inbox=self._source == self._runtime.model.label_inbox,
            erased_among=erased.ids_among,
            is_live=self._is_live,
        )

    def _apply(self, events: Events, new: Mask, context: BatchContext) -> list[Rejection]:
        """Takes out of `new` what the model refuses, and gives that."""
        refused = []
        for reason, among_new in self.writer.apply(events.filter(new), context):
            refused.append(Rejection(reason, mask := np.zeros_like(new)))
            mask[new] = among_new
        taken = new.copy()
        if (refused := _first_reasons(refused, new)) and (ids := events.ids) is not None:
            # So that a rejected event may be mended and sent again.
            by_source = {self._source_key: ids.filter(taken & ~new).to_list()}
            EventIds(self._connection, self._model).forget_ids(by_source)
        return refused

    def _reject(self, batches: Sequence[Batch], rejections: Iterable[Rejection]) -> None:
        rows = [(at, reason) for reason, mask in rejections for at in np.flatnonzero(mask).tolist()]
        self._counters[REJECTS].update(reason for _, reason in rows)
        firsts = _first_rows(batches)
        for row, reason in sorted(rows)[-limits.REJECTS_KEPT :]:
            number = bisect_right(firsts, row) - 1
            batch, at = batches[number], row - firsts[number]
            offset, raw = int(batch.records.offsets[at]), batch.records.raw(at)
            self._rejects.append(Reject(batch.partition, offset, reason, raw, self._now))

    def _deduplicate(self, events: Events, among: Mask, reader: int) -> Mask:
        """Those of the events whose id the reader has not seen. It has from now on."""
        new, some = among.copy(), events.filter(among)
        if new.any() and (ids := some.ids) is not None:
            since = self._now if some.times is None else some.times
            digests, contents = digests_of(self._source_key, ids), self._operator.contents(some)
            is_new, differing = EventIds(self._connection, reader).add(digests, since, contents)
            new[among] = is_new.to_numpy()
            self._counters[EVENTS][DIFFERING] += differing
        return new

    def _bucket_reference(self) -> int:
        """Buckets are fine near the newest event, or near the clock if that is earlier."""
        newest = max(self.newest, self._newest_stored)
        if newest == NO_TIME:
            return self._now
        if self._now - newest > LONGEST_DELAY:  # Else it is no stray.
            watermarks = Watermarks(self._connection, self._model)
            newest = min(watermarks.newest_with(self._source_key, self.times), newest)
        return min(newest, self._now)

    def _count_odd_times(self, events: Events, newest_before: int) -> None:
        if (times := events.times) is None:
            return
        moments, outcomes = times.to_numpy(), self._counters[EVENTS]
        in_future = moments > self._latest_plausible
        outcomes["future"] += int(np.count_nonzero(in_future))
        outcomes[DAY_NUMBERS] += int(times.is_between(*_DAYS).sum())
        lifetime = self._operator.state_lifetime
        if events.ids is not None:
            lifetime = lifetime or self._operator.lateness
        if lifetime:
            newest = np.maximum.accumulate(np.where(in_future, NO_TIME, moments))
            newest = np.minimum(np.maximum(newest, newest_before), self._now)
            outcomes["late"] += int((moments < newest - parse_duration(lifetime)).sum())

    def _check_limit(self, limit: GroupLimit, added: Mapping[str, pl.DataFrame]) -> None:
        """Under the model's lock, it sees every other worker's groups."""
        counts, model = self._counts, self._runtime.model
        way_out = ", or raise this limit." if limit.setting == "max_groups" else "."
        for table in (name for name in added if name.partition("@")[0] == limit.table):
            # Counting the keys reads them all, so it waits until there could be too many.
            stored = counts.counters(GROUPS).get(table)
            bound = (limit.most if stored is None else stored) + len(added[table])
            if bound > limit.most and (bound := counts.size(table)) > limit.most:
                raise ModelFullError(
                    model.name,
                    f"{model.place_of(limit.setting)}: more than {limit.most:,} "
                    f"{limit.advice}{way_out}",
                )
            counts.add_counters(GROUPS, {table: bound - (stored or 0)})


def _first_rows(batches: Sequence[Batch]) -> list[int]:
    return list(accumulate((len(batch.records.offsets) for batch in batches[:-1]), initial=0))


def _first_reasons(rejections: Iterable[Rejection], valid: Mask) -> list[Rejection]:
    """Takes the rejected events out of `valid`."""
    found = []
    for reason, mask in rejections:
        if (hit := mask & valid).any():
            found.append(Rejection(reason, hit))
            valid &= ~hit
    return found
