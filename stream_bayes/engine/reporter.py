"""Reading a store: reports, history and predictions, each from one snapshot of a model."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_bayes.config import Config
from stream_bayes.engine.classifiers.predictor import Predictor
from stream_bayes.engine.clock import Clock, microseconds_now, not_ahead
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.diagnostics import completed, model_mistakes, unseen_fields
from stream_bayes.engine.model_view import ModelView
from stream_bayes.engine.rates.alarm_time import alarm_time, alarm_window_of
from stream_bayes.engine.rates.cached_priors import CachedPriors, Fit
from stream_bayes.engine.rates.lookback import lookback_of
from stream_bayes.engine.registration import record_of, source_keys
from stream_bayes.engine.replicas import followers_of
from stream_bayes.engine.snapshot import Snapshot
from stream_bayes.engine.tables import COUNTED, EVENTS
from stream_bayes.engine.upgrade import upgrade_models
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.fields import Mistake
from stream_bayes.models.operator import ReportOptions, Windowed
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
class _Computed:
    report: ModelReport
    choose: Callable[[Any, RowSelection], ModelReport]
    states: Callable[[str], Iterable[State]] | None = None
    chosen: dict[object, ModelReport] = dataclasses.field(default_factory=dict)


def _cached(recent: dict[object, _Value], key: object, make: Callable[[], _Value]) -> _Value:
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
        self.predictor = Predictor(config, self._followers)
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
        lookback = lookback_of(self.config, name, period)
        with self._view(name, prior) as view:
            if name in self.config.rules:
                options = dataclasses.replace(view.options, rows=rows.to_compute)
                view = dataclasses.replace(
                    view, options=options, cache_key=(view.cache_key, options.rows)
                )
            computed = self._compute_once(name, view, lookback)
            return _cached(computed.chosen, rows, lambda: computed.choose(computed.report, rows))

    def alarm_states(self, name: str) -> Iterable[State]:
        if not alarm_window_of(self.config, name):
            return ()
        with self._view(name) as view:
            states = self._compute_once(name, view, None).states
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
        lookback = lookback_of(self.config, name, period)
        with self._view(name, prior) as view:
            if lookback:
                return self._rate(name).history(view.counts, view.options, groups, lookback)
            return self.config.operator(name).history(view.counts, view.options, groups)

    def mistakes(self, name: str, known_fields: Iterable[str] = ()) -> list[Mistake]:
        with self._view(name, replicated=False) as view:
            unseen = unseen_fields(self.config, name, view, known_fields, following=self.following)
            return [*unseen, *model_mistakes(self.config, name, view)]

    def refresh(self) -> None:
        """Let predictions and lookups take in what has been learned since the last refresh."""
        for name in self._followers:
            with self._view(name):
                pass
        for name, priors in self._priors.items():
            if priors.in_use:  # So that a rare lookup finds them fresh too.
                self._look_up(name, [])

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
        with self._view(name, prior, replicated=False) as view:
            under = operator.look_up(view.counts, view.options, keys)
            if prior is not None or operator.fixed_priors(view.options):
                return under(operator.priors(view.counts, view.options))
            events = view.stored.plain(EVENTS).get(COUNTED, 0)
        return under(self._priors[name].get(view.cache_key, events))

    def _fit(self, name: str) -> Fit:
        with self._view(name, replicated=False) as view:
            priors = self._rate(name).priors(view.counts, view.options)
            return Fit(priors, view.cache_key, view.stored.plain(EVENTS).get(COUNTED, 0))

    @contextmanager
    def _view(
        self, name: str, prior: str | None = None, *, replicated: bool = True
    ) -> Iterator[ModelView]:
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
            now = self._clock()
            newest = not_ahead(Checkpoints(connection, number).max_event_time(), now)
            end = now if self.following or newest == NO_TIME else newest
            end = end if (as_of := self._as_of[name]) is None else as_of
            stored = StoredCounts(connection, number)
            watermarks = self._watermarks(connection, name, record, now)
            past = self._past(name, number, window) if window else None
            if past and as_of is None:
                end = alarm_time(connection, number, watermarks.values(), now) or end
            stopped = self._committer and self._committer.stopped.get(name)
            stopped = stopped or (record.stopped if record else "")
            cache_key = (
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
            yield ModelView(stored, snapshot, options, stopped, cache_key, newest_events)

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
        self, connection: Connection, name: str, record: ModelRecord | None, now: int
    ) -> dict[str, int | None]:
        if not self.config.is_timed(name):
            return {}
        stored = Watermarks(connection, record.id).all() if record else {}
        stored = {key: not_ahead(watermark, now) for key, watermark in stored.items()}
        keys, as_of = source_keys(self.config, name, record), self._as_of[name]
        return {
            key: stored.get(key) if as_of is None else as_of
            for source, key in keys.items()
            if source in self.config.event_sources
        }

    def _compute_once(self, name: str, view: ModelView, lookback: Lookback | None) -> _Computed:
        compute = partial(self._compute, name, view, lookback)
        return _cached(self._computed[name], (view.cache_key, lookback), compute)

    def _compute(self, name: str, view: ModelView, lookback: Lookback | None) -> _Computed:
        operator = self.config.operator(name)
        complete = partial(completed, self.config, name, view, following=self.following)
        if not isinstance(operator, RateOperator):
            report = operator.report(view.counts, view.options)
            return _Computed(complete(report), selected)
        if lookback:
            figures = operator.look_back(view.counts, view.options, lookback)
        else:
            figures = operator.figures(view.counts, view.options)
        report = complete(figures.report)
        if view.options.prior is None and not lookback:
            self._priors[name].keep(Fit(figures.priors, view.cache_key, report.events))
        return _Computed(report, figures.choose, figures.states)
