"""From a rate's events to its report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import polars as pl
from msgspec.structs import replace

from stream_bayes import limits
from stream_bayes.buckets import MINUTE, widest_within
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.keys import coded, group_key, join_key, key_of, key_rejections
from stream_bayes.models.operator import (
    PATTERN_EVENTS,
    BatchContext,
    GroupLimit,
    Mistake,
    Operator,
    ReportOptions,
    State,
    Wiring,
    all_hold,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
    unclear,
)
from stream_bayes.models.rate.alarms import AlarmRows, OpenIncident, window_curves
from stream_bayes.models.rate.figures import AlarmReport, RateReport
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.history import WindowHistory, kept_from
from stream_bayes.models.rate.lookback import Steps, read_period, running_within
from stream_bayes.models.rate.period import LATE, TABLE, VALUES, GroupCounts, Period, tables_of
from stream_bayes.models.rate.pools import GroupPriors, default_priors, fit_pools, outcome_priors
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.rate.things import Things
from stream_bayes.models.rate_rows import running_curve
from stream_bayes.models.settings import conditions, duration
from stream_bayes.report import Curve, Group
from stream_bayes.selection import Lookback, RowSelection
from stream_bayes.settings import MICROSECONDS, datetime_of, listed
from stream_bayes.stats.arrays import Integers
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    DiscretePrior,
    PooledPrior,
    Prior,
    is_past,
    parse_prior,
)
from stream_bayes.store.snapshot import DIFFERING, EVENTS, REJECTS, Counts

_CHANGES = "changes"
"""Its one key has the events that were Debezium's updates and deletes, but were not read so."""
_WORTH_SUMMING = 50_000
_OFTEN = 0.05


@dataclass(frozen=True)
class RateOptions(ReportOptions):
    history: WindowHistory | None
    """Under the prior `past`. It is kept from one report to the next."""
    wait: int
    """How far `end` was moved back, for units to mature or keys to settle."""


class RateFigures(NamedTuple):
    """One snapshot of a rate, from which any rows can be chosen."""

    report: RateReport
    """Without rows, or the warnings about them."""
    priors: GroupPriors
    choose: Callable[[RateReport, RowSelection], RateReport]
    states: Callable[[str, Sequence[OpenIncident]], Iterable[State]] | None = None
    """The incidents to announce, given the model's name and those that have been."""


