"""A rate in a store: its reports and lookups, the time of its alarms, and erasing from it."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.errors import InputError, StreamBayesError
from stream_bayes.models.binding import BoundModel
from stream_bayes.models.keys import group_key, split_key
from stream_bayes.models.operator import Mistake
from stream_bayes.models.person import Person
from stream_bayes.models.rate.figures import DrawnRow
from stream_bayes.models.rate.groups import Groups, keys_of
from stream_bayes.models.rate.history import WindowHistory
from stream_bayes.models.rate.operator import RateOperator, RateOptions
from stream_bayes.models.rate.period import ALL, TABLE
from stream_bayes.models.rate.pools import GroupPriors
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.models.runtime import Query, Runtime, Snapshot, View
from stream_bayes.report import Curve, Group
from stream_bayes.selection import ALL_ROWS, NO_PERIOD, PeriodSelection, RowSelection
from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.priors import is_past
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.watermarks import Watermarks
from stream_bayes.waiting import Clock, is_ahead

_QUIET = ""
"""Among the watermarks: when a worker last found that nothing had come for a whole window."""
_NOTED_EVERY = 5 * MICROSECONDS
_ERASURES = "_erasures"
"""Counts them, since renaming a group changes no total that a history in memory would notice."""
_GROWTH_FOR_A_REFIT, _GROWTH_TOO_STALE, _SECONDS_TOO_STALE = 1.01, 1.05, 60
# Refitting in the background takes about a twentieth of the time, at most.
_PAUSE_PER_SECOND_OF_FITTING, _SHORTEST_PAUSE = 20, 1.0


class RateRuntime(Runtime[RateOperator]):
    refuses: ClassVar[Mapping[str, str]] = {}
    announcing_share = 0.01  # A rate makes no other reports unasked, so all of it is extra.

    def __init__(self, model: BoundModel, operator: RateOperator, database: Database, clock: Clock):
        super().__init__(model, operator, database, clock)
        self.announces = bool(operator.alarm_window)
        self._priors = _CachedPriors()
        self._history: tuple[object, WindowHistory] | None = None
        self._random = np.random.default_rng()

    def query(self, prior: str | None, rows: RowSelection, period: PeriodSelection) -> Query:
        is_its_own = self.announces and is_past(str(prior))
        return super().query(None if is_its_own else prior, rows, period)

    def view(self, snapshot: Snapshot, query: Query) -> View:
        counts, options = snapshot.counts, self._options(snapshot)
        if query.lookback:
            figures = self.operator.look_back(counts, options, query.lookback)
        else:
            figures = self.operator.figures(counts, options)
        if query == Query():
            self._priors.keep(_Fit(figures.priors, snapshot.version, counts.events()))
        states = partial(figures.states, self.model.name) if figures.states else tuple
        return View(figures.report, figures.choose, states)

    def history(self, snapshot: Snapshot, query: Query, groups: Sequence[Group]) -> list[Curve]:
        return self.operator.history(
            snapshot.counts, self._options(snapshot), groups, query.lookback
        )

    def mistakes(self, snapshot: Snapshot) -> list[Mistake]:
        return self.operator.mistakes(snapshot.counts)

    def estimate(self, groups: Any, prior: str | None = None) -> list[RateRow]:
        """A row for each of these groups, from their counts alone."""
        found = self._look_up(self._keys(groups), prior)
        return found.rows(np.arange(len(found)))

    def choose(
        self, groups: Any, top: int, random: np.random.Generator | None = None
    ) -> list[DrawnRow]:
        """Thompson sampling among these groups. One that is given twice has one draw."""
        if not (isinstance(top, int) and top >= 1):
            raise InputError("top: give a whole number of 1 or more.")
        found = self._look_up(list(dict.fromkeys(self._keys(groups))))
        return found.drawn(top, random or self._random)

    def refresh(self) -> None:
        if self._priors.in_use:  # So that a rare lookup finds them fresh too.
            self._look_up([])

    def report_end(self, connection: Connection, model: int, watermarks: list[int]) -> int | None:
        """Alarms go by the watermark, so neither a backlog nor a slow pipeline looks like silence.

        Of several sources, one that is merely quiet holds nothing back. If all are, the clock goes
        on. All of this comes from the store, so `show` and workers agree.
        """
        if not (self.announces and watermarks):
            return None
        checkpoints = Checkpoints(connection, model).all().values()
        behind = [one.max_event_time for one in checkpoints if one.lag]
        end = max(min(watermarks), min([max(watermarks), *behind]))
        quiet = Watermarks(connection, model).all().get(_QUIET)
        if (
            quiet
            and not is_ahead(quiet, self.clock())
            and all(one.at < quiet for one in checkpoints)
        ):
            return max(end, quiet)
        return end

    def note_if_quiet(self) -> None:
        if not (window := self.operator.alarm_window):
            return
        now = self.clock()
        with self.database.reading() as connection:
            arrivals = [one.at for one in Checkpoints(connection, self.id).all().values()]
            noted = Watermarks(connection, self.id).all().get(_QUIET, 0)
        if is_ahead(max([noted, *arrivals]), now):  # A wrong clock's, it would hide silence.
            with self.database.writing() as connection:
                Watermarks(connection, self.id).pull_back_arrivals(now)
                StoredCounts(connection, self.id).lock()
                Watermarks(connection, self.id).remove(_QUIET)
            noted = 0
        if arrivals and now - max(arrivals) > window and now - noted >= _NOTED_EVERY:
            with self.database.writing() as connection:
                StoredCounts(connection, self.id).lock()
                Watermarks(connection, self.id).put(_QUIET, now)

    @classmethod
    def erase(
        cls, database: Database, name: str, record: ModelRecord, person: Person, now: int
    ) -> int:
        """Their own groups go. One of others that is named after them gets another name."""
        by = record.settings["model"].get("by", [])
        own = [place for place, field in enumerate(by) if person.is_named_by(field)]
        with database.writing() as connection:
            counts = StoredCounts(connection, record.id)
            counts.next_version()
            keys = counts.totals(TABLE)["key"]
            keys = keys.filter(keys.str.contains_any([group_key([one]) for one in person.ids]))
            theirs = [key for key in keys if any(split_key(key)[at] in person.ids for at in own)]
            named = [key for key in keys if key not in theirs and person.is_mentioned(key)]
            if counts.size(ALL):
                _add_groups(counts, theirs, ALL, lambda _: "", -1)
            _add_groups(counts, named, TABLE, person.redacted, 1)
            _add_groups(counts, theirs + named, TABLE, lambda key: key, -1)
            counts.add_counters(_ERASURES, {"": len(theirs + named)})
        return len(theirs)

    def _options(self, snapshot: Snapshot) -> RateOptions:
        if not (window := self.operator.alarm_window):
            return RateOptions(**vars(snapshot.options), history=None)
        record, kept = snapshot.record, self._history
        epoch = record.id, record.timeline, snapshot.counts.counters(_ERASURES)
        if kept is None or kept[0] != epoch:
            kept = self._history = epoch, WindowHistory(window)
        return RateOptions(**vars(snapshot.options), history=kept[1])

    def _keys(self, groups: Any) -> list[str]:
        first_source = next(iter(self.model.sources.values()))
        return keys_of(groups, self.operator.by, first_source.decimal)

    def _look_up(self, keys: Sequence[str], prior: str | None = None) -> Groups:
        with self.snapshot(self.query(prior, ALL_ROWS, NO_PERIOD).prior) as snapshot:
            counts, options = snapshot.counts, self._options(snapshot)
            under = self.operator.look_up(counts, options, keys)
            if prior is not None or self.operator.fixed_priors(options):
                return under(self.operator.priors(counts, options))
            events = counts.events()
        return under(self._priors.get(snapshot.version, events, self._fit))

    def _fit(self) -> "_Fit":
        with self.snapshot() as snapshot:
            priors = self.operator.priors(snapshot.counts, self._options(snapshot))
            return _Fit(priors, snapshot.version, snapshot.counts.events())


def _add_groups(
    counts: StoredCounts, keys: list[str], table: str, new_key: Callable[[str], str], sign: int
) -> None:
    """Add these groups' counts, with their history, to a table."""
    sums = (pl.col("n", "total") * sign).sum()
    key = pl.col("key").replace({key: new_key(key) for key in keys})
    history = counts.stored_buckets(TABLE, keys).group_by(key, "axis", "start", "width").agg(sums)
    counts.add(table, counts.totals(TABLE, keys).group_by(key).agg(sums))
    for axis in history["axis"].unique():
        counts.add_history(table, axis, history.filter(axis=axis))


