"""One model's part of one batch: which events it counts, which it rejects, and why."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.registration import (
    COUNTED,
    EVENTS,
    FIELDS,
    REJECTS,
    SPELLINGS,
    Registration,
)
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.keys import group_key
from stream_bayes.models.operator import (
    BatchContext,
    Delta,
    Operator,
    Replica,
    state_lifetime,
    unclear,
)
from stream_bayes.settings import MICROSECONDS, parse_duration
from stream_bayes.sources.source import Batch
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.rejects import Reject, Rejects
from stream_bayes.store.states import States

KEYS = "keys"
READABLE = ""
"""Stands for the record itself among the fields that are counted."""


def id_space(source: str) -> str:
    """The space of a source's event ids. Two sources may well both number their events from 1."""
    return f"ids:{source}"


def validate(
    operator: Operator, events: Events, *, all_selected: bool = False
) -> tuple[Mask, list[Rejection]]:
    """The events that a model can count, and its rejections, with one reason for each event."""
    valid = np.ones(len(events), dtype=np.bool_)
    rejections = _first_reasons(events.rejections, valid)
    if not all_selected:
        valid &= operator.select(events)
        rejections += _first_reasons(unclear(operator.where, events), valid)
    if valid.any():
        rejections += _first_reasons([*events.stamp_rejections, *operator.validate(events)], valid)
    return valid, rejections


def _first_reasons(rejections: Iterable[Rejection], valid: Mask) -> list[Rejection]:
    found = []
    for reason, mask in rejections:
        if (hit := mask & valid).any():
            found.append(Rejection(reason, hit))
            valid &= ~hit
    return found


class ModelBatch:
    """Call `process` for every model of a batch before `flush` for any, to take locks in order."""

    def __init__(
        self, connection: Connection, registration: Registration, operator: Operator, now: int
    ) -> None:
        self._connection, self._operator, self._now = connection, operator, now
        self._model_id, self._source_keys = registration
        self._counts = StoredCounts(connection, self._model_id)
        self._spellings: dict[str, int] = {}
        self._outcomes: Counter[str] = Counter()
        self._rejected: list[tuple[int, str]] = []
        self._fields: dict[str, int] = {}
        self._delta = Delta({})
        self.newest = self._newest_before = NO_TIME
        """The batch's newest event time, capped by the clock."""
        self._replicated = False
        self._indexes = np.arange(0)
        """For each event that is still kept, its index in the batch."""

    def process(
        self,
        events: Events,
        unread: Mask,
        source: str,
        fields: Iterable[str],
        replica: Replica | None,
        all_selected: bool,
    ) -> None:
        self._replicated, self._indexes = replica is not None, np.arange(len(events))
        events = self._keep(events, unread)
        self._fields = {field: int(events.has(field).sum()) for field in fields}
        self._fields[READABLE] = len(events) - sum(
            int(rejection.mask.sum()) for rejection in events.rejections
        )
        self._track_event_time(events)
        self._spellings = {
            group_key([setting, *spellings]): 1
            for setting, conditions in self._operator.conditions.items()
            for condition in conditions
            if condition.field in self._fields
            for spellings in condition.other_spellings(events)
        }
        valid, rejections = validate(self._operator, events, all_selected=all_selected)
        self._reject(rejections)
        self._outcomes["skipped"] = len(events) - int(valid.sum()) - len(self._rejected)
        source = self._source_keys[source]
        events = self._deduplicate(self._keep(events, valid), source)
        if not len(events):
            return
        self._count_odd_times(events)
        states = States(self._connection, self._model_id, KEYS)
        seen = self._counts.plain(EVENTS).get(COUNTED, 0)
        timed = events.times is not None
        context = BatchContext(seen, self._now, source, timed, states.get_for_update, replica)
        self._delta = self._operator.fold(self._operator.extract(events, context), context)
        if self._delta.states is not None:
            states.put(self._delta.states)
        counted = np.ones(len(events), dtype=np.bool_)
        self._reject(_first_reasons(self._delta.refused, counted))
        self._outcomes[COUNTED] = int(counted.sum())
        if events.ids is not None:
            # Only now, so that a rejected event may be mended and sent again.
            since = self._now if events.times is None else events.times
            seen_ids = pl.DataFrame({"key": events.ids, "facts": "seen", "since": since})
            States(self._connection, self._model_id, id_space(source)).put(seen_ids.filter(counted))

    def flush(self, batch: Batch) -> dict[str, pl.DataFrame]:
        """Write the counts and rejects, and return the change in each table."""
        newest = max(self.newest, self._newest_before)
        # Buckets are fine near the clock too, for windows that end now.
        reference = self._now if newest == NO_TIME else min(newest, self._now)
        added = apply_delta(
            self._counts, self._delta.counts, reference, replicated=self._replicated
        )
        self._counts.add_plain(EVENTS, self._outcomes)
        self._counts.add_plain(FIELDS, self._fields)
        self._counts.add_plain(SPELLINGS, self._spellings)
        if self.newest != NO_TIME:
            Checkpoints(self._connection, self._model_id).advance_event_time(
                batch.partition, self.newest
            )
        if self._rejected:
            self._counts.add_plain(REJECTS, Counter(reason for _, reason in self._rejected))
            Rejects(self._connection, self._model_id).add(self._rejects(batch))
        return added

    def _keep(self, events: Events, keep: Mask) -> Events:
        if keep.all():
            return events
        self._indexes = self._indexes[keep]
        return events.filter(keep)

    def _reject(self, rejections: Iterable[Rejection]) -> None:
        for reason, mask in rejections:
            self._rejected += [(index, reason) for index in self._indexes[mask].tolist()]

    def _rejects(self, batch: Batch) -> list[Reject]:
        records, offsets = batch.records, batch.records.offsets
        return [
            Reject(batch.partition, int(offsets[index]), reason, records.raw(index), self._now)
            for index, reason in sorted(self._rejected)[-limits.REJECTS_KEPT :]
        ]

    def _deduplicate(self, events: Events, source: str) -> Events:
        """Drop the events whose id has been seen."""
        if events.ids is None or not len(events):
            return events
        ids = States(self._connection, self._model_id, id_space(source))
        first = events.ids.is_first_distinct()
        known = ids.get_for_update(events.ids.filter(first))["key"]
        new = (first & ~events.ids.is_in(known.implode())).to_numpy()
        self._outcomes["duplicates"] = len(events) - int(new.sum())
        return self._keep(events, new)

    def _track_event_time(self, events: Events) -> None:
        """Events that the model skips move its watermark too."""
        if events.times is not None:
            self.newest = int(self._plausible_times(events.times.drop_nulls()).max(initial=NO_TIME))
            self._newest_before = Checkpoints(self._connection, self._model_id).max_event_time()

    def _count_odd_times(self, events: Events) -> None:
        if events.times is None:
            return
        plausible = self._plausible_times(events.times)
        self._outcomes["future"] = int((plausible == NO_TIME).sum())
        lifetime = state_lifetime(self._operator) or (
            events.ids is not None and self._operator.lateness
        )
        if lifetime:
            newest = np.maximum(np.maximum.accumulate(plausible), self._newest_before)
            late = events.times.to_numpy() < newest - parse_duration(lifetime)
            self._outcomes["late"] = int(late.sum())

    def _plausible_times(self, times: pl.Series) -> NDArray[np.int64]:
        """Capped by the clock, and NO_TIME for one so far ahead that it must be wrong."""
        moments = times.to_numpy()
        ahead = moments > self._now + limits.FUTURE_SECONDS * MICROSECONDS
        return np.where(ahead, NO_TIME, np.minimum(moments, self._now))
