"""Reading a store: reports, history and states, each from one snapshot of a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from stream_bayes.config import Config
from stream_bayes.engine.batch import DAY_NUMBERS
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.registration import open_runtimes
from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.models.binding import BoundModel
from stream_bayes.models.keys import split_key
from stream_bayes.models.kinds import KINDS
from stream_bayes.models.operator import Mistake, State
from stream_bayes.models.runtime import Query, Runtime, Snapshot, View
from stream_bayes.report import Curve, Group, ModelReport, Report
from stream_bayes.selection import (
    ALL_ROWS,
    NO_PERIOD,
    NO_ROWS,
    InapplicableError,
    PeriodSelection,
    RowSelection,
)
from stream_bayes.settings import datetime_of
from stream_bayes.store.database import Database
from stream_bayes.store.snapshot import COUNTED, EVENTS, FIELDS, GAPS, REJECTS, SPELLINGS, Counts
from stream_bayes.store.watermarks import Watermarks
from stream_bayes.waiting import Clock, holding, microseconds_now

_MEMO_SIZE = 8
_Value = TypeVar("_Value")
_Runtime = TypeVar("_Runtime", bound=Runtime[Any])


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
        """Give the process's `committer`, if it has one, so that the two share their runtimes."""
        self.config, self.database, self.following = config, database, following
        self.runtimes = committer.runtimes if committer else open_runtimes(config, database, clock)
        self._stopped = committer.stopped if committer else {}
        self._memos: dict[str, dict[object, Any]] = {name: {} for name in config.models}
        for runtime in self.runtimes.values():
            runtime.following = following

    def report(
        self,
        prior: str | None = None,
        rows: RowSelection = ALL_ROWS,
        period: PeriodSelection = NO_PERIOD,
        only: Sequence[str] = (),
    ) -> Report:
        """Of all models, or `only` these. A prior is tried on those that have one.

        A model that can't give what is asked gives no rows, unless none of them can.
        """
        names = [self.config[name].name for name in only or self.config.models]
        with_prior = [name for name in names if "prior" not in self.runtimes[name].refuses]
        models, errors = {}, []
        for name in names:
            tried = prior if name in with_prior or not with_prior else None
            try:
                models[name] = self.model_report(name, tried, rows, period)
            except InapplicableError as error:
                errors.append(error)
                if len(errors) == len(names):
                    raise errors[0] from None
                empty = self.model_report(name, tried, NO_ROWS)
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
        with self._view(name, prior, rows, period) as (view, key):
            return self._memoized(name, (key, rows), lambda: view.choose(view.report, rows))

    def states(self, name: str) -> Iterable[State]:
        if not self.runtimes[name].announces:
            return ()
        with self._view(name, None, NO_ROWS, NO_PERIOD) as (view, _):
            return view.states()

    def history(
        self,
        name: str,
        groups: Sequence[Group],
        prior: str | None = None,
        period: PeriodSelection = NO_PERIOD,
    ) -> list[Curve]:
        runtime = self.runtimes[self.config[name].name]
        query = runtime.query(prior, ALL_ROWS, period)
        with runtime.snapshot(query.prior) as snapshot:
            return runtime.history(snapshot, query, groups)

    def mistakes(self, name: str, known_fields: Iterable[str] = ()) -> list[Mistake]:
        runtime = self.runtimes[name]
        with runtime.snapshot() as snapshot:
            unseen = self._misread_fields(runtime.model, snapshot, known_fields)
            return [*unseen, *runtime.mistakes(snapshot)]

    def refresh(self) -> None:
        """Let predictions and lookups take in what has been learned since the last refresh."""
        for runtime in self.runtimes.values():
            runtime.refresh()

    def runtime(self, name: str, kind: type[_Runtime], otherwise: str) -> _Runtime:
        """For what only one kind can do. `otherwise` ends the sentence that refuses any other."""
        runtime = self.runtimes[self.config[name].name]
        if not isinstance(runtime, kind):
            [wanted] = (one.operator.kind for one in KINDS.values() if one.runtime is kind)
            raise ConfigError(f'"{name}" is no {wanted}, so {otherwise}.')
        return runtime

    @contextmanager
    def _view(
        self, name: str, prior: str | None, rows: RowSelection, period: PeriodSelection
    ) -> Iterator[tuple[View, object]]:
        """With a key that is equal for equal views."""
        runtime = self.runtimes[self.config[name].name]
        query = runtime.query(prior, rows, period)
        with holding(runtime.reporting, name):
            with runtime.snapshot(query.prior) as snapshot:
                stopped = self._stopped.get(name) or snapshot.record.stopped
                key = snapshot.version, stopped, query
                view = self._memoized(
                    name, key, lambda: self._compute(runtime, snapshot, query, stopped)
                )
            yield view, key

    def _memoized(self, name: str, key: object, compute: Callable[[], _Value]) -> _Value:
        """The few that were used last are kept."""
        memo = self._memos[name]
        value: _Value = memo.pop(key, None) or compute()
        memo[key] = value
        if len(memo) > _MEMO_SIZE:
            del memo[next(iter(memo))]
        return value

    def _compute(
        self, runtime: Runtime[Any], snapshot: Snapshot, query: Query, stopped: str
    ) -> View:
        """The kind's own view, with what every kind reports."""
        counts, goes_by_time = snapshot.counts, runtime.operator.needs_time or query.lookback
        if goes_by_time and _has_day_numbers(counts):
            view = View(runtime.operator.report_type())
        else:
            view = runtime.view(snapshot, query)
        report, outcomes = view.report, counts.counters(EVENTS)
        report.kind, report.events = runtime.operator.kind, outcomes.get(COUNTED, 0)
        report.skipped, report.late = outcomes.get("skipped", 0), outcomes.get("late", 0)
        report.duplicates = outcomes.get("duplicates", 0)
        report.rejects = counts.counters(REJECTS)
        report.rejected = sum(report.rejects.values())
        watermarks = snapshot.options.watermarks.values()
        if watermarks and None not in watermarks:
            report.as_of = datetime_of(min(time for time in watermarks if time is not None))
        newest = Watermarks(snapshot.connection, snapshot.record.id).newest()
        keys = runtime.model.source_keys(snapshot.record.settings).items()
        report.newest_events = {
            name: datetime_of(newest[key]) for name, key in keys if key in newest
        }
        report.stopped = stopped or None
        report.warnings = [*self._warnings(runtime, snapshot, report), *report.warnings]
        return view

    def _warnings(
        self, runtime: Runtime[Any], snapshot: Snapshot, report: ModelReport
    ) -> list[str]:
        counts, operator = snapshot.counts, runtime.operator
        warnings = [f"It has stopped counting. {report.stopped}"] if report.stopped else []
        misread = (one for one in runtime.mistakes(snapshot) if one.certain)
        for mistake in [*self._misread_fields(runtime.model, snapshot, ()), *misread]:
            warnings.append(f"{mistake.setting}: {mistake.message}")
        warnings += [
            f'{setting}: events have "{other}"{_lookalikes(other, wanted)}, which is not '
            f'"{wanted}". If both mean the same, write {wanted}|{other}.'
            for setting, wanted, other in map(split_key, counts.counters(SPELLINGS))
            if setting in operator.conditions
        ]
        warnings += [f"Events are missing: {gap}" for gap in counts.counters(GAPS)]
        if report.skipped and not (report.events or report.rejected or warnings):
            warnings.append("No event has met this model's conditions.")
        if ahead := counts.counters(EVENTS).get("future"):
            warnings.append(f"Events dated over a day ahead, which are in no window: {ahead:,}.")
        if report.late and (lifetime := operator.lateness or operator.state_lifetime):
            warnings.append(
                f"Events over {lifetime} behind the newest: {report.late:,}. They count, "
                "but what they repeat or belong to may be forgotten. `lateness` keeps it longer."
            )
        return warnings

    def _misread_fields(
        self, model: BoundModel, snapshot: Snapshot, known: Iterable[str]
    ) -> Iterator[Mistake]:
        if not (seen := snapshot.counts.counters(FIELDS)):
            return
        known = set(known)
        if _has_day_numbers(snapshot.counts):
            message = (
                "the times look like day numbers, as 20150 is, and were taken for seconds in 1970. "
                "Export them as dates."
            )
            yield Mistake("time", message, certain=True)
        for field, setting, required in model.fields:
            if field not in seen:
                hint = did_you_mean(field, {one for one in known if one.lower() != field.lower()})
                if known & {f"after.{field}", f"payload.after.{field}"}:
                    hint = ' For Debezium\'s records, give `envelope = "debezium"` and a `key`.'
                if "," in field:
                    hint += " To name several, repeat the flag or write a list."
                yet = " yet" if self.following else ""
                yield Mistake(setting, f'no event has a field "{field}"{yet}.{hint}', required)


def _has_day_numbers(counts: Counts) -> bool:
    return counts.counters(EVENTS).get(DAY_NUMBERS, 0) > 0.95 * counts.events()


def _lookalikes(text: str | None, beside: str | None) -> str:
    """Names the first character that a reader may not tell from another, or see at all."""
    odd = [one for one in text or "" if not (one.isascii() or one.lower() in str(beside).lower())]
    return f" (with U+{ord(odd[0]):04X})" if odd else ""
