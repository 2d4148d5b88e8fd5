"""From a rate's events to its report."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated

import msgspec
import polars as pl

from stream_bayes.events.events import Events
from stream_bayes.events.records import Rejection
from stream_bayes.models.keys import group_key, group_of, key_of, key_rejections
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
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.rate_rows import RateRow, floats, rate_curve, rate_rows, rate_warnings
from stream_bayes.models.settings import conditions
from stream_bayes.report import Curve, Group, ModelReport, Table, figure
from stream_bayes.settings import MICROSECONDS, datetime_of, listed, parse_duration
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    DiscretePrior,
    groups_prior,
    parse_prior,
    resolve_prior,
)


class Window(msgspec.Struct):
    start: datetime
    end: datetime


class RateReport(ModelReport, kw_only=True):
    rows: Sequence[RateRow] = ()
    window: Annotated[
        Window | None, figure("The `start` and `end` of the times counted", metric=False)
    ] = None

    def tables(self) -> list[Table]:
        span = self.window and f"{self.window.start:%F %T} to {self.window.end:%F %T} UTC"
        return [Table(self.rows, RateRow.shown, title=span or "")]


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
        self.window = parse_duration(settings.window) if settings.window else None
        self.needs_time = "window" if self.window else self.needs_time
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
        totals, window = self._totals(counts, options)
        groups = [group_of(self._by, key) for key in totals["key"]]
        rows = rate_rows(groups, totals["total"], totals["n"], self._prior(options, totals))
        return RateReport(rows=rows, window=window, warnings=rate_warnings(rows, self._by))

    def history(
        self, counts: Counts, options: ReportOptions, groups: Sequence[Group]
    ) -> list[Curve]:
        totals, window = self._totals(counts, options)
        prior = self._prior(options, totals)
        keys = [group_key([group.get(name) for name in self._by]) for group in groups]
        buckets = counts.history("groups", keys)
        if window and "time" in buckets:
            start, end = (int(one.timestamp()) * MICROSECONDS for one in (window.start, window.end))
            buckets = buckets.filter(pl.col("time").is_between(start, end + MICROSECONDS - 1))
        return [
            Curve(group=group, columns=rate_curve(buckets.filter(key=key), prior))
            for group, key in zip(groups, keys, strict=True)
        ]

    def _totals(self, counts: Counts, options: ReportOptions) -> tuple[pl.DataFrame, Window | None]:
        """A row for every group ever seen, even if the window holds nothing of it."""
        totals = counts.totals("groups")
        if totals.is_empty() and not self._by:
            totals = pl.DataFrame({"key": [""], "n": [0], "total": [0]})
        if self.window is None:
            return totals, None
        recent, start, end = counts.window("groups", options.end, self.window)
        totals = totals.select("key").join(recent, on="key", how="left", maintain_order="left")
        return totals.fill_null(0), Window(datetime_of(start), datetime_of(end))

    def _prior(self, options: ReportOptions, totals: pl.DataFrame) -> BetaPrior | DiscretePrior:
        counts = floats(totals["total"]), floats(totals["n"])
        if given := options.prior or (self._settings.prior and parse_prior(self._settings.prior)):
            return resolve_prior(given, *counts)
        return groups_prior(*counts) if self._by else UNINFORMED_PRIOR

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
