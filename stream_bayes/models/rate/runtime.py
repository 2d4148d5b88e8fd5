"""A rate in a store: its reports and lookups, the time of its alarms, and erasing from it."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError, StreamBayesError
from stream_bayes.events.events import Events
from stream_bayes.events.records import Rejection
from stream_bayes.models.binding import BoundModel, Stored
from stream_bayes.models.experiment.facts import EXPOSURE, in_parts
from stream_bayes.models.keys import group_key, split_key
from stream_bayes.models.operator import BatchContext, Mistake
from stream_bayes.models.person import IdFields, Person, is_unique
from stream_bayes.models.rate.alarms import AlarmRows
from stream_bayes.models.rate.figures import DrawnRow, Incident, RateReport
from stream_bayes.models.rate.groups import Groups, keys_of
from stream_bayes.models.rate.history import WindowHistory
from stream_bayes.models.rate.operator import RateOperator, RateOptions
from stream_bayes.models.rate.period import (
    ALL,
    LATE,
    TABLE,
    VALUE,
    VALUES,
    OutcomeCounts,
    tables_of,
)
from stream_bayes.models.rate.pools import GroupPriors
from stream_bayes.models.rate.settings import NO_DISCRETE_OUTCOMES
from stream_bayes.models.rate.things import FAILURE, JOINED, SUCCESS, Things, time_to_settle
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.models.runtime import Query, Runtime, Snapshot, View, Writer
from stream_bayes.report import Curve, Group
from stream_bayes.selection import ALL_ROWS, NO_PERIOD, PeriodSelection, RowSelection
from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.alarms import NAMES
from stream_bayes.stats.priors import DiscretePrior, Prior, is_past
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import Checkpoints, WriteConflictError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.keyed import StoredFacts
from stream_bayes.store.outbox import AnnouncedStates
from stream_bayes.store.rewriting import Rewrite, rewritten
from stream_bayes.store.snapshot import COUNTED, EVENTS
from stream_bayes.store.watermarks import LONGEST_DELAY, Watermarks
from stream_bayes.waiting import Clock, is_ahead

_QUIET = ""
"""Among the watermarks: when a worker last found that nothing had come for a whole window."""
_NOTED_EVERY = 5 * MICROSECONDS
_IN_TIME = 2 * MICROSECONDS
_ERASURES = "_erasures"
"""Counts them, since renaming a group changes no total that a history in memory would notice."""
_GROUPED = (EXPOSURE, FAILURE, SUCCESS)
"""The kinds of fact that name a group."""
_GROWTH_FOR_A_REFIT, _GROWTH_TOO_STALE, _SECONDS_TOO_STALE = 1.01, 1.05, 60
# Refitting in the background takes about a twentieth of the time, at most.
_PAUSE_PER_SECOND_OF_FITTING, _SHORTEST_PAUSE = 20, 1.0
_Fit = tuple[GroupPriors, object, int]
"""With the version and the number of events that they were fitted to."""


class RateRuntime(Runtime[RateOperator]):
    refuses: Mapping[str, str] = {}
    announcing_share = 0.01  # A rate makes no other reports unasked, so all of it is extra.

    def __init__(self, model: BoundModel, operator: RateOperator, database: Database, clock: Clock):
        super().__init__(model, operator, database, clock)
        self.announces = bool(operator.alarm_window)
        self._priors = _CachedPriors(self._fit)
        self._events_checked = 0
        self._history: tuple[object, WindowHistory] | None = None
        self._random = np.random.default_rng()

    def query(self, prior: str | None, rows: RowSelection, period: PeriodSelection) -> Query:
        is_its_own = self.announces and is_past(str(prior))
        query = super().query(None if is_its_own else prior, rows, period)
        if self.operator.has_outcomes and isinstance(query.prior, DiscretePrior):
            raise ConfigError(f"prior: {NO_DISCRETE_OUTCOMES}")
        return query

    def writer(self, connection: Connection) -> Writer:
        return _TrialWriter(
            self.operator, StoredFacts(connection, self.id), Watermarks(connection, self.id)
        )

    @contextmanager
    def snapshot(self, prior: Prior | None = None) -> Iterator[Snapshot]:
        with super().snapshot(prior) as snapshot:
            if self.operator.has_outcomes:
                place = snapshot.connection, snapshot.record.id, snapshot.counts.newest
                yield snapshot._replace(counts=OutcomeCounts(*place))
            else:
                yield snapshot

    def view(self, snapshot: Snapshot, query: Query) -> View:
        counts, is_misleading = snapshot.counts, bool(self.mistakes(snapshot))
        if is_misleading and not self.announces:
            return View(RateReport())
        report, groups = self.operator.report(counts, self._options(snapshot), query.lookback)
        if query == Query():
            self._priors.keep((groups.priors, snapshot.version, counts.events()))

        def choose(report: RateReport, selection: RowSelection) -> RateReport:
            # Alarms compare like with like, and blanks may be an outage. So only the rows go.
            found = groups.choose(self.operator.max_series, report, selection)
            return msgspec.structs.replace(found, rows=[]) if is_misleading else found

        if not isinstance(groups, AlarmRows):
            return View(report, choose)
        return View(report, choose, lambda: groups.states(self.model.name, self._announced()))

    def history(self, snapshot: Snapshot, query: Query, groups: Sequence[Group]) -> list[Curve]:
        if self.mistakes(snapshot):
            return [Curve(group=group, columns={}) for group in groups]
        options = self._options(snapshot)
        return self.operator.history(snapshot.counts, options, groups, query.lookback)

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
            with suppress(ConfigError):  # The next lookup says so.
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

    def expire(self, horizon: int) -> bool:
        """A thing is forgotten whole, and its trial stays as it last was."""
        if not (things := self.operator.things):
            return True
        is_old = pl.col("time").max().over("id") < horizon - (things.within or 0)
        rewrite = Rewrite(self.database, self.id)
        for page in rewrite.pages(lambda read, after: StoredFacts(read, self.id).page(after)):
            if len(ids := page.filter(is_old)["id"].unique()):
                with rewrite.writing() as connection:
                    stored = StoredFacts(connection, self.id)
                    stored.lock(ids)
                    stored.replace(ids, stored.read(ids).filter(~is_old))
        return True

    @classmethod
    def id_fields(cls, stored: Stored) -> IdFields:
        things = Things.of(stored["model"])
        return {things.field: None} if things else {}

    @classmethod
    def ids_of(cls, connection: Connection, record: ModelRecord, unit: str) -> list[str]:
        return StoredFacts(connection, record.id).read(pl.Series([unit]))["id"].unique().to_list()

    @classmethod
    def erase(
        cls, database: Database, name: str, record: ModelRecord, person: Person, now: int
    ) -> int:
        """Their own things and groups go. A group that is named after them gets another name."""
        return rewritten(
            database, record.id, partial(_erase, record.settings["model"], person, now)
        )

    def _options(self, snapshot: Snapshot) -> RateOptions:
        options, window, wait = snapshot.options, self.operator.alarm_window, 0
        if self.operator.within and not window:  # The clock is no sign that all clicks are in.
            complete = min(time or 0 for time in options.watermarks.values())
            options = replace(options, end=complete)
        if things := self.operator.things:
            wait = things.within or (time_to_settle(snapshot.counts) if window else 0)
            options = replace(options, end=options.end - wait)
        if options.prior or not window:
            return RateOptions(**vars(options), history=None, wait=wait)
        record, kept = snapshot.record, self._history
        epoch = record.id, record.timeline, snapshot.counts.counters(_ERASURES)
        if kept is None or kept[0] != epoch:
            fields, has_outcomes = len(self.operator.by), self.operator.has_outcomes
            kept = self._history = epoch, WindowHistory(window, fields, has_outcomes=has_outcomes)
        return RateOptions(**vars(options), history=kept[1], wait=wait)

    def _announced(self) -> list[Incident]:
        """Those whose end has yet to be."""
        with self.database.reading() as connection:
            messages = AnnouncedStates(connection, self.id).messages("alarm", NAMES)
        found = []
        for message in map(msgspec.json.decode, messages):
            start = datetime.fromisoformat(message["figures"].get("start", message["time"]))
            group, alarm = message["group"], message["state"]
            found.append(Incident(group=group, alarm=alarm, start=start, end=None, ended_as=None))
        return found

    def _keys(self, groups: Any) -> list[str]:
        first_source = next(iter(self.model.sources.values()))
        return keys_of(groups, self.operator.by, first_source.decimal)

    def _look_up(self, keys: Sequence[str], prior: str | None = None) -> Groups:
        operator = self.operator
        with self.snapshot(self.query(prior, ALL_ROWS, NO_PERIOD).prior) as snapshot:
            counts, options = snapshot.counts, self._options(snapshot)
            events = sum((outcomes := counts.counters(EVENTS)).values())
            # Looking may read every group, so it waits until more events could change the answer.
            if not self._events_checked <= events <= self._events_checked * _GROWTH_FOR_A_REFIT:
                for setting, message, _ in operator.mistakes(counts):
                    raise ConfigError(f"{self.model.place_of(setting)}: {message}")
                self._events_checked = events
            if options.history:
                return operator.watched(counts, options, keys)
            totals, priors = operator.totals(counts, options, keys), operator.fixed_priors(options)
            if prior is not None and not priors:
                priors = operator.priors(operator.totals(counts, options), options)
        priors = priors or self._priors.get(snapshot.version, outcomes.get(COUNTED, 0))
        return Groups(operator.by, totals, priors)

    def _fit(self) -> _Fit:
        with self.snapshot() as snapshot:
            counts, options = snapshot.counts, self._options(snapshot)
            priors = self.operator.priors(self.operator.totals(counts, options), options)
            return priors, snapshot.version, counts.events()


class _TrialWriter(Writer):
    """It holds the facts of things to the end, so that they pass over the index once."""

    def __init__(self, operator: RateOperator, stored: StoredFacts, watermarks: Watermarks) -> None:
        super().__init__(operator)
        self._operator, self._stored, self._watermarks = operator, stored, watermarks
        self._facts: list[pl.DataFrame] = []

    def apply(self, events: Events, context: BatchContext) -> Sequence[Rejection]:
        self.counts.append(self._operator.unread_changes(events))
        if self._operator.alarm_window and context.is_live:
            self._note_late(events, context)
        if not self._operator.things:
            return super().apply(events, context)
        self._facts.append(self._operator.facts(events, context))
        self._newest = context.newest
        return ()

    def _note_late(self, events: Events, context: BatchContext) -> None:
        """The source's delay leaves out a group that is late but small, so each keeps its own."""
        source = context.source_key
        watermark = self._watermarks.all().get(source)
        newest = self._watermarks.newest().get(source)
        if events.times is None or watermark is None or newest is None:
            return
        times = np.minimum(events.times.to_numpy(), context.now)
        arrivals = np.maximum(np.maximum.accumulate(times), newest)
        behind = arrivals - (newest - watermark) - times
        is_late = (behind > _IN_TIME) & (behind <= LONGEST_DELAY)
        is_late &= arrivals >= context.now - LONGEST_DELAY
        if is_late.any():
            seconds = behind[is_late] // MICROSECONDS
            self.counts.append(
                self._operator.late_trials(events.filter(is_late), seconds, context.now)
            )

    def fold(self) -> None:
        things, stored = self._operator.things, self._stored
        if not (things and self._facts):
            return
        facts, self._facts = pl.concat(self._facts), []
        stored.expect(len(facts))
        # Row locks must be taken all at once, to be in order.
        for new in [facts] if stored.locks_rows else in_parts(facts):
            stored.lock(ids := new["id"].unique())
            before = things.needed(stored.read(ids))
            marked = before.with_columns(is_new=False), new.with_columns(is_new=True)
            after = things.needed(pl.concat(marked))
            # Most things only gain a fact. The others are written anew.
            kept = after.filter(~pl.col("is_new"))
            outdated = before.join(kept, before.columns, "anti")["id"].unique()
            is_outdated = pl.col("id").is_in(outdated.implode())
            stored.replace(outdated, after.filter(is_outdated))
            stored.add(after.filter(pl.col("is_new") & ~is_outdated))
            trials = things.change(before, after)
            self.counts.append(self._operator.tables(trials, self._newest))
            if not things.are_keys:
                seen, won = (new["kind"] == SUCCESS).sum(), trials["total"].sum()
                self.counts.append({JOINED: pl.DataFrame({"key": [""], "n": seen, "total": won})})


