"""For each of a model's sources, the time up to which its events are complete.

That is its newest event's time, but for strays, and less the delay with which its events come.
"""

import math

import msgspec
import numpy as np
import polars as pl

from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.arrays import Integers
from stream_bayes.store.checkpoints import NO_TIME
from stream_bayes.store.connection import Connection

LONGEST_DELAY = 3_600 * MICROSECONDS
"""An event that is later still, as from a phone that was offline, is not waited for."""

_MINUTE = 60 * MICROSECONDS
_MOST_STRAYS, _STRAY_SHARE, _STRAY_GAP = 99, 0.001, 6 * 3_600 * MICROSECONDS
_TIMES_KEPT = 2 * (_MOST_STRAYS + 1)
_LATE_SHARE, _FEWEST_MINUTES, _HALF_LIFE_MINUTES = 0.01, 2.5, 12 * 60
_BINS_PER_DOUBLING = 4


class Delays(msgspec.Struct, omit_defaults=True):
    """How late a source's events have come, over about the last day."""

    events: dict[int, float] = {}
    """By bin: 0 for under a second, and then each a fifth longer than the last."""
    minutes: dict[int, tuple[float, int]] = {}
    """By bin: in how many minutes an event was at least that late, and the last of them."""
    minute: int = 0

    def add(self, delays: Integers, arrivals: Integers) -> None:
        """Both in microseconds. An event's arrival is the newest event time as it came."""
        waited_for = delays <= LONGEST_DELAY
        if not waited_for.any():
            return
        minutes, seconds = arrivals[waited_for] // _MINUTE, delays[waited_for] / MICROSECONDS
        steps = np.ceil(_BINS_PER_DOUBLING * np.log2(np.maximum(seconds, 1))).astype(np.int64)
        bins = np.where(seconds < 1, 0, steps + 1)
        if (passed := int(minutes.max()) - self.minute) > 0:
            kept, self.minute = 0.5 ** (passed / _HALF_LIFE_MINUTES), self.minute + passed
            self.events = {at: n * kept for at, n in self.events.items()}
            self.minutes = {at: (n * kept, last) for at, (n, last) in self.minutes.items()}
        for at, n in enumerate(np.bincount(bins).tolist()):
            self.events[at] = self.events.get(at, 0) + n
            seen, last = self.minutes.get(at, (0, 0))
            new = np.unique(minutes[(bins >= at) & (minutes > last)])
            self.minutes[at] = seen + len(new), int(new.max(initial=last))

    def usual(self) -> int:
        """The 99th percentile. One burst of late events, however large, is not usual."""
        room = _LATE_SHARE * sum(self.events.values())
        for at in sorted(self.events.keys() - {0}, reverse=True):
            room -= self.events[at]
            if room < 0 and self.minutes[at][0] >= _FEWEST_MINUTES:
                return math.ceil(2 ** ((at - 1) / _BINS_PER_DOUBLING)) * MICROSECONDS
        return 0


class EventTimes(msgspec.Struct, omit_defaults=True):
    """Enough of some events' times to tell the strays, in whatever order they came."""

    events: int = 0
    latest: list[int] = []
    """Newest first."""
    live: int = NO_TIME
    """The newest that arrived at about the time that it gives, and so is no stray."""

    @classmethod
    def of(cls, times: Integers, now: int) -> "EventTimes":
        """The clock caps each."""
        recent = times[times >= now - LONGEST_DELAY]
        live = min(int(recent[recent <= now + LONGEST_DELAY].max(initial=NO_TIME)), now)
        # Events come roughly in order, so few are later than the last ones.
        candidates = times[times >= times[-_TIMES_KEPT:].min()]
        latest = pl.Series(candidates).top_k(_TIMES_KEPT).clip(upper_bound=now)
        return cls(len(times), latest.sort(descending=True).to_list(), live)

    def __add__(self, other: "EventTimes") -> "EventTimes":
        live = max(self.live, other.live)
        latest = sorted([*self.latest, *other.latest], reverse=True)[:_TIMES_KEPT]
        # Once the newest event is live, no earlier one can matter.
        return EventTimes(self.events + other.events, [t for t in latest if t > live], live)

    def newest(self) -> int:
        """But for a few that are further ahead of the rest than the next hundred are apart."""
        times = [*self.latest, self.live]
        most = min(_MOST_STRAYS, math.ceil(_STRAY_SHARE * self.events) - 1, len(self.latest))
        for strays in range(most, 0, -1):
            others = times[strays : strays + _MOST_STRAYS + 1]
            gap = times[strays - 1] - others[0]
            if gap > _STRAY_GAP and gap > others[0] - min(t for t in others if t > NO_TIME):
                return others[0]
        return times[0]


