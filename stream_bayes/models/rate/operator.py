"""From a rate's events to its report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import polars as pl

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
    Wiring,
    all_hold,
    fields_in,
    fields_named,
    misread_as_yes_or_no,
    unclear,
)
from stream_bayes.models.rate.alarms import AlarmRows, window_curves
from stream_bayes.models.rate.figures import AlarmReport, RateReport, StepRow
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.history import WindowHistory, kept_from
from stream_bayes.models.rate.period import (
    LATE,
    TABLE,
    VALUES,
    GroupCounts,
    Period,
    look_back,
    tables_of,
)
from stream_bayes.models.rate.pools import (
    GroupPriors,
    default_priors,
    outcome_priors,
    pooled_priors,
)
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.rate.things import JOINED, Things
from stream_bayes.models.rate_rows import floats, running_curve
from stream_bayes.models.settings import conditions, duration
from stream_bayes.report import Curve, Group
from stream_bayes.selection import Lookback
from stream_bayes.settings import MICROSECONDS, listed
from stream_bayes.stats.arrays import Integers
from stream_bayes.stats.priors import (
    UNINFORMED_PRIOR,
    BetaPrior,
    KnownPrior,
    Prior,
    is_past,
    parse_prior,
)
from stream_bayes.store.snapshot import DIFFERING, EVENTS, REJECTS, Counts

_CHANGES = "changes"
"""Its one key has the events that were Debezium's updates and deletes, but were not read so."""
_WORTH_SUMMING = 50_000
_OFTEN = 0.05
_MOST_UNJOINED = 19
_IF_BLANK = {
    "success": 'If a blank is a failure, add "not(missing({}))" to the success.',
    "successes": "If a blank is none, export it as 0.",
    "key": "Give each event its id.",
    "unit": "Give each event its id.",
}


