"""Looking at a store: reports, history and predictions, each from one snapshot of a model."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stream_bayes.config import Config, is_lessons
from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.events.events import Events
from stream_bayes.ledger.accounts import (
    COUNTED,
    EVENTS,
    FIELDS,
    GAPS,
    REJECTS,
    SPELLINGS,
    account_of,
    source_keys,
)
from stream_bayes.ledger.ledger import Clock, microseconds_now
from stream_bayes.ledger.mirrors import MirrorKeeper
from stream_bayes.ledger.snapshot import Snapshot
from stream_bayes.ledger.upgrade import upgrade_models
from stream_bayes.models.keys import split_key
from stream_bayes.models.model import Mistake, View
from stream_bayes.report import Curve, Group, ModelReport, Report
from stream_bayes.settings import MICROSECONDS, datetime_of, setting_named
from stream_bayes.stats.priors import parse_prior
from stream_bayes.store.catalog import Account
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.positions import NO_TIME, Positions
from stream_bayes.store.watermarks import Watermarks

_REPORTS_KEPT = 3


@dataclass(frozen=True)
class _Look:
    stored: StoredCounts
    counts: Snapshot
    view: View
    stopped: str
    stamp: object
    """Equal for two looks that must give the same report."""


class Reporter:
    """Any number of threads may use it. Once a store is upgraded, it never writes."""

    def __init__(
        self,
        config: Config,
        database: Database,
        *,
        following: bool = False,
        clock: Clock = microseconds_now,
    ) -> None:
        self.config, self.database = config, database
        self._following, self._clock = following, clock
        self._as_of = {name: config.as_of(name) for name in config.models}
        upgrade_models(database, config)
        self._keepers = {
            name: MirrorKeeper(model)
            for name, (model, _) in config.models.items()
            if model._mirror() is not None
        }
        self._looking = {name: threading.Lock() for name in config.models}
        self._predicting = {name: threading.Lock() for name in self._keepers}
        self._reports: dict[str, dict[object, ModelReport]] = {name: {} for name in config.models}

    def report(self, prior: str | None = None) -> Report:
        return Report({name: self.model_report(name, prior) for name in self.config.models})

    def model_report(self, name: str, prior: str | None = None) -> ModelReport:
        """While the counts stand still, this is the same object. Don't change it."""
        with self._look(name, prior) as look:
            kept = self._reports[name]
            report = kept.pop(look.stamp, None) or self._compute(name, look)
            kept[look.stamp] = report
            if len(kept) > _REPORTS_KEPT:
                del kept[next(iter(kept))]
            return report

    def history(self, name: str, groups: Sequence[Group], prior: str | None = None) -> list[Curve]:
        with self._look(name, prior) as look:
            return self.config.model(name)._history(look.counts, look.view, groups)

    def mistakes(self, name: str, known_fields: Iterable[str] = ()) -> list[Mistake]:
        with self._look(name, mirrored=False) as look:
            return list(self._mistakes(name, look, known_fields))

    def refresh(self) -> None:
        """Let predictions take in what has been learned since the last look."""
        for name in self._keepers:
            with self._look(name):
                pass

    def predict(self, name: str, features: Mapping[str, Any]) -> Any:
        """A prediction as of the last look. It doesn't touch the store."""
        model = self._predictor(name)
        values = model._values(features, self.config.decimals_of(name))
        with self._predicting[name]:
            return model._prediction(self._keepers[name].mirror, values)

    def predict_many(self, name: str, events: Events) -> Any:
        model = self._predictor(name)
        with self._predicting[name]:
            return model._predict_many(self._keepers[name].mirror, events)

    def _predictor(self, name: str) -> Any:
        model = self.config.model(name)
        if name not in self._keepers:
            raise ConfigError(f'"{name}" is of the kind "{model._kind}", which doesn\'t predict.')
        return model

    @contextmanager
    def _look(
        self, name: str, prior: str | None = None, *, mirrored: bool = True
    ) -> Iterator[_Look]:
        model = self.config.model(name)
        with setting_named("prior"):
            tried = None if prior is None else parse_prior(str(prior))
        with self._looking[name], self.database.reading() as connection:
            account, mirror = account_of(connection, self.config, name), None
            if mirrored and (keeper := self._keepers.get(name)):
                changes = keeper.fetch(connection, account)
                with self._predicting[name]:
                    keeper.apply(changes)
                mirror = keeper.mirror
            number = account.id if account else 0  # No model has this id, so it has no rows.
            now, newest = self._clock(), Positions(connection, number).newest()
            end = now if self._following or newest == NO_TIME else newest
            end = end if (as_of := self._as_of[name]) is None else as_of
            stored = StoredCounts(connection, number)
            watermarks = self._watermarks(connection, name, account)
            stamp = (
                account,
                tried,
                *watermarks.values(),
                model._has_window() and end // MICROSECONDS,
            )
            view = View(name, end, watermarks, tried, mirror)
            snapshot = Snapshot(stored, now if newest == NO_TIME else newest)
            yield _Look(stored, snapshot, view, account.stopped if account else "", stamp)

    def _watermarks(
        self, connection: Connection, name: str, account: Account | None
    ) -> dict[str, int | None]:
        if not self.config.is_timed(name):
            return {}
        stored = Watermarks(connection, account.id).all() if account else {}
        keys, as_of = source_keys(self.config, name, account), self._as_of[name]
        return {
            key: stored.get(key) if as_of is None else as_of
            for source, key in keys.items()
            if not is_lessons(source)
        }

    def _compute(self, name: str, look: _Look) -> ModelReport:
        model = self.config.model(name)
        report, outcomes = model._report(look.counts, look.view), look.stored.plain(EVENTS)
        report.kind, report.events = model._kind, outcomes.get(COUNTED, 0)
        report.skipped, report.late = outcomes.get("skipped", 0), outcomes.get("late", 0)
        report.duplicates = outcomes.get("duplicates", 0)
        report.rejects = look.stored.plain(REJECTS)
        report.rejected = sum(report.rejects.values())
        times = [time for time in look.view.watermarks.values() if time is not None]
        if times and len(times) == len(look.view.watermarks):
            report.as_of = datetime_of(min(times))
        report.stopped = look.stopped or None
        warnings = [f"It has stopped counting. {look.stopped}"] if look.stopped else []
        misread = (
            one
            for one in model._mistakes(look.counts, report.events, report.rejects)
            if one.certain
        )
        warnings += [
            f"{one.setting}: {one.message}"
            for one in [*self._unseen_fields(name, look, ()), *misread]
        ]
        warnings += [
            f'{setting}: events have "{other}", which is not "{wanted}". If both mean the same, '
            f"write {wanted}|{other}."
            for setting, wanted, other in map(split_key, look.stored.plain(SPELLINGS))
        ]
        warnings += [f"Events are missing: {gap}" for gap in look.stored.plain(GAPS)]
        if report.skipped and not (report.events or report.rejected or warnings):
            warnings.append("No event has met this model's conditions.")
        if ahead := outcomes.get("future"):
            warnings.append(f"Events dated over a day ahead, which are in no window: {ahead:,}.")
        if report.late and (lifetime := model.lateness or model._state_lifetime()):
            warnings.append(
                f"Events over {lifetime} behind the newest: {report.late:,}. They count, "
                "but what they repeat or belong to may be forgotten. `lateness` keeps it longer."
            )
        report.warnings = [*warnings, *report.warnings]
        return report

    def _mistakes(self, name: str, look: _Look, known_fields: Iterable[str]) -> Iterator[Mistake]:
        yield from self._unseen_fields(name, look, known_fields)
        events, rejects = look.stored.plain(EVENTS).get(COUNTED, 0), look.stored.plain(REJECTS)
        yield from self.config.model(name)._mistakes(look.counts, events, rejects)

    def _unseen_fields(self, name: str, look: _Look, known: Iterable[str]) -> Iterator[Mistake]:
        seen = look.stored.plain(FIELDS)
        if not seen:
            return
        for field, setting, required in self.config.fields_used_by(name):
            if field not in seen:
                hint = did_you_mean(field, set(known) - {field})
                if "," in field:
                    hint += " To name several, repeat the flag or write a list."
                absent = f'no event has a field "{field}"{" yet" * self._following}.'
                yield Mistake(setting, absent + hint, required)
