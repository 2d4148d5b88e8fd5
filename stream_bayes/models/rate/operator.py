"""From a rate's events to its report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from msgspec.structs import replace

from stream_bayes.events.events import Events
from stream_bayes.events.records import Rejection
from stream_bayes.models.keys import group_key, key_of, key_rejections
from stream_bayes.models.operator import (
    PATTERN_EVENTS,
    BatchContext,
    Counts,
    Delta,
    GroupLimit,
    Mistake,
    Operator,
    ReportOptions,
    all_hold,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
)
from stream_bayes.models.rate.figures import RateReport
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.lookups import keys_of
from stream_bayes.models.rate.period import GroupCounts, Period
from stream_bayes.models.rate.pools import GroupPriors, fit_pools
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.rate_rows import running_curve
from stream_bayes.models.settings import conditions
from stream_bayes.report import Curve, Group
from stream_bayes.selection import ALL_ROWS, RowSelection
from stream_bayes.settings import listed, parse_duration
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    DiscretePrior,
    PooledPrior,
    Prior,
    groups_prior,
    parse_prior,
)


class RateFigures(NamedTuple):
    """One snapshot of a rate, from which any rows can be chosen."""

    report: RateReport
    """Without rows, or the warnings about them."""
    priors: GroupPriors
    choose: Callable[[RateReport, RowSelection], RateReport]


class RateOperator(Operator):
    kind, report_type = "rate", RateReport

    def __init__(self, settings: Rate) -> None:
        super().__init__(settings)
        self._settings, self._by = settings, listed(settings.by)
        self._trials, self._successes = settings.trials, settings.successes
        self._success = self.conditions["success"] = conditions(settings.success, "success")
        self.fields += fields_in(self._success, "success")
        self.fields += fields_named(
            by=self._by, trials=settings.trials, successes=settings.successes
        )
        self._period = Period(
            *(parse_duration(one) if one else None for one in (settings.window, settings.half_life))
        )
        self.moves_with_time = bool(settings.window or settings.half_life)
        if self.moves_with_time:
            self.needs_time = "window" if settings.window else "half_life"
        self._pool_by, self.max_series = listed(settings.pool_by), settings.max_series
        self._prior: Prior | None = PooledPrior() if self._pool_by else None
        if settings.prior or not self._by:
            self._prior = parse_prior(settings.prior) if settings.prior else UNINFORMED_PRIOR
        advice = f"groups of {', '.join(self._by)}. Group by a field with fewer values"
        self.group_limit = GroupLimit("groups", settings.max_groups, advice)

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
        yield from key_rejections(events, self._by)

    def extract(self, events: Events, context: BatchContext) -> pl.DataFrame:
        rows = pl.DataFrame([key_of(events, self._by), context.moments(events)])
        if self._trials and self._successes:
            return rows.with_columns(
                n=events.count(self._trials), total=events.count(self._successes)
            )
        return rows.with_columns(n=1, total=pl.Series(all_hold(self._success, events)))

    def fold(self, facts: pl.DataFrame, context: BatchContext) -> Delta:
        return Delta({"groups": facts})

    def report(self, counts: Counts, options: ReportOptions) -> RateReport:
        figures = self.figures(counts, options)
        return figures.choose(figures.report, ALL_ROWS)

    def figures(self, counts: Counts, options: ReportOptions) -> RateFigures:
        totals = self._totals(counts, options)
        priors = self.fixed_priors(options) or self._fitted(totals, options)
        groups = self._groups(totals, priors)

        def choose(report: RateReport, selection: RowSelection) -> RateReport:
            rows = groups.rows(groups.chosen(selection, self.max_series))
            if not selection.for_metrics:  # No metric holds them, and they are slow to find.
                report = replace(report, warnings=[*report.warnings, *groups.warnings])
            return selection.applied(report, rows, len(groups))

        report = RateReport(
            window=totals.window,
            half_life=self._settings.half_life,
            priors=priors.fitted,
            **groups.summary(),
        )
        return RateFigures(report, priors, choose)

    def fixed_priors(self, options: ReportOptions) -> GroupPriors | None:
        """None where the prior depends on the counts of all groups."""
        prior = options.prior or self._prior
        return GroupPriors(prior) if isinstance(prior, BetaPrior | DiscretePrior) else None

    def priors(self, counts: Counts, options: ReportOptions) -> GroupPriors:
        return self.fixed_priors(options) or self._fitted(self._totals(counts, options), options)

    def keys(self, groups: Any, decimal: str | None) -> list[str]:
        return keys_of(groups, self._by, decimal)

    def look_up(
        self, counts: Counts, options: ReportOptions, keys: Sequence[str]
    ) -> Callable[[GroupPriors], Groups]:
        """Read these groups' counts alone. Their priors may come once the snapshot is closed."""
        return partial(self._groups, self._period.of_some(counts, options.end, keys))

    def history(
        self, counts: Counts, options: ReportOptions, groups: Sequence[Group]
    ) -> list[Curve]:
        keys = [group_key([group.get(name) for name in self._by]) for group in groups]
        priors = self.priors(counts, options)
        running = self._period.running(counts, options.end, keys)
        return [
            Curve(group=group, columns=running_curve(running[key], priors.of(pl.Series([key]))))
            for group, key in zip(groups, keys, strict=True)
        ]

    def _totals(self, counts: Counts, options: ReportOptions) -> GroupCounts:
        if self._by:
            return self._period.of_all(counts, options.end)
        return self._period.of_some(counts, options.end, [""])

    def _fitted(self, totals: GroupCounts, options: ReportOptions) -> GroupPriors:
        if options.prior or self._prior:
            return fit_pools(totals, self._by, self._pool_by)
        return GroupPriors(groups_prior(totals.successes, totals.trials))

    def _groups(self, totals: GroupCounts, priors: GroupPriors) -> Groups:
        fades = self._period.half_life is None
        return Groups(self._by, totals, priors.of(totals.keys), fades=fades)

    def mistakes(
        self, counts: Counts, options: ReportOptions, events: int, rejects: Mapping[str, int]
    ) -> list[Mistake]:
        if not rejects:
            return []
        totals = counts.totals("groups")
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