@dataclass(frozen=True)
class RateOptions(ReportOptions):
    history: WindowHistory | None
    """Under the prior `past`. It is kept from one report to the next."""
    wait: int
    """How far `end` was moved back, for units to mature or keys to settle."""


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
        self.alarm_window = self._period.window if is_past(settings.prior) else None
        """Under the prior `past`, the window's length in microseconds."""
        if self.alarm_window:  # For looking back.
            self._prior: Prior | None = UNINFORMED_PRIOR
        else:
            self._prior = parse_prior(settings.prior) if settings.prior else None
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
            # A click seldom repeats its impression's fields, so `where` asks only of those it has.
            passes = [
                one.holds(events) | (one.needs_field & ~events.has(one.field)) for one in self.where
            ]
            selected |= np.logical_and.reduce([gives_fact[1], *passes])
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
            grouped = trials.with_columns(*groups, second).lazy()  # Twice as quick as eagerly.
            names = [*(group.name for group in groups), "second"]
            trials = grouped.group_by(names).agg(sums, pl.first("time")).collect()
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

    def contents(self, events: Events) -> pl.Series:
        if self.things:
            won = pl.Series(2 * self._tried(events) + all_hold(self._success, events))
            trials = pl.DataFrame({"key": key_of(events, self.by), "n": 1, "total": won})
        else:
            trials = self._trials_in(events)
        keys, places = coded(trials["key"])
        n, total = (trials[name].to_numpy().astype(np.int64) for name in ("n", "total"))
        of_keys = np.array([crc32(key.encode()) for key in keys])
        # Odd multipliers lose none of the 16 bits.
        return pl.Series((of_keys[places] + 40_503 * n + 9_973 * total).astype(np.int16))

    def _trials_in(self, events: Events) -> pl.DataFrame:
        return self._outcomes(events).with_columns(key_of(events, self.by))

    def _outcomes(self, events: Events) -> pl.DataFrame:
        won = events.count(self._successes) if self._successes else all_hold(self._success, events)
        trials = events.count(self._trials) if self._trials else 1
        return pl.DataFrame({"total": won}).with_columns(n=trials)

    def _tried(self, events: Events) -> Mask:
        """The events that make their key or unit a trial."""
        if self._settings.unit:
            return all_hold([*self.where, *self._exposure], events)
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

    def report(
        self, counts: Counts, options: RateOptions, asked: Lookback | None
    ) -> tuple[RateReport, Groups]:
        """Without rows, and the groups to choose those from."""
        if asked:
            return self._look_back(counts, options, asked)
        if options.history:
            watched = self.watched(counts, options)
            return AlarmReport(**watched.summary()), watched
        totals = self.totals(counts, options)
        groups = Groups(self.by, totals, self.priors(totals, options))
        return RateReport(half_life=self._settings.half_life, **groups.summary()), groups

    def _look_back(
        self, counts: Counts, options: RateOptions, asked: Lookback
    ) -> tuple[RateReport, Groups]:
        """The period takes the place of the model's window and half-life."""
        keys = counts.totals(TABLE)["key"] if self.by else pl.Series("key", [""])
        mature_until = options.end if self.within else None
        totals, steps, warnings = look_back(counts, asked, keys, mature_until)
        groups = whole = Groups(self.by, totals, self.priors(totals, options))
        if steps:
            groups = Groups(self.by, steps, whole.priors, StepRow)
            groups.warnings = whole.warnings
        if not options.history:
            return RateReport(warnings=warnings, **whole.summary()), groups
        watched = self.watched(counts, options)
        fields = watched.summary() | watched.lists(totals.window) | whole.summary()
        fields["warnings"] = warnings + fields["warnings"]
        return AlarmReport(**fields), groups

    def watched(
        self, counts: Counts, options: RateOptions, keys: Sequence[str] | None = None
    ) -> AlarmRows:
        assert options.history is not None
        totals, better = self.totals(counts, options, keys), self._settings.better
        with options.history.up_to(counts, options.end) as past:
            return AlarmRows(self.by, totals, past, counts, options.wait, better, keys is None)

    def totals(
        self, counts: Counts, options: RateOptions, keys: Sequence[str] | None = None
    ) -> GroupCounts:
        """Of all groups, or of these alone."""
        if keys is None and not self.by:
            keys = [""]
        if keys is None and options.history:
            sliding = options.history.sliding.of_all(counts, options.end)
            return self._period.matured(sliding, counts, options.end)
        return self._period.of(counts, options.end, keys)

    def fixed_priors(self, options: RateOptions) -> GroupPriors | None:
        """None where the prior depends on the counts of all groups."""
        prior = options.prior or self._prior
        if prior is None and not self.by:
            return GroupPriors(UNINFORMED_PRIOR).as_default(1)
        if self.has_outcomes and not options.history:
            return None
        return GroupPriors(prior) if isinstance(prior, KnownPrior) else None

    def priors(self, of_all: GroupCounts, options: RateOptions) -> GroupPriors:
        if fixed := self.fixed_priors(options):
            return fixed
        prior = options.prior or self._prior
        if self.has_outcomes:
            return outcome_priors(of_all, self.by, prior if isinstance(prior, BetaPrior) else None)
        if prior:
            return pooled_priors(of_all, self.by, self._pool_by)
        return default_priors(of_all, self.by, self._pool_by).as_default(len(of_all.keys))

    def history(
        self, counts: Counts, options: RateOptions, groups: Sequence[Group], asked: Lookback | None
    ) -> list[Curve]:
        keys = [group_key([group.get(name) for name in self.by]) for group in groups]
        if options.history:
            with options.history.up_to(counts, options.end) as past:
                curves = list(window_curves(past, keys, asked))
        else:
            whole = asked and asked._replace(step=None)
            priors = self.fixed_priors(options) or self.report(counts, options, whole)[1].priors
            running, curves = self._period.running(counts, options.end, keys, asked), []
            for key, steps in zip(keys, running, strict=True):
                k, n = floats(steps["total"]), floats(steps["n"])
                prior = priors.of(pl.Series([key] * len(steps), dtype=pl.String))
                curves.append(running_curve(steps, priors.yielding(prior, k, n)))
        return [Curve(group=group, columns=one) for group, one in zip(groups, curves, strict=True)]

    def mistakes(self, counts: Counts) -> list[Mistake]:
        """Why the events are not what the settings take them for. There is then no figure."""
        found = self._misjoined(counts) or self._misread(counts)
        return [Mistake(setting, message, certain=True) for setting, message in found]

    def _misjoined(self, counts: Counts) -> list[tuple[str, str]]:
        """Events that are taken for trials but are parts of one, or that fail to find theirs."""

        def is_often(odd: int) -> bool:
            """Among the events or, where clicks are rare, beside the rarer outcome."""
            if odd and odd > _OFTEN * counts.events():
                return True
            return odd >= PATTERN_EVENTS and odd > _OFTEN * min(self._sums(counts))

        found = []
        if is_often(differing := counts.counters(EVENTS).get(DIFFERING, 0)):
            way_out = (
                "An `id` names one event, and not a thing that has several. Drop it."
                if self.things
                else "If it names a thing whose state changes, such as a payment, give it as "
                "`key`. If a later event makes it a success, as a click does, give it as `unit`, "
                "with an `exposure`."
            )
            message = f"{differing:,} events differ from the first with their id. {way_out}"
            found.append(("id", message))
        if is_often(changes := counts.counters(_CHANGES).get("", 0)):
            message = (
                f"{changes:,} events are Debezium's updates and deletes, so a rate of events would "
                'mislead. Give the source `envelope = "debezium"`, name fields without "after.", '
                "and give the row's id as `key`."
            )
            found.append(("key", message))
        for _, seen, joined in counts.totals(JOINED).rows() if self._settings.unit else ():
            if seen > _MOST_UNJOINED and not joined:
                message = (
                    f"none of {seen:,} successes follows an exposure of its unit, so 0% would "
                    "mislead. Check that both spell the id alike, and that their times agree."
                )
                found.append(("unit", message))
        return found

    def _misread(self, counts: Counts) -> list[tuple[str, str]]:
        """Rejects that go with the outcome, and are so many that the rest would mislead."""
        rejects, events = counts.counters(REJECTS), counts.events()
        if sum(rejects.values()) < PATTERN_EVENTS:
            return []
        failures = self._sums(counts)[1]
        # With more than that, the failures may be mostly among the rejects.
        tolerated = min(_OFTEN / (1 - _OFTEN) * events, failures)
        stars = misread_as_yes_or_no(self._success, "success", rejects, events if failures else 0)
        found = [(one.setting, one.message) for one in stars]
        for field, setting, _ in dict.fromkeys(self.fields) if events else ():
            blanks = sum(rejects.get(f"{field} is {why}", 0) for why in ("missing", "not a number"))
            if setting in _IF_BLANK and blanks >= PATTERN_EVENTS and blanks > tolerated:
                rest = ", so a rate of the rest" if failures else " and all others succeed, so 100%"
                message = (
                    f'{blanks:,} events have no "{field}"{rest} would mislead. '
                    f"{_IF_BLANK[setting].format(field)} If it is no trial, write a `where` that "
                    "leaves it out."
                )
                found.append((setting, message))
        over = rejects.get(f"{self._successes} is over {self._trials}", 0)
        if events and over >= PATTERN_EVENTS and over > _OFTEN * (events + over):
            message = (
                f"{over:,} rows have more successes than trials, so a rate of the rest would "
                "mislead. Check that the two are not swapped, and that no trial succeeds twice."
            )
            found.append(("successes", message))
        return found

    def _sums(self, counts: Counts) -> tuple[float, float]:
        """The successes and the failures of all time. Under `outcome` there are no such."""
        if self.has_outcomes:
            return math.inf, math.inf
        trials, successes = counts.totals(TABLE).select("n", "total").sum().row(0)
        return successes, trials - successes
