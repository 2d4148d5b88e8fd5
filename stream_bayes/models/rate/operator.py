"""From a rate's events to its report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from msgspec.structs import replace

from stream_bayes.buckets import time_buckets, widest_within
from stream_bayes.events.events import Events
from stream_bayes.events.records import Rejection
from stream_bayes.models.keys import group_key, key_of, key_rejections
from stream_bayes.models.operator import (
    PATTERN_EVENTS,
    BatchContext,
    GroupLimit,
    Mistake,
    Operator,
    ReportOptions,
    State,
    all_hold,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
)
from stream_bayes.models.rate.alarms import AlarmRows, window_curves
from stream_bayes.models.rate.figures import AlarmReport, RateReport
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.history import WindowHistory, kept_from
from stream_bayes.models.rate.lookback import Steps, read_period, running_within
from stream_bayes.models.rate.period import ALL, TABLE, GroupCounts, Period
from stream_bayes.models.rate.pools import GroupPriors, fit_pools
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.rate_rows import running_curve
from stream_bayes.models.settings import conditions, duration
from stream_bayes.report import Curve, Group
from stream_bayes.selection import Lookback, RowSelection
from stream_bayes.settings import MICROSECONDS, datetime_of, listed
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    DiscretePrior,
    PooledPrior,
    Prior,
    groups_prior,
    is_past,
    parse_prior,
)
from stream_bayes.store.snapshot import REJECTS, Counts


@dataclass(frozen=True)
class RateOptions(ReportOptions):
    history: WindowHistory | None
    """Under the prior `past`. It is kept from one report to the next."""


class RateFigures(NamedTuple):
    """One snapshot of a rate, from which any rows can be chosen."""

    report: RateReport
    """Without rows, or the warnings about them."""
    priors: GroupPriors
    choose: Callable[[RateReport, RowSelection], RateReport]
    states: Callable[[str], Iterable[State]] | None = None
    """The alarms to announce, given the model's name."""