class RateOperator(Operator):
    kind, report_type = "rate", RateReport

    def __init__(self, settings: Rate) -> None:
        super().__init__(settings)
        self._settings, self.by = settings, listed(settings.by) + listed(settings.outcome)
        self.has_outcomes = bool(settings.outcome)
        self.within = duration(settings.within, "within")
        self.things: Things | None = None
        self._exposure = self.conditions["exposure"] = conditions(settings.exposure, "exposure")
        self._trials, self._successes = settings.trials, settings.successes
        self._success = self.conditions["success"] = conditions(settings.success, "success")
        self.fields += fields_in(self._success, "success", required=not settings.unit)
        self.fields += fields_in(self._exposure, "exposure")
        named = ("by", "trials", "successes", "outcome", "key", "unit")
        self.fields += fields_named(**{name: getattr(settings, name) for name in named})
        self._period = Period(
            duration(settings.window, "window"),
            duration(settings.half_life, "half_life"),
            matures=bool(self.within),
        )
        self.moves_with_time = bool(settings.window or settings.half_life)
        timed = (name for name in ("window", "half_life", "within") if getattr(settings, name))
        self.needs_time = next(timed, self.needs_time)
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
        if settings.outcome:
            advice = f"values of {settings.outcome}. Name a field with fewer, or give a `success`"
            self.value_limit = GroupLimit(VALUES, limits.OUTCOMES, advice, setting="outcome")
        if settings.key or settings.unit:
            self.state_lifetime = settings.lateness

    def connect(self, wiring: Wiring) -> None:
        self.things = Things.of({"time": wiring.timed, **self.fingerprint})

    def prepared(self, events: Events) -> Events:
        if not self.things:
            return events
        return events.about(self.things.field, with_tombstones=self.things.are_keys)

    def select(self, events: Events, source: str) -> Mask:
        selected = super().select(events, source)
        if self._settings.key:  # An event that fails `where` takes its key's trial back.
            selected |= events.has(self._settings.key) | events.deletes | events.tombstones
        if self._settings.unit:
            gives_fact = [all_hold(one, events) for one in (self._exposure, self._success)]
            in_doubt = [mask for _, mask in self._unclear(events)]
            selected &= np.logical_or.reduce([*gives_fact, *in_doubt]) & ~events.deletes
        return selected

    def validate(self, events: Events, source: str) -> Iterator[Rejection]:
        if not self.things:
            yield from self._trial_rejections(events)
            return
        yield from events.identifier_rejections(self.things.field)
        if self._settings.unit:
            yield from self._unclear(events)
        tried = self._tried(events)
        yield from (Rejection(why, mask & tried) for why, mask in self._trial_rejections(events))

    def count(self, events: Events, context: BatchContext) -> dict[str, pl.DataFrame]:
        trials = self._outcomes(events).with_columns(context.moments(events))
        groups = [events.text(field).alias(str(n)) for n, field in enumerate(self.by)]
        if "time" in trials.columns and len(trials) >= _WORTH_SUMMING:
            # Keys and buckets cost more than sums. No bucket splits a second, but for its edge.
            times = trials["time"].to_numpy()
            second = pl.Series("second", times // MICROSECONDS + (times - 1) // MICROSECONDS)
            sums = pl.col("n", "total").cast(pl.Int64).sum()
            trials = trials.group_by(*groups, second).agg(sums, pl.first("time"))
            groups = [trials[group.name] for group in groups]
        keyed = trials.select(join_key(groups, len(trials)), "n", "total", pl.last())
        return self.tables(keyed, context.newest)

    def facts(self, events: Events, context: BatchContext) -> pl.DataFrame:
        assert self.things is not None
        groups, won = key_of(events, self.by), all_hold(self._success, events)
        return self.things.facts(events, context, groups, self._tried(events), won)

    def tables(self, trials: pl.DataFrame, newest: int) -> dict[str, pl.DataFrame]:
        widest = self.alarm_window and widest_within(self.alarm_window // MICROSECONDS)
        return tables_of(trials, newest, widest, watched=bool(widest), outcomes=self.has_outcomes)

    def late_trials(self, events: Events, seconds: Integers, now: int) -> dict[str, pl.DataFrame]:
        """Of events that came so many `seconds` behind the watermark."""
        rows = self._trials_in(events).select("key", pl.col("n") * seconds)
        minute = now - now % (MINUTE * MICROSECONDS)
        return {LATE: rows.with_columns(total=pl.col("n") * seconds, time=pl.lit(minute, pl.Int64))}

    def unread_changes(self, events: Events) -> dict[str, pl.DataFrame]:
        """Who picks Debezium's records by their `op` means to count changes."""
        is_meant = any(one.field.endswith("op") and one.operator == "=" for one in self.where)
        if is_meant or (self.things and events.has_envelope) or not events.updates.any():
            return {}
        return {_CHANGES: pl.DataFrame({"key": [""], "n": events.updates.sum(), "total": 0})}

    def digests(self, events: Events) -> pl.Series:
        if self.things:
            won = pl.Series(2 * self._tried(events) + all_hold(self._success, events))
            trials = pl.DataFrame({"key": key_of(events, self.by), "n": 1, "total": won})
        else:
            trials = self._trials_in(events)
        texts = trials.select(pl.concat_str("key", "n", pl.col("total").cast(int), separator="\t"))
        distinct, places = coded(texts.to_series())
        digests = [f"{crc32(text.encode()) % 2**16:x}" for text in distinct]
        return pl.Series(digests, dtype=pl.String).gather(places)

    def _trials_in(self, events: Events) -> pl.DataFrame:
        return self._outcomes(events).with_columns(key_of(events, self.by))

    def _outcomes(self, events: Events) -> pl.DataFrame:
        won = events.count(self._successes) if self._successes else all_hold(self._success, events)
        trials = events.count(self._trials) if self._trials else 1
        return pl.DataFrame({"total": won}).with_columns(n=trials)

    def _tried(self, events: Events) -> Mask:
        """The events that make their key or unit a trial."""
        if self._settings.unit:
            return all_hold(self._exposure, events)
        return all_hold(self.where, events) & ~(events.deletes | events.tombstones)

    def _unclear(self, events: Events) -> list[Rejection]:
        return unclear(self._exposure, events) + unclear(self._success, events)

    def _trial_rejections(self, events: Events) -> Iterator[Rejection]:
        # Beside not(missing(ms)), a blank ms is a failure.
        guarded = {one.field for one in self._success if one.operator == "missing"}
        for one in () if self._settings.unit else self._success:
            yield from one.unread(events) if one.field in guarded else one.rejections(events)
        if self._trials:
            yield from events.count_rejections(self._trials)
        if self._trials and self._successes:
            yield from events.count_rejections(self._successes)
            over = events.count(self._successes) > events.count(self._trials)
            yield Rejection(
                f"{self._successes} is over {self._trials}", over.fill_null(False).to_numpy()
            )
        yield from key_rejections(events, self.by)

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
        found = read_period(counts, asked, keys, options.end if self.within else None)
        priors = self.fixed_priors(options) or self._fitted(found.totals, options)
        groups = Groups(self.by, found.totals, priors.of(keys), fades=True)
        if found.steps is not None:
            groups = Steps(self.by, found.steps, priors.of(found.steps["key"]), groups)
        span = found.totals.window
        fields = {"window": span, "priors": priors.fitted, **groups.summary()}
        report = RateReport(warnings=found.warnings, **fields)
        if span and (past := self._past(options)):
            now, watched = self._alarm_report(counts, options, self._totals(counts, options), past)
            warnings = found.warnings + now.warnings
            report = replace(now, warnings=warnings, **watched.lists(span), **fields)
        return RateFigures(report, priors, partial(self._choose, groups))

    def _past(self, options: RateOptions) -> WindowHistory | None:
        return None if options.prior else options.history

    def _watched(
        self, counts: Counts, options: RateOptions, totals: GroupCounts, past: WindowHistory
    ) -> RateFigures:
        report, groups = self._alarm_report(counts, options, totals, past)

        def choose(report: Any, selection: RowSelection) -> RateReport:
            lists = {"incidents": groups.paging()} if selection.for_metrics else groups.lists()
            return self._choose(groups, replace(report, **lists), selection)

        return RateFigures(report, GroupPriors(UNINFORMED_PRIOR), choose, groups.states)

    def _alarm_report(
        self,
        counts: Counts,
        options: RateOptions,
        totals: GroupCounts,
        past: WindowHistory,
        has_all: bool = True,
    ) -> tuple[AlarmReport, AlarmRows]:
        with past.up_to(counts, options.end):
            groups = AlarmRows(
                self.by,
                totals,
                past,
                counts,
                wait=options.wait,
                better=self._settings.better,
                has_all=has_all,
            )
            start = datetime_of(past.time_of(past.listed_from))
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
        if self.has_outcomes and not self._past(options):
            return None
        return GroupPriors(prior) if isinstance(prior, BetaPrior | DiscretePrior) else None

    def priors(self, counts: Counts, options: RateOptions) -> GroupPriors:
        return self.fixed_priors(options) or self._fitted(self._totals(counts, options), options)

    def look_up(
        self, counts: Counts, options: RateOptions, keys: Sequence[str]
    ) -> Callable[[GroupPriors], Groups]:
        """Read these groups' counts alone. Their priors may come once the snapshot is closed."""
        totals = self._period.of_some(counts, options.end, keys)
        totals = self._period.with_waiting(totals, counts, options.end, keys)
        if past := self._past(options):
            groups = self._alarm_report(counts, options, totals, past, has_all=False)[1]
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
            if self.within:
                asked = asked._replace(until=min(asked.until or options.end, options.end))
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
            totals = self._period.of_some(counts, options.end, [""])
        else:
            past = self._past(options)
            totals = (past.sliding if past else self._period).of_all(counts, options.end)
        return self._period.with_waiting(totals, counts, options.end, None)

    def _fitted(self, totals: GroupCounts, options: RateOptions) -> GroupPriors:
        prior = options.prior or self._prior
        if self.has_outcomes:
            return outcome_priors(totals, self.by, prior if isinstance(prior, BetaPrior) else None)
        if prior:
            return fit_pools(totals, self.by, self._pool_by)
        return default_priors(totals, self.by)

    def _groups(self, totals: GroupCounts, priors: GroupPriors) -> Groups:
        fades = self._period.half_life is None
        return Groups(self.by, totals, priors.of(totals.keys), fades=fades)

    def mistakes(self, counts: Counts) -> list[Mistake]:
        if (misleading := self.misleading(counts)) or not (rejects := counts.counters(REJECTS)):
            return misleading
        totals, events = counts.totals(TABLE), counts.events()
        never_fails = events > 0 and totals["n"].sum() == totals["total"].sum()
        mistakes = misread_as_yes_or_no(
            self._success, "success", rejects, 0 if never_fails else events
        )
        for field in dict.fromkeys(one.field for one in self._success) if events else ():
            blanks = sum(rejects.get(f"{field} is {why}", 0) for why in ("missing", "not a number"))
            if blanks >= PATTERN_EVENTS and (never_fails or blanks > _OFTEN * (events + blanks)):
                others = (
                    " and all others succeed, so 100%" if never_fails else ", so a rate of the rest"
                )
                message = (
                    f'{blanks:,} events have no "{field}"{others} would mislead. If a blank is a '
                    f'failure, add "not(missing({field}))" to the success. If it is no trial, '
                    "write a `where` that leaves it out."
                )
                mistakes.append(Mistake("success", message, certain=True))
        return mistakes

    def misleading(self, counts: Counts) -> list[Mistake]:
        """Why the events are not what the settings take them for. There is then no figure."""
        differing = counts.counters(EVENTS).get(DIFFERING, 0)
        changes, found = counts.counters(_CHANGES).get("", 0), {}
        if self._is_often(differing, counts):
            way_out = (
                "An `id` names one event, and not a thing that has several. Drop it."
                if self.things
                else "If it names a thing whose state changes, such as a payment, give it as "
                "`key`. If a later event makes it a success, as a click does, give it as `unit`, "
                "with an `exposure`."
            )
            found["id"] = f"{differing:,} events differ from the first with their id. {way_out}"
        if self._is_often(changes, counts):
            found["key"] = (
                f"{changes:,} events are Debezium's updates and deletes, so a rate of events would "
                'mislead. Give the source `envelope = "debezium"`, name fields without "after.", '
                "and give the row's id as `key`."
            )
        return [Mistake(setting, message, certain=True) for setting, message in found.items()]

    def _is_often(self, odd: int, counts: Counts) -> bool:
        """Among the events or, where clicks are rare, beside the rarer outcome."""
        is_often = odd > 0 and odd > _OFTEN * counts.events()
        if is_often or odd < PATTERN_EVENTS or self.has_outcomes:
            return is_often
        trials, successes = counts.totals(TABLE).select("n", "total").sum().row(0)
        return bool(odd > _OFTEN * min(successes, trials - successes))
