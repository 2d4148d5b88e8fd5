"""One model's share of one batch: which events it counts, which it sets aside, and why."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes import limits
from stream_bayes.config import is_lessons
from stream_bayes.events.events import Events
from stream_bayes.events.records import Fault, Mask
from stream_bayes.ledger.accounts import COUNTED, EVENTS, FIELDS, REJECTS, SPELLINGS, Opened
from stream_bayes.ledger.posting import post
from stream_bayes.models.keys import group_key
from stream_bayes.models.model import Mirror, Model, Past, Tally, unclear
from stream_bayes.settings import MICROSECONDS, parse_duration
from stream_bayes.sources.source import Batch
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.positions import NO_TIME, Positions
from stream_bayes.store.rejects import Reject, Rejects
from stream_bayes.store.states import States

KEYS = "keys"
READABLE = ""
"""Stands for the record itself among the fields that are counted."""


def ids_of(source: str) -> str:
    """The space of a source's event ids. Two sources may well both number their events from 1."""
    return f"ids:{source}"


def screen(model: Model, events: Events, *, all_wanted: bool = False) -> tuple[Mask, list[Fault]]:
    """The events that a model can count, and the rest that it wants, each under one reason."""
    sound = np.ones(len(events), dtype=np.bool_)
    faults = _first_reasons(events.faults, sound)
    if not all_wanted:
        sound &= model._wanted(events)
        faults += _first_reasons(unclear(model._where, events), sound)
    if sound.any():
        faults += _first_reasons([*events.stamp_faults, *model._faults(events)], sound)
    return sound, faults


def _first_reasons(faults: Iterable[Fault], sound: Mask) -> list[Fault]:
    found = []
    for reason, mask in faults:
        if (hit := mask & sound).any():
            found.append(Fault(reason, hit))
            sound &= ~hit
    return found


class Entry:
    """Call `tally` for every model of a batch before `write` for any, to take locks in order."""

    def __init__(self, connection: Connection, opened: Opened, model: Model, now: int) -> None:
        self._connection, self._model, self._now = connection, model, now
        self._number, self._source_keys = opened
        self._counts = StoredCounts(connection, self._number)
        self._spellings: dict[str, int] = {}
        self._outcomes: Counter[str] = Counter()
        self._set_aside: list[tuple[int, str]] = []
        self._fields: dict[str, int] = {}
        self._tally = Tally({})
        self.newest = self._newest_before = NO_TIME
        """The batch's newest event time, capped by the clock."""
        self._mirrored = False
        self._indexes = np.arange(0)
        """Where in the batch each event is that is still in the running."""

    def tally(
        self,
        events: Events,
        unread: Mask,
        source: str,
        fields: Iterable[str],
        mirror: Mirror | None,
    ) -> None:
        self._mirrored, self._indexes = mirror is not None, np.arange(len(events))
        events = self._narrowed(events, unread)
        self._fields = {field: int(events.has(field).sum()) for field in fields}
        self._fields[READABLE] = len(events) - sum(int(fault.mask.sum()) for fault in events.faults)
        self._note_newest(events)
        self._spellings = {
            group_key([setting, *spellings]): 1
            for setting, conditions in self._model._conditions().items()
            for condition in conditions
            if condition.field in self._fields
            for spellings in condition.other_spellings(events)
        }
        sound, faults = screen(self._model, events, all_wanted=is_lessons(source))
        self._reject(faults)
        self._outcomes["skipped"] = len(events) - int(sound.sum()) - len(self._set_aside)
        source = self._source_keys[source]
        events = self._unseen(self._narrowed(events, sound), source)
        if not len(events):
            return
        self._count_odd_times(events)
        states = States(self._connection, self._number, KEYS)
        seen = self._counts.plain(EVENTS).get(COUNTED, 0)
        self._tally = self._model._tally(
            events, Past(seen, self._now, source, states.recall, mirror)
        )
        if self._tally.states is not None:
            states.remember(self._tally.states)
        counted = np.ones(len(events), dtype=np.bool_)
        self._reject(_first_reasons(self._tally.refused, counted))
        self._outcomes[COUNTED] = int(counted.sum())
        if events.ids is not None:
            # Only now, so that a rejected event may be mended and sent again.
            since = self._now if events.times is None else events.times
            seen_ids = pl.DataFrame({"key": events.ids, "facts": "seen", "since": since})
            States(self._connection, self._number, ids_of(source)).remember(
                seen_ids.filter(counted)
            )

    def write(self, batch: Batch) -> dict[str, pl.DataFrame]:
        """Store what was tallied, and give the change in each table."""
        newest = max(self.newest, self._newest_before)
        # Buckets are fine near the clock too, for windows that end now.
        reference = self._now if newest == NO_TIME else min(newest, self._now)
        added = post(self._counts, self._tally.counts, reference, mirrored=self._mirrored)
        self._counts.add_plain(EVENTS, self._outcomes)
        self._counts.add_plain(FIELDS, self._fields)
        self._counts.add_plain(SPELLINGS, self._spellings)
        if self.newest != NO_TIME:
            Positions(self._connection, self._number).note_time(batch.partition, self.newest)
        if self._set_aside:
            self._counts.add_plain(REJECTS, Counter(reason for _, reason in self._set_aside))
            Rejects(self._connection, self._number).add(self._rejects(batch))
        return added

    def _narrowed(self, events: Events, keep: Mask) -> Events:
        if keep.all():
            return events
        self._indexes = self._indexes[keep]
        return events.filter(keep)

    def _reject(self, faults: Iterable[Fault]) -> None:
        for reason, mask in faults:
            self._set_aside += [(index, reason) for index in self._indexes[mask].tolist()]

    def _rejects(self, batch: Batch) -> list[Reject]:
        records, offsets = batch.records, batch.records.offsets
        return [
            Reject(batch.partition, int(offsets[index]), reason, records.raw(index), self._now)
            for index, reason in sorted(self._set_aside)[-limits.REJECTS_KEPT :]
        ]

    def _unseen(self, events: Events, source: str) -> Events:
        """Drop the events whose id has been seen."""
        if events.ids is None or not len(events):
            return events
        ids = States(self._connection, self._number, ids_of(source))
        first = events.ids.is_first_distinct()
        known = ids.recall(events.ids.filter(first))["key"]
        new = (first & ~events.ids.is_in(known.implode())).to_numpy()
        self._outcomes["duplicates"] = len(events) - int(new.sum())
        return self._narrowed(events, new)

    def _note_newest(self, events: Events) -> None:
        """Events that the model doesn't count show how far the source has come, too."""
        if events.times is not None:
            self.newest = int(self._believed(events.times.drop_nulls()).max(initial=NO_TIME))
            self._newest_before = Positions(self._connection, self._number).newest()

    def _count_odd_times(self, events: Events) -> None:
        if events.times is None:
            return
        believed = self._believed(events.times)
        self._outcomes["future"] = int((believed == NO_TIME).sum())
        lifetime = self._model._state_lifetime() or (
            events.ids is not None and self._model.lateness
        )
        if lifetime:
            newest = np.maximum(np.maximum.accumulate(believed), self._newest_before)
            late = events.times.to_numpy() < newest - parse_duration(lifetime)
            self._outcomes["late"] = int(late.sum())

    def _believed(self, times: pl.Series) -> NDArray[np.int64]:
        """Capped by the clock, and NO_TIME for one so far ahead that it must be wrong."""
        moments = times.to_numpy()
        ahead = moments > self._now + limits.FUTURE_SECONDS * MICROSECONDS
        return np.where(ahead, NO_TIME, np.minimum(moments, self._now))