def _erase(settings: Mapping[str, Any], person: Person, now: int, rewrite: Rewrite) -> int:
    fields = [*settings.get("by", ()), *settings.get("outcome", ())]
    own = [place for place, field in enumerate(fields) if person.is_named_by(field)]
    spellings = [group_key([one]) for one in person.ids]

    def theirs_and_named(keys: pl.Series) -> tuple[list[str], list[str]]:
        keys = keys.filter(keys.str.contains_any(spellings)).unique()
        theirs = [key for key in keys if any(split_key(key)[at] in person.ids for at in own)]
        return theirs, [key for key in keys if key not in theirs and person.is_mentioned(key)]

    def in_facts(stored: StoredFacts) -> tuple[list[str], list[str]]:
        details = [one for kind in _GROUPED for one in stored.details(kind)]
        return theirs_and_named(pl.Series(details, dtype=pl.String))

    things, removed = Things.of(settings), 0
    with rewrite.database.reading() as connection:
        stored = StoredFacts(connection, rewrite.model)
        theirs, named = in_facts(stored)
        ids = [one for kind in _GROUPED for one in stored.ids_with(kind, theirs + named)]
    with rewrite.writing() as connection:
        counts = rewrite.counts(connection, now)
        stored, trials = StoredFacts(connection, rewrite.model), None
        if things:
            own_ids = [
                id_ for id_ in person.ids if person.is_named_by(things.field) or is_unique(id_)
            ]
            stored.lock(touched := pl.Series([*ids, *own_ids], dtype=pl.String).unique())
            before = things.needed(stored.read(touched))
            after = before.filter(~pl.col("id").is_in(own_ids), ~pl.col("detail").is_in(theirs))
            after = things.needed(after)
            renamed = pl.col("detail").replace({key: person.redacted(key) for key in named})
            stored.replace(touched, after.with_columns(renamed))
            trials, removed = things.change(before, after), len(before) - len(after)
        counts.next_version()
        keys = pl.concat([counts.totals(TABLE)["key"], pl.Series(theirs + named, dtype=pl.String)])
        theirs, named = theirs_and_named(keys)
        if things and theirs + named and any(in_facts(stored)):
            raise WriteConflictError  # A batch has brought more of them.
        watched, outcomes = bool(counts.size(ALL)), "outcome" in settings
        if trials is not None:  # The finest buckets suit any window.
            counts.apply(tables_of(trials, counts.newest, 1, watched=watched, outcomes=outcomes))
        if watched:
            _add_groups(counts, theirs, ALL, lambda _: "", -1)
        if outcomes:
            values = counts.totals(TABLE, theirs + named).select("key", "n", total=0)
            renamed_values = values.filter(pl.col("key").is_in(named)).with_columns(
                pl.col("key").replace({key: person.redacted(key) for key in named})
            )
            moved = pl.concat([values.with_columns(-pl.col("n")), renamed_values])
            counts.apply({VALUES: moved.with_columns(VALUE)})
        _add_groups(counts, named, TABLE, person.redacted, 1)
        _add_groups(counts, theirs + named, LATE, lambda key: key, -1)
        _add_groups(counts, theirs + named, TABLE, lambda key: key, -1)
        counts.add_counters(_ERASURES, {"": len(theirs + named)})
    return removed or len(theirs)