class _Progress(msgspec.Struct, omit_defaults=True):
    times: EventTimes
    delays: Delays
    arrived: int = 0
    """When an event last came, by the clock."""


class Watermarks:
    """Change them only under the model's lock."""

    def __init__(self, connection: Connection, model: int) -> None:
        self._run, self._model = connection.run, model

    def all(self) -> dict[str, int]:
        """In microseconds. A source is left out until it has a watermark."""
        sql = "SELECT source, watermark FROM watermarks WHERE model = ? AND watermark > ?"
        return dict(self._run(sql, self._model, NO_TIME))

    def newest(self) -> dict[str, int]:
        """Each source's newest event time, but for strays."""
        sql = "SELECT source, newest FROM watermarks WHERE model = ? AND newest > ?"
        return dict(self._run(sql, self._model, NO_TIME))

    def reference(self, newest: int) -> int:
        """The time from which buckets are aged: the `newest` event's, unless that is a stray."""
        return min(max(self.newest().values(), default=newest), newest)

    def newest_with(self, source: str, times: EventTimes) -> int:
        """Of all sources, once these events are added to one."""
        others = [time for key, time in self.newest().items() if key != source]
        return max([(self._read(source)[1].times + times).newest(), *others])

    def put(self, source: str, time: int) -> None:
        self._put(source, time, time, "")

    def advance(
        self,
        source: str,
        times: EventTimes,
        limit: int | None,
        delay: int | tuple[Integers, Integers],
        now: int,
    ) -> None:
        """Move toward the newest event time, but not past `limit`. Only a stray moves it back.

        `delay` is the one to keep, or else these events' delays and arrivals, to learn it from.
        """
        before, progress = self._read(source)
        progress.times += times
        if not isinstance(delay, int):
            progress.delays.add(*delay)
            progress.arrived = now if times.events else min(progress.arrived, now)
            # What was on its way when the last event came has had this long to arrive.
            delay = max(progress.delays.usual() - (now - progress.arrived), 0)
        newest = progress.times.newest()
        complete = (newest if limit is None else min(newest, limit)) - delay
        watermark = min(max(before[1], complete), newest)
        if (after := (newest, watermark, msgspec.json.encode(progress).decode())) != before:
            self._put(source, *after)

    def pull_back(self, partition: str, now: int) -> None:
        """Lower to `now` the watermarks, and the newest event time of a locked partition."""
        for column in ("newest", "watermark"):
            sql = f"""UPDATE watermarks SET {column} = ?, progress = ''
                WHERE model = ? AND {column} > ?"""
            self._run(sql, now, self._model, now)
        sql = "UPDATE checkpoints SET newest = ? WHERE model = ? AND part = ? AND newest > ?"
        self._run(sql, now, self._model, partition, now)

    def pull_back_arrivals(self, now: int) -> None:
        """Lower to `now` the times at which the checkpoints were stored."""
        self._run("UPDATE checkpoints SET at = ? WHERE model = ? AND at > ?", now, self._model, now)

    def remove(self, source: str) -> None:
        self._run("DELETE FROM watermarks WHERE model = ? AND source = ?", self._model, source)

    def _read(self, source: str) -> tuple[tuple[int, int, str], _Progress]:
        sql = "SELECT newest, watermark, progress FROM watermarks WHERE model = ? AND source = ?"
        [(newest, watermark, text)] = self._run(sql, self._model, source) or [
            (NO_TIME, NO_TIME, "")
        ]
        first = _Progress(EventTimes(live=newest), Delays())
        return (newest, watermark, text), msgspec.json.decode(
            text, type=_Progress
        ) if text else first

    def _put(self, source: str, newest: int, watermark: int, progress: str) -> None:
        sql = """INSERT INTO watermarks VALUES (?, ?, ?, ?, ?) ON CONFLICT (model, source)
            DO UPDATE SET newest = excluded.newest, watermark = excluded.watermark,
                progress = excluded.progress"""
        self._run(sql, self._model, source, newest, watermark, progress)
