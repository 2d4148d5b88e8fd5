"""Reading a store: reports, history and predictions, each from one snapshot of a model."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from stream_bayes.config import Config
from stream_bayes.engine.alarm_clock import alarm_time, alarm_window_of
from stream_bayes.engine.cached_priors import CachedPriors, Fit
from stream_bayes.engine.committer import Clock, Committer, microseconds_now
from stream_bayes.engine.lookback import lookback_of
from stream_bayes.engine.registration import record_of, source_keys
from stream_bayes.engine.replicas import followers_of
from stream_bayes.engine.snapshot import Snapshot
from stream_bayes.engine.tables import COUNTED, EVENTS, FIELDS, GAPS, REJECTS, SPELLINGS
from stream_bayes.engine.upgrade import upgrade_models
from stream_bayes.errors import ConfigError, InputError, did_you_mean
from stream_bayes.events.events import Events
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.prediction import Prediction
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.fields import Mistake
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import Diagnosing, ReportOptions, Windowed, state_lifetime
from stream_bayes.models.rate.figures import DrawnRow
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.lookback import Lookback
from stream_bayes.models.rate.operator import RateOperator
from stream_bayes.models.rate.past import Past
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.models.states import State
from stream_bayes.report import Curve, Group, ModelReport, Report
from stream_bayes.selection import (
    ALL_ROWS,
    NO_PERIOD,
    NO_ROWS,
    InapplicableError,
    PeriodSelection,
    RowSelection,
    selected,
)
from stream_bayes.settings import MICROSECONDS, datetime_of, setting_named
from stream_bayes.stats.priors import is_past, parse_prior
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.watermarks import Watermarks

_REPORTS_KEPT = 3
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class _Read:
    stored: StoredCounts
    counts: Snapshot
    options: ReportOptions
    stopped: str
    stamp: object
    """Equal for two reads that must give the same report."""
    newest_events: Callable[[], dict[str, datetime]]


@dataclass(frozen=True)
class _Computed:
    report: ModelReport
    choose: Callable[[Any, RowSelection], ModelReport]
    states: Callable[[str], Iterable[State]] | None = None
    chosen: dict[object, ModelReport] = dataclasses.field(default_factory=dict)


def _kept(recent: dict[object, _Value], key: object, make: Callable[[], _Value]) -> _Value:
    """From a cache of the few that were used last."""
    recent[key] = value = recent.pop(key, None) or make()
    if len(recent) > _REPORTS_KEPT:
        del recent[next(iter(recent))]
    return value


class Reporter:
    """Any number of threads may use it. Once a store is upgraded, it never writes."""

    def __init__(
        self,
        config: Config,
        database: Database,
        *,
        following: bool = False,
        clock: Clock = microseconds_now,
        committer: Committer | None = None,
    ) -> None:
        """Give the process's `committer`, if it has one, so that the two share their replicas."""
        self.config, self.database = config, database
        self.following, self._clock = following, clock
        self._as_of = {name: config.as_of(name) for name in config.models}
        upgrade_models(database, config, clock())
        self._committer = committer
        self._followers = committer.followers if committer else followers_of(config)
        self._locks = {
            name: self._followers[name].syncing if name in self._followers else threading.Lock()
            for name in config.models
        }
        self._computed: dict[str, dict[object, _Computed]] = {name: {} for name in config.models}
        self._priors = {
            name: CachedPriors(partial(self._fit, name))
            for name, operator in config.operators.items()
            if isinstance(operator, RateOperator)
        }
        self._pasts: dict[str, tuple[int, Past]] = {}
        self._random = np.random.default_rng()

    def report(
        self,
        prior: str | None = None,
        rows: RowSelection = ALL_ROWS,
        period: PeriodSelection = NO_PERIOD,
    ) -> Report:
        """A model that can't give what is asked gives no rows, unless none of them can."""
        models, errors = {}, []
        for name in self.config.models:
            try:
                models[name] = self.model_report(name, prior, rows, period)
            except InapplicableError as error:
                errors.append(error)
                if len(errors) == len(self.config.models):
                    raise errors[0] from None
                empty = self.model_report(name, prior, NO_ROWS)
                lacks = f"Its rows are left out, as {error.reason}."
                models[name] = msgspec.structs.replace(empty, warnings=[*empty.warnings, lacks])
        return Report(models)

    def model_report(
        self,
        name: str,
        prior: str | None = None,
        rows: RowSelection = ALL_ROWS,
        period: PeriodSelection = NO_PERIOD,
    ) -> ModelReport:
        """While the counts stand still, this is the same object. Don't change it."""
        asked = lookback_of(self.config, name, period)
        with self._read(name, prior) as read:
            if name in self.config.rules:
                options = dataclasses.replace(read.options, rows=rows.to_compute)
                read = dataclasses.replace(read, options=options, stamp=(read.stamp, options.rows))
            computed = self._compute_once(name, read, asked)
            return _kept(computed.chosen, rows, lambda: computed.choose(computed.report, rows))

    def alarm_states(self, name: str) -> Iterable[State]:
        if not alarm_window_of(self.config, name):
            return ()
        with self._read(name) as read:
            states = self._compute_once(name, read, None).states
        return states(name) if states else ()

    def estimate(self, name: str, groups: Any, prior: str | None = None) -> list[RateRow]:
        """A rate's row for each of these groups, from their counts alone."""
        found = self._look_up(name, self._keys(name, groups), prior)
        return found.rows(np.arange(len(found)))

    def choose(
        self, name: str, groups: Any, top: int, random: np.random.Generator | None = None
    ) -> list[DrawnRow]:
        """Thompson sampling among these groups. One that is given twice has one draw."""
        if not (isinstance(top, int) and top >= 1):
            raise InputError("top: give a whole number of 1 or more.")
        found = self._look_up(name, list(dict.fromkeys(self._keys(name, groups))))
        return found.drawn(top, random or self._random)

    def history(
        self,
        name: str,
        groups: Sequence[Group],
        prior: str | None = None,
        period: PeriodSelection = NO_PERIOD,
    ) -> list[Curve]:
        asked = lookback_of(self.config, name, period)
        with self._read(name, prior) as read:
            if asked:
                return self._rate(name).history(read.counts, read.options, groups, asked)
            return self.config.operator(name).history(read.counts, read.options, groups)

    def mistakes(self, name: str, known_fields: Iterable[str] = ()) -> list[Mistake]:
        with self._read(name, replicated=False) as read:
            return [*self._unseen_fields(name, read, known_fields), *self._misread(name, read)]

    def refresh(self) -> None:
        """Let predictions and lookups take in what has been learned since the last refresh."""
        for name in self._followers:
            with self._read(name):
                pass
        for name, priors in self._priors.items():
            if priors.in_use:  # So that a rare lookup finds them fresh too.
                self._look_up(name, [])

    def predict(self, name: str, features: Mapping[str, Any], top: int | None = None) -> Prediction:
        """A prediction as of the last refresh. It doesn't touch the store."""
        operator, follower = self._classifier(name), self._followers[name]
        values = operator.feature_values(features, self.config.decimals_of(name))
        with follower.changing:
            return operator.predict(cast(ClassifierReplica, follower.replica), values, top)

    def predict_many(self, name: str, events: Events, top: int | None = None) -> list[Prediction]:
        operator, follower = self._classifier(name), self._followers[name]
        with follower.changing:
            return operator.predict_many(cast(ClassifierReplica, follower.replica), events, top)

    def classes(self, name: str) -> list[str]:
        """A classifier's, as of the last refresh."""
        with (follower := self._followers[name]).changing:
            return cast(ClassifierReplica, follower.replica).active_classes()

    def _classifier(self, name: str) -> ClassifierOperator:
        operator = self.config.operator(name)
        if not isinstance(operator, ClassifierOperator):
            raise ConfigError(f'"{name}" is of the kind "{operator.kind}", which doesn\'t predict.')
        return operator

    def _rate(self, name: str) -> RateOperator:
        operator = self.config.operator(name)
        if not isinstance(operator, RateOperator):
            raise ConfigError(f'"{name}" is no rate. Its figures are in the report.')
        return operator

    def _keys(self, name: str, groups: Any) -> list[str]:
        operator = self._rate(name)
        return operator.keys(
            groups, self.config.sources[self.config.models[name].sources[0]].decimal
        )

    def _look_up(self, name: str, keys: Sequence[str], prior: str | None = None) -> Groups:
        operator = self._rate(name)
        with self._read(name, prior, replicated=False) as read:
            under = operator.look_up(read.counts, read.options, keys)
            if prior is not None or operator.fixed_priors(read.options):
                return under(operator.priors(read.counts, read.options))
            events = read.stored.plain(EVENTS).get(COUNTED, 0)
        return under(self._priors[name].get(read.stamp, events))

    def _fit(self, name: str) -> Fit:
        with self._read(name, replicated=False) as read:
            priors = self._rate(name).priors(read.counts, read.options)
            return Fit(priors, read.stamp, read.stored.plain(EVENTS).get(COUNTED, 0))

    @contextmanager
    def _read(
        self, name: str, prior: str | None = None, *, replicated: bool = True
    ) -> Iterator[_Read]:
        operator = self.config.operator(name)
        window = alarm_window_of(self.config, name)
        with setting_named("prior"):
            prior = None if window and is_past(str(prior)) else prior
            tried = None if prior is None else parse_prior(str(prior))
        # A read that needs no replica and keeps no report doesn't wait for one that does.
        with (
            self._locks[name] if replicated else nullcontext(),
            self.database.reading() as connection,
        ):
            record, replica = record_of(connection, self.config, name), None
            if replicated and (follower := self._followers.get(name)):
                replica = follower.sync(connection, record)
            number = record.id if record else 0  # No model has this id, so it has no rows.
            now, newest = self._clock(), Checkpoints(connection, number).max_event_time()
            end = now if self.following or newest == NO_TIME else newest
            end = end if (as_of := self._as_of[name]) is None else as_of
            stored = StoredCounts(connection, number)
            watermarks = self._watermarks(connection, name, record)
            past = self._past(name, number, window) if window else None
            if past and as_of is None:
                end = alarm_time(connection, number, watermarks.values()) or end
            stopped = self._committer and self._committer.stopped.get(name)
            stopped = stopped or (record.stopped if record else "")
            stamp = (
                record,
                stopped,
                tried,
                *watermarks.values(),
                isinstance(operator, Windowed) and operator.moves_with_time and end // MICROSECONDS,
            )
            generations = self._generations(name, record)
            options = ReportOptions(name, end, watermarks, tried, replica, *generations, past)
            snapshot = Snapshot(stored, now if newest == NO_TIME else newest)
            newest_events = partial(self._newest_events, connection, name, record)
            yield _Read(stored, snapshot, options, stopped, stamp, newest_events)

    def _past(self, name: str, model: int, window: int) -> Past:
        kept = self._pasts.get(name)
        if kept is None or kept[0] != model:  # It was reset.
            kept = self._pasts[name] = model, Past(window)
        return kept[1]

    def _newest_events(
        self, connection: Connection, name: str, record: ModelRecord | None
    ) -> dict[str, datetime]:
        stored = Watermarks(connection, record.id).newest() if record else {}
        keys = source_keys(self.config, name, record).items()
        return {source: datetime_of(stored[key]) for source, key in keys if key in stored}

    def _generations(self, name: str, record: ModelRecord | None) -> tuple[Any, bool]:
        """An experiment's, and whether its counts follow other settings than the config's."""
        if (rules := self.config.rules.get(name)) is None:
            return None, False
        if not (record and record.generations):
            return Generations.first(rules), False
        state = Generations.decode(record.generations)
        return state, not state.serves(rules)

    def _watermarks(
        self, connection: Connection, name: str, record: ModelRecord | None
    ) -> dict[str, int | None]:
        if not self.config.is_timed(name):
            return {}
        stored = Watermarks(connection, record.id).all() if record else {}
        keys, as_of = source_keys(self.config, name, record), self._as_of[name]
        return {
            key: stored.get(key) if as_of is None else as_of
            for source, key in keys.items()
            if source in self.config.event_sources
        }

    def _compute_once(self, name: str, read: _Read, asked: Lookback | None) -> _Computed:
        compute = partial(self._compute, name, read, asked)
        return _kept(self._computed[name], (read.stamp, asked), compute)

    def _compute(self, name: str, read: _Read, asked: Lookback | None) -> _Computed:
        operator = self.config.operator(name)
        if not isinstance(operator, RateOperator):
            report = operator.report(read.counts, read.options)
            return _Computed(self._completed(name, read, report), selected)
        if asked:
            figures = operator.look_back(read.counts, read.options, asked)
        else:
            figures = operator.figures(read.counts, read.options)
        report = self._completed(name, read, figures.report)
        if read.options.prior is None and not asked:
            self._priors[name].keep(Fit(figures.priors, read.stamp, report.events))
        return _Computed(report, figures.choose, figures.states)

    def _completed(self, name: str, read: _Read, report: ModelReport) -> ModelReport:
        """The report, with what every kind of model says."""
        operator, outcomes = self.config.operator(name), read.stored.plain(EVENTS)
        report.kind, report.events = operator.kind, outcomes.get(COUNTED, 0)
        report.skipped, report.late = outcomes.get("skipped", 0), outcomes.get("late", 0)
        report.duplicates = outcomes.get("duplicates", 0)
        report.rejects = read.stored.plain(REJECTS)
        report.rejected = sum(report.rejects.values())
        times = [time for time in read.options.watermarks.values() if time is not None]
        if times and len(times) == len(read.options.watermarks):
            report.as_of = datetime_of(min(times))
        report.newest_events = read.newest_events()
        report.stopped = read.stopped or None
        warnings = [f"It has stopped counting. {read.stopped}"] if read.stopped else []
        unseen = self._unseen_fields(name, read, ())
        misread = (one for one in self._misread(name, read) if one.certain)
        warnings += [f"{one.setting}: {one.message}" for one in [*unseen, *misread]]
        warnings += [
            f'{setting}: events have "{other}", which is not "{wanted}". If both mean the same, '
            f"write {wanted}|{other}."
            for setting, wanted, other in map(split_key, read.stored.plain(SPELLINGS))
        ]
        warnings += [f"Events are missing: {gap}" for gap in read.stored.plain(GAPS)]
        if report.skipped and not (report.events or report.rejected or warnings):
            warnings.append("No event has met this model's conditions.")
        if ahead := outcomes.get("future"):
            warnings.append(f"Events dated over a day ahead, which are in no window: {ahead:,}.")
        if report.late and (lifetime := operator.lateness or state_lifetime(operator)):
            warnings.append(
                f"Events over {lifetime} behind the newest: {report.late:,}. They count, "
                "but what they repeat or belong to may be forgotten. `lateness` keeps it longer."
            )
        if isinstance(operator, ExperimentOperator):
            sources = self.config.models[name].sources
            without_id = [one for one in sources if not self.config.sources[one].id]
            report.warnings += operator.repeat_warnings(without_id)
        report.warnings = [*warnings, *report.warnings]
        return report

    def _misread(self, name: str, read: _Read) -> list[Mistake]:
        if not isinstance(operator := self.config.operator(name), Diagnosing):
            return []
        events, rejects = read.stored.plain(EVENTS).get(COUNTED, 0), read.stored.plain(REJECTS)
        return operator.mistakes(read.counts, read.options, events, rejects)

    def _unseen_fields(self, name: str, read: _Read, known: Iterable[str]) -> Iterator[Mistake]:
        seen = read.stored.plain(FIELDS)
        if not seen:
            return
        for field, setting, required in self.config.fields_used_by(name):
            if field not in seen:
                hint = did_you_mean(field, {one for one in known if one.lower() != field.lower()})
                if "," in field:
                    hint += " To name several, repeat the flag or write a list."
                absent = f'no event has a field "{field}"{" yet" * self.following}.'
                yield Mistake(setting, absent + hint, required)