def _add_groups(
    counts: StoredCounts, keys: list[str], table: str, new_key: Callable[[str], str], sign: int
) -> None:
    """Add these groups' counts, with their history, to a table."""
    sums = (pl.col("n", "total") * sign).sum()
    key = pl.col("key").replace({key: new_key(key) for key in keys})
    source = TABLE if table == ALL else table
    history = counts.stored_buckets(source, keys).group_by(key, "axis", "start", "width").agg(sums)
    counts.add(table, counts.totals(source, keys).group_by(key).agg(sums))
    for axis in history["axis"].unique():
        counts.add_history(table, axis, history.filter(axis=axis))


class _CachedPriors:
    """So that a lookup need not read every group. Stale while it revalidates; threads share it."""

    def __init__(self, fit: Callable[[], _Fit]) -> None:
        self._fit, self._refitting = fit, threading.Lock()
        self._latest: _Fit | None = None
        self._current_at = self._refit_at = 0.0
        self.in_use = False

    def keep(self, fit: _Fit) -> None:
        self._latest, self._current_at = fit, time.monotonic()

    def get(self, version: object, events: int) -> GroupPriors:
        """It fits while the caller waits only if the last fit is missing or far behind."""
        self.in_use, now = True, time.monotonic()
        if not self._latest:
            return self._refit()
        priors, its_version, its_events = self._latest
        if its_version == version:
            self._current_at = now
            return priors
        is_recent = now - self._current_at < _SECONDS_TOO_STALE
        is_usable = is_recent and its_events <= events <= its_events * _GROWTH_TOO_STALE
        if not (is_usable or self._refitting.locked()):
            return self._refit()
        is_due = now >= self._refit_at or events > its_events * _GROWTH_FOR_A_REFIT
        if is_due and self._refitting.acquire(blocking=False):
            threading.Thread(target=self._refit_in_background, name="refit").start()
        return priors

    def _refit(self) -> GroupPriors:
        started = time.monotonic()
        self.keep(fit := self._fit())
        pause = (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_FITTING
        self._refit_at = time.monotonic() + max(pause, _SHORTEST_PAUSE)
        return fit[0]

    def _refit_in_background(self) -> None:
        try:
            with suppress(StreamBayesError):  # The next lookup meets the same trouble, and says so.
                self._refit()
        finally:
            self._refitting.release()