class _Fit(NamedTuple):
    priors: GroupPriors
    version: object
    events: int


class _CachedPriors:
    """So that a lookup need not read every group. Stale while it revalidates; threads share it."""

    def __init__(self) -> None:
        self._latest: _Fit | None = None
        self._current_at = self._refit_at = 0.0
        self._refitting = threading.Lock()
        self.in_use = False

    def keep(self, fit: _Fit) -> None:
        self._latest, self._current_at = fit, time.monotonic()

    def get(self, version: object, events: int, fit: Callable[[], _Fit]) -> GroupPriors:
        """It fits while the caller waits only if the last fit is missing or far behind."""
        self.in_use, latest, now = True, self._latest, time.monotonic()
        if latest and latest.version == version:
            self._current_at = now
            return latest.priors
        growth = events / latest.events if latest and latest.events else float("inf")
        is_recent = now - self._current_at < _SECONDS_TOO_STALE
        usable = is_recent and 1 <= growth <= _GROWTH_TOO_STALE
        if not (latest and (usable or self._refitting.locked())):
            return self._refit(fit).priors
        is_due = now >= self._refit_at or growth > _GROWTH_FOR_A_REFIT
        if is_due and self._refitting.acquire(blocking=False):
            threading.Thread(target=self._refit_in_background, args=[fit], name="refit").start()
        return latest.priors

    def _refit(self, fit: Callable[[], _Fit]) -> _Fit:
        started = time.monotonic()
        self.keep(fitted := fit())
        pause = (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_FITTING
        self._refit_at = time.monotonic() + max(pause, _SHORTEST_PAUSE)
        return fitted

    def _refit_in_background(self, fit: Callable[[], _Fit]) -> None:
        try:
            with suppress(StreamBayesError):  # The next lookup meets the same trouble, and says so.
                self._refit(fit)
        finally:
            self._refitting.release()