class RateOperator(Operator):
    kind, report_type = "rate", RateReport

    def __init__(self, settings: Rate) -> None:
        super().__init__(settings)
        self._settings, self.by = settings, listed(settings.by)
        self._trials, self._successes = settings.trials, settings.successes
        self._success = self.conditions["success"] = conditions(settings.success, "success")
        self.fields += fields_in(self._success, "success")
        self.fields += fields_named(
            by=self.by, trials=settings.trials, successes=settings.successes
        )
        self._period = Period(
            duration(settings.window, "window"), duration(settings.half_life, "half_life")
        )
        self.moves_with_time = bool(settings.window or settings.half_life)
        if self.moves_with_time:
            self.needs_time = "window" if settings.window else "half_life"
        self._pool_by, self.max_series = listed(settings.pool_by), settings.max_series
        self._prior: Prior | None = PooledPrior() if self._pool_by else None
        self.alarm_window = self._period.window if is_past(settings.prior) else None
        """Under the prior `past`, the window's length in microseconds."""
        if settings.prior and not self.alarm_window:
            self._prior = parse_prior(settings.prior)
        elif self.alarm_window or not self.by:  # Under `past`, only for looking back.
            self._prior = UNINFORMED_PRIOR
        advice = f"groups of {', '.join(self.by)}. Group by a field with fewer values"
        self.group_limit = GroupLimit(TABLE, settings.max_groups, advice)

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        for condition in self._success:
            yield from condition.rejections(events)
        if self._trials and self._successes:
            yield from events.count_rejections(self._trials)
            yield from events.count_rejections(self._successes)
            over = events.count(self._successes) > events.count(self._trials)
            yield Rejection(
                f"{self._successes} is over {self._trials}", over.fill_null(False).to_numpy()
            )
        yield from key_rejections(events, self.by)

    def count(self, events: Events, context: BatchContext) -> dict[str, pl.DataFrame]:
        rows = pl.DataFrame([key_of(events, self.by), context.moments(events)])
        if self._trials and self._successes:
            rows = rows.with_columns(
                n=events.count(self._trials), total=events.count(self._successes)
            )
        else:
            rows = rows.with_columns(n=1, total=pl.Series(all_hold(self._success, events)))
        if not self.alarm_window:
            return {TABLE: rows}
        widest = widest_within(self.alarm_window // MICROSECONDS)
        starts, widths = time_buckets(rows["time"].to_numpy(), context.newest, widest)
        rows = rows.with_columns(start=pl.Series(starts), width=pl.Series(widths))
        return {TABLE: rows, ALL: rows.with_columns(key=pl.lit(""))}

    def fine_buckets(self, counts: Counts) -> tuple[int, int] | None:
        """A second, and a width that buckets from then on must not pass."""
        if not (window := self.alarm_window):
            return None
        since = kept_from(counts.newest, window, counts.size(TABLE))
        return since, widest_within(window // MICROSECONDS)

    def figures(self, counts: Counts, options: RateOptions) -> RateFigures:
        totals = self._totals(counts, options)
        if past := self._past(options):
            return self._watched(counts, options, totals, past)
        priors = self.fixed_priors(options) or self._fitted(totals, options)
        groups = self._groups(totals, priors)
        report = RateReport(
            window=totals.window,
            half_life=self._settings.half_life,
            priors=priors.fitted,
            **groups.summary(),
        )
        return RateFigures(report, priors, partial(self._choose, groups))

    def look_back(self, counts: Counts, options: RateOptions, asked: Lookback) -> RateFigures:
        """The period takes the place of the model's window and half-life."""
        keys = counts.totals(TABLE)["key"] if self.by else pl.Series("key", [""])
        found = read_period(counts, asked, keys)
        priors = self.fixed_priors(options) or self._fitted(found.totals, options)
        groups = Groups(self.by, found.totals, priors.of(keys), fades=True)
        if found.steps is not None:
            groups = Steps(self.by, found.steps, priors.of(found.steps["key"]), groups)
        span = found.totals.window
        fields = {"window": span, "priors": priors.fitted, **groups.summary()}
        report = RateReport(warnings=found.warnings, **fields)
        if span and (past := self._past(options)):
            now, watched = self._alarm_report(counts, options, self._totals(counts, options), past)
            alarms = watched.alarms(span)
            warnings = found.warnings + now.warnings
            report = replace(now, alarms=alarms, warnings=warnings, **fields)
        return RateFigures(report, priors, partial(self._choose, groups))

    def _past(self, options: RateOptions) -> WindowHistory | None:
        return None if options.prior else options.history

    def _watched(
        self, counts: Counts, options: RateOptions, totals: GroupCounts, past: WindowHistory
    ) -> RateFigures:
        report, groups = self._alarm_report(counts, options, totals, past)

        def choose(report: Any, selection: RowSelection) -> RateReport:
            alarms = () if selection.for_metrics else groups.alarms()
            return self._choose(groups, replace(report, alarms=alarms), selection)

        return RateFigures(report, GroupPriors(UNINFORMED_PRIOR), choose, groups.states)

    def _alarm_report(
        self, counts: Counts, options: RateOptions, totals: GroupCounts, past: WindowHistory
    ) -> tuple[AlarmReport, AlarmRows]:
        with past.up_to(counts, options.end):
            groups = AlarmRows(self.by, totals, past)
            start = datetime_of(past.time_of(0))
            cut = f"Alarms go back to {start:%F %H:%M} UTC. Older counts are not kept per window."
            warnings = [cut] if past.is_cut else []
        return AlarmReport(window=groups.window, warnings=warnings, **groups.summary()), groups

    def _choose(self, groups: Groups, report: RateReport, selection: RowSelection) -> RateReport:
        rows = groups.rows(groups.chosen(selection, self.max_series))
        if not selection.for_metrics:  # No metric holds them, and they are slow to find.
            report = replace(report, warnings=[*report.warnings, *groups.warnings])
        return selection.applied(report, rows, len(groups))

    def fixed_priors(self, options: RateOptions) -> GroupPriors | None:
        """None where the prior depends on the counts of all groups."""
        prior = options.prior or self._prior
        return GroupPriors(prior) if isinstance(prior, BetaPrior | DiscretePrior) else None

    def priors(self, counts: Counts, options: RateOptions) -> GroupPriors:
        return self.fixed_priors(options) or self._fitted(self._totals(counts, options), options)

    def look_up(
        self, counts: Counts, options: RateOptions, keys: Sequence[str]
    ) -> Callable[[GroupPriors], Groups]:
        """Read these groups' counts alone. Their priors may come once the snapshot is closed."""
        totals = self._period.of_some(counts, options.end, keys)
        if past := self._past(options):
            groups = self._alarm_report(counts, options, totals, past)[1]
            return lambda _: groups
        return partial(self._groups, totals)

    def history(
        self,
        counts: Counts,
        options: RateOptions,
        groups: Sequence[Group],
        asked: Lookback | None = None,
    ) -> list[Curve]:
        keys = [group_key([group.get(name) for name in self.by]) for group in groups]
        if past := self._past(options):
            with past.up_to(counts, options.end):
                curves = zip(groups, window_curves(past, keys, asked), strict=True)
                return [Curve(group=group, columns=columns) for group, columns in curves]
        if asked:
            priors = self.look_back(counts, options, asked._replace(step=None)).priors
            running = running_within(counts, asked, keys)
        else:
            priors = self.priors(counts, options)
            running = self._period.running(counts, options.end, keys)
        return [
            Curve(group=group, columns=running_curve(running[key], priors.of(pl.Series([key]))))
            for group, key in zip(groups, keys, strict=True)
        ]

    def _totals(self, counts: Counts, options: RateOptions) -> GroupCounts:
        if not self.by:
            return self._period.of_some(counts, options.end, [""])
        past = self._past(options)
        return (past.sliding if past else self._period).of_all(counts, options.end)

    def _fitted(self, totals: GroupCounts, options: RateOptions) -> GroupPriors:
        if options.prior or self._prior:
            return fit_pools(totals, self.by, self._pool_by)
        return GroupPriors(groups_prior(totals.successes, totals.trials))

    def _groups(self, totals: GroupCounts, priors: GroupPriors) -> Groups:
        fades = self._period.half_life is None
        return Groups(self.by, totals, priors.of(totals.keys), fades=fades)

    def mistakes(self, counts: Counts) -> list[Mistake]:
        if not (rejects := counts.counters(REJECTS)):
            return []
        totals, events = counts.totals(TABLE), counts.events()
        never_fails = events > 0 and totals["n"].sum() == totals["total"].sum()
        mistakes = misread_as_yes_or_no(
            self._success, "success", rejects, 0 if never_fails else events
        )
        for one in self._success if never_fails else ():
            if (blanks := rejects.get(f"{one.field} is missing", 0)) >= PATTERN_EVENTS:
                known = f"not(missing({one.field}))"
                message = (
                    f'{blanks:,} events have no "{one.field}" and all others succeed, so 100% '
                    f'would mislead. If a blank is a failure, write "{known}" as the success. '
                    "If it is no trial, write that as `where`."
                )
                mistakes.append(Mistake("success", message, certain=True))
        return mistakes
