"""An experiment's stored counts, laid out by run, goal, segment, variant and phase."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.buckets import DAY, bucket_around
from stream_bayes.models.experiment import tables
from stream_bayes.models.experiment.checks import run_checks
from stream_bayes.models.experiment.figures import Check, Split
from stream_bayes.models.experiment.maturity import Maturity, Progress, Timeline, wait_of
from stream_bayes.models.experiment.measures import Measure, Sums
from stream_bayes.models.experiment.rules import MILLIONTHS
from stream_bayes.models.experiment.settings import Experiment, Plan, parse_splits
from stream_bayes.models.experiment.splits import PhaseUsers, Segment, split_of
from stream_bayes.models.experiment.state import ExperimentState
from stream_bayes.models.experiment.tables import DIRT, LOGGED, PLACES, SUM_TABLES, TWINS
from stream_bayes.models.experiment.verdicts import ArmComparison, GoalArms
from stream_bayes.models.keys import group_key, split_key
from stream_bayes.models.operator import ReportOptions
from stream_bayes.models.rate_rows import nullable
from stream_bayes.report import Group
from stream_bayes.settings import (
    EARLIEST,
    LATEST,
    MICROSECONDS,
    datetime_of,
    format_duration,
    listed,
    parse_duration,
)
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.experiment.evidence import MeanPrior, Moments
from stream_bayes.stats.experiment.keyed import Keyed, top_of
from stream_bayes.stats.posterior import Estimates
from stream_bayes.stats.priors import KnownPrior, arms_prior
from stream_bayes.store.snapshot import Counts

_MOST_KEYED_STEPS = 40
_CHARTED = "trials", "successes", *Estimates._fields
_CLEAN_TWINS = 0.001
"""Up to this share of the events, twins are what chance leaves in a clean log."""


class Arms:
    """Of all of a model's runs."""

    def __init__(
        self, counts: Counts, options: ReportOptions, state: ExperimentState, settings: Experiment
    ) -> None:
        self.counts, self.options, self.state, self.rules = counts, options, state, state.active
        self.by, goals, plans = listed(settings.by), settings.all_goals, settings.all_plans
        self.settings = goals
        self.rows, self.exposed_after = cache(self._rows), cache(self._exposed_after)
        self.goals = {name: self.rules.goals[name] for name in goals if name in self.rules.goals}
        """Those that the counts are of: a new goal waits for its recount."""
        exposures = sum(n for rows in self.rows("variants").values() for *_, n, _ in rows)
        self.maturity = {
            name: Maturity(goal, counts, options, exposures) for name, goal in self.goals.items()
        }
        self.runs = {
            name: RunArms(self, name, plans.get(name, plans[None]))
            for name in sorted(self.rows("variants"))
        }
        self.segments: dict[str | None, set[Segment]] = defaultdict(set)
        self.keys: dict[tuple[str | None, ...], dict[str, int]] = defaultdict(dict)
        """By a row's group, the stored keys that add up to it, with their phases."""
        for key in self.exposed_after(None):
            run, goal, variant, phase, *segment = split_key(key)
            self.segments[run].add(tuple(segment))
            for group in ((run, goal, variant), (run, goal, variant, *segment)):
                self.keys[group][key] = int(str(phase))
        self.phases = 1 + max((max(own.values()) for own in self.keys.values()), default=0)

    def check(self, runs: Sequence["RunArms"]) -> None:
        """From then on, a failed check blocks the comparisons that are laid out."""
        keys = {
            group_key([run.name, name, variant]): goal.conversions
            for run in (runs if self.rules.timed else ())
            for name, goal in run.goals.items()
            for variant in run.compared
        }
        found = Timeline.by_key(self.history("conversions", [*keys]))
        for key, conversions in keys.items():
            conversions.append(found.get(key) or Timeline.of([]))
        for run in runs:
            run.checks = run_checks(run.split, run.phases, [*run.goals.values()])

    def of_goal(self, name: str, segmented: bool, runs: Iterable["RunArms"]) -> GoalArms:
        comparisons, sums = [], [tables.no_sums(4, 0, self.phases)]
        for goal in (run.goals[name] for run in runs if name in run.goals):
            segments = self.segments[goal.run.name] if segmented else {()}
            ordered = sorted(segments, key=lambda values: [value or "" for value in values])
            comparisons += (own := [*map(goal.comparison, ordered)])
            groups = [group for comparison in own for group in comparison.groups]
            sums.append(goal.with_undone(groups, goal.sums(groups), goal.sums(groups, mature=True)))
        return _goal_arms(Measure(self.goals[name]), comparisons, np.concatenate(sums, axis=2))

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        return self.counts.history(self.table(table), keys)

    def table(self, name: str) -> str:
        return tables.table_in(self.state.generation, name)

    def _rows(self, table: str) -> dict[Any, list[tuple[Any, ...]]]:
        """By run: the other parts of each row's key, its `n` and its `total`."""
        found = defaultdict(list)
        for key, n, total in self.counts.totals(self.table(table)).rows():
            run, *parts = split_key(key)
            found[run].append((*parts, n, total))
        return found

    def _exposed_after(self, time: int | None) -> dict[str, Sequence[Any]]:
        """By stored key, the sums of those users, or with None of all."""
        names = map(self.table, SUM_TABLES)
        if time is None:
            return tables.by_key(*map(self.counts.totals, names))
        return {} if time == LATEST else tables.by_key(*(self.counts.after(n, time) for n in names))


class RunArms:
    def __init__(self, arms: Arms, name: str, plan: Plan) -> None:
        self.arms, self.name, self.plan, self.run = arms, name, plan, arms.rules.run(name)
        self.primary = plan.primary_of(arms.settings)
        self.seen: list[str] = sorted(variant for variant, *_ in self.rows("variants"))
        self.checks: list[Check] = []
        # All goals are counted, so the plan may pick others at any time.
        self.goals = {
            goal: GoalCounts(self, goal) for goal in arms.goals if goal in (plan.goals or [goal])
        }

    def rows(self, table: str) -> list[tuple[Any, ...]]:
        return self.arms.rows(table).get(self.name, [])

    @cached_property
    def phases(self) -> list[PhaseUsers]:
        splits = parse_splits(self.plan.split)
        phases = [PhaseUsers(*phase) for phase in self.run.phases]
        phases = phases or [PhaseUsers(None, splits.get(self.name, splits.get(None)))]
        if clusters := self.rows("clusters"):
            phases[0].add_clusters(clusters, timed=self.arms.rules.timed)
            return phases[:1]
        for variant, phase, *segment, n, _ in self.rows("users"):
            phases[int(phase)].by_segment[*segment][variant] += n
        for variant, phase, day, n, _ in self.rows("days"):
            phases[int(phase)].by_day[int(day)][variant] += n
        return phases

    @cached_property
    def days(self) -> list[int]:
        return [day for phase in self.phases for day in phase.by_day]

    @cached_property
    def split(self) -> Split:
        names = set(self.seen).union(*(phase.planned or () for phase in self.phases))
        control = self.plan.control_name
        variants = sorted(names, key=lambda variant: (variant != control, variant))
        excluded = Counter({reason: n for reason, n, _ in self.rows("excluded")})
        return split_of(self.name, self.phases, variants, control, self.arms.by, excluded)

    @cached_property
    def compared(self) -> list[str]:
        """The variants seen or planned, with the control first and no stray."""
        return [variant for variant in self.split.shares if variant not in self.split.strays]

    def progress(self, mature: int) -> Progress:
        """`mature` is the primary goal's number of such users."""
        plan, run, primary = self.plan, self.run, self.goals.get(self.primary)
        now = primary.maturity.watermark if primary else None
        earliest, too_soon = EARLIEST, None
        arrivals = cache(
            lambda: primary.exposures(self.compared, now) if primary else Timeline.of([])
        )
        if plan.min_duration:
            start = (
                run.start if run.start > EARLIEST else int(min(arrivals().times, default=now or 0))
            )
            earliest = start + parse_duration(plan.min_duration)
            if now is None or now < earliest:
                until = "" if now is None else f", until {datetime_of(earliest):%F %H:%M} UTC"
                too_soon = f"the test must run for at least {plan.min_duration}{until}"
        closings = {goal: run.end + (goal.rule.within or 0) for goal in self.goals.values()}
        ends = [max(closings.values(), default=run.end)] if run.end < LATEST else []
        if plan.planned_users and now is not None and primary and primary.wait < LATEST:
            full = arrivals().time_of(plan.planned_users, now)
            ends += [] if full is None else [max(full + primary.wait, earliest)]
        closed = ((goal.maturity.watermark or EARLIEST) >= at for goal, at in closings.items())
        day, end = DAY * MICROSECONDS, round(min(ends), -6) if ends else None
        return Progress(
            age_days=max(min(now, run.end - 1) // day - min(self.days) + 1, 0)
            if now and self.days
            else None,
            days_left=max(-((now - end) // day), 0) if now and end else None,
            ended=now is not None and now >= run.end,
            is_final=run.end < LATEST and all(closed),
            users_to_go=max(plan.planned_users - mature, 0) if plan.planned_users else None,
            ends_at=None if end is None else datetime_of(end),
            too_soon=too_soon,
        )


class GoalCounts:
    """One goal in one run. Its lists and arrays are by compared variant, and then by phase."""

    def __init__(self, run: RunArms, name: str) -> None:
        self.run, self._arms, self.name = run, run.arms, name
        self.rule, self.maturity = run.arms.goals[name], run.arms.maturity[name]
        self.measure = Measure(self.rule)
        self.conversions: list[Timeline] = []
        """Once it is checked, if there are times."""

    @cached_property
    def wait(self) -> int:
        if not self._arms.options.watermarks:
            return 0
        delays, decides = self.histograms("delays"), self.name == self.run.primary
        return wait_of(delays, self.rule.within, self.rule.after, decides=decides)

    @cached_property
    def cutoff(self) -> int | None:
        return self.maturity.cutoff(self.wait, self.run.run.end, self.run.days)

    @property
    def mature_until(self) -> int:
        """The last exposure time that is compared. It is on the edge of a bucket."""
        if self.cutoff is None or self.cutoff == LATEST:
            return self.cutoff or EARLIEST
        return bucket_around(self.cutoff, self._arms.counts.newest)[0] * MICROSECONDS

    @property
    def cap(self) -> float | None:
        cap = self.rule.cap if self._last_bin is None else int(top_of(self._last_bin))
        return None if cap is None else cap / MILLIONTHS

    @cached_property
    def everyone(self) -> Moments:
        return self.measure.moments(self.sums([*map(self._group, self.run.compared)]))

    @cached_property
    def tallies(self) -> dict[str, Floats]:
        """Each one's two sums are on a first axis."""
        variants = self.run.compared
        found: dict[str, Floats] = defaultdict(
            lambda: np.zeros((2, len(variants), self._arms.phases))
        )
        for goal, variant, phase, tally, *sums in self.run.rows("tallies"):
            if goal == self.name and variant in variants:
                found[tally][:, variants.index(variant), int(phase)] = sums
        return found

    def total(self, tally: str) -> Floats:
        total: Floats = self.tallies[tally][0].sum(axis=-1)
        return total

    @cached_property
    def flaw(self) -> str:
        """The tally of bad amounts. Blanks are zeros where, as in a row per user, no condition
        picks the events and only buyers have a total."""
        blank = self.total("bad") - self.total("unreadable")
        are_zeros = not self._arms.settings[self.name].when and all(
            2 * blank > self.total("events")
        )
        return "unreadable" if are_zeros else "bad"

    def histograms(self, table: str) -> list[dict[int, int]]:
        found: dict[str, dict[int, int]] = {variant: {} for variant in self.run.compared}
        for goal, variant, edge, n, _ in self.run.rows(table):
            if goal == self.name and variant in found:
                found[variant][int(edge)] = n
        return [*found.values()]

    def exposures(self, variants: Sequence[str], until: int | None = None) -> Timeline:
        """A step's time is the last microsecond of a bucket, which may reach past `until`."""
        keys = [key for one in variants for key in self._keys(self._group(one))]
        steps = Timeline.of([*Timeline.by_key(self._arms.history("arms", keys)).values()])
        return Timeline(np.minimum(steps.times, until or LATEST), steps.n)

    @cached_property
    def lowest(self) -> float:
        """Counts from before an upgrade have no tallies, which would say if anyone is negative."""
        may_be_negative = self.total("negative").any() or not self.total("events").any()
        return -np.inf if self.rule.sums and may_be_negative else 0

    def comparison(self, segment: Segment) -> ArmComparison:
        """Of one segment's arms, or with () of the whole."""
        run, plan, split, rule = self.run, self.run.plan, self.run.split, self.rule
        is_primary, typed = self.name == run.primary, self._arms.settings[self.name]
        has_failed = any(one.failed and one.goal in (None, self.name) for one in run.checks)
        values: Group = dict(zip(self._arms.by, segment, strict=False))
        segments = len(self._arms.segments[run.name]) if segment else 1
        # During a recount, the counts follow another window than the one that was typed.
        counted = format_duration(rule.within / MICROSECONDS) if rule.within else None
        has_since = self._arms.rules.timed and rule.since > EARLIEST
        return ArmComparison(
            groups=[self._group(one) | values for one in (*run.compared, *split.strays)],
            compared=len(run.compared),
            has_control=run.compared[0] == plan.control_name,
            comparisons=(len(run.compared) - 1) * segments,
            blocked=has_failed or split.split_mismatch or values in split.broken_segments,
            is_primary=is_primary and not segment,
            is_guardrail=not is_primary or plan.aim == "no_worse",
            planned_users=plan.planned_users if is_primary and not segment else None,
            margin=plan.margin_of(self.name),
            goals=len(run.goals),
            lowest=self.lowest,
            wait=self.wait / MICROSECONDS if self.wait < LATEST else None,
            within=typed.within if rule.within == typed.rule.within else counted,
            since=datetime_of(rule.since) if has_since else None,
            cap=self.cap,
        )

    def sums(self, groups: Sequence[Group], *, mature: bool = False) -> Sums:
        """As arm × phase."""
        sums = tables.no_sums(len(groups), self._arms.phases)
        everyone = self._arms.exposed_after(None)
        waiting = self._arms.exposed_after(self.cutoff if mature else LATEST)
        for at, group in enumerate(groups):
            for key, phase in self._keys(group).items():
                sums[:, at, phase] += np.array(everyone[key], object)
                if key in waiting:
                    sums[:, at, phase] -= np.array(waiting[key], object)
        return self._capped(sums)

    def with_undone(self, groups: Sequence[Group], everyone: Sums, mature: Sums) -> Sums:
        """The two on a second axis, and then both with twins counted once. Under `bad`, those
        have what the bad amounts would add at their arm's mean."""
        sums = np.stack([everyone, mature, everyone, mature], axis=1)
        has_dirt = everyone[DIRT].any(axis=(0, *range(2, everyone.ndim)))
        for at in np.flatnonzero(has_dirt).tolist():
            once, variant = sums[:, 2:, at], groups[at]["variant"]
            if variant not in self.run.compared:  # A stray is not judged.
                continue
            place = self.run.compared.index(variant)
            own = Counter({tally: self.total(tally)[place] for tally in self.tallies})
            if own["twins"] + own["per_twins"] > _CLEAN_TWINS * (own["events"] + own["per"]):
                once[LOGGED] += once[TWINS]
                once[-1] = np.frompyfunc(lambda keyed: keyed and keyed.once(), 1, 1)(once[-1])
            mean = self.everyone.sum_y[place].sum() / max(own["events"] - own["bad"], 1)
            once[PLACES["bad"]] = mean * once[PLACES[self.flaw]]
        return sums

    def curve(self, group: Group, prior: KnownPrior | MeanPrior | None) -> dict[str, list[Any]]:
        """How a row's figures came to be. A user joins at their exposure, as they now stand."""
        segment = tuple(group[name] for name in self._arms.by if name in group)
        comparison = self.comparison(segment)
        if group not in comparison.groups:
            return {}
        place, compared = comparison.groups.index(group), comparison.groups[: comparison.compared]
        if prior is None:
            users, successes = self.sums(compared)[:2].astype(float)
            prior = arms_prior(successes, users)
        groups = [comparison.groups[place]]
        if is_judged := comparison.is_judged(place):
            # Only a planned size needs the other variants.
            groups = compared if comparison.planned_users else [compared[0], *groups]
        steps, sums = self._history(groups)
        # The comparison stands still from the last mature user on.
        mature, at = self.sums(groups, mature=True)[:, :, None], groups.index(group)
        is_past = sums[0].sum(axis=-1, keepdims=True) > mature[0].sum(axis=-1, keepdims=True)
        sums = self.with_undone(groups, sums, np.where(is_past, mature, sums))
        own = comparison._replace(groups=groups, compared=len(groups))
        arms = _goal_arms(self.measure, [own], sums)
        figures = self.measure.figures(arms.everyone.at(at).merged(), prior, np.array(self.lowest))
        columns = {name: [one[name] for one in figures] for name in _CHARTED}
        tested = arms.tested(self._arms.settings[self.name].expected_lift) if is_judged else {}
        columns |= nullable({name: column[at] for name, column in tested.items()})
        return {steps.name: steps.to_list()} | columns

    def _history(self, groups: Sequence[Group]) -> tuple[pl.Series, Sums]:
        """Each step's `time` or `nth`, and the running sums as arm × step × phase."""
        places = {
            key: (arm, phase)
            for arm, group in enumerate(groups)
            for key, phase in self._keys(group).items()
        }
        keys = [[*places], tables.sum_keys(places) if self.measure.has_sums else [], []]
        if self.measure.is_keyed:
            stored = self._arms.counts.totals(self._arms.table("keyed"))["key"]
            keys[2] = [key for key in stored if key.rsplit("\t", 3)[0] in places]
        frames = [*map(self._arms.history, SUM_TABLES, keys)]
        found = [*tables.terms(*frames)]
        steps = sorted({when for *_, (when,) in found})
        if self.measure.is_keyed:  # Each step costs a pass over all bins and clusters.
            steps = steps[:: -1 - len(steps) // _MOST_KEYED_STEPS][::-1]
        added = tables.no_sums(len(groups), len(steps), self._arms.phases)
        for key, which, amount, (when,) in found:
            arm, phase = places[key]
            added[which, arm, bisect_left(steps, when), phase] += amount
        axis = "time" if "time" in frames[0].columns else "nth"
        return pl.Series(axis, steps, pl.Int64), self._capped(added.cumsum(axis=2))

    def _group(self, variant: str) -> Group:
        return {"experiment": self.run.name, "goal": self.name, "variant": variant}

    def _keys(self, group: Group) -> dict[str, int]:
        return self._arms.keys[*group.values()]

    @cached_property
    def _last_bin(self) -> int | None:
        """That of a cap at a percentile."""
        if self.rule.cap_share is None:
            return None
        keys = (key for one in self.run.seen for key in self._keys(self._group(one)))
        pooled: Keyed = sum((self._arms.exposed_after(None)[key][-1] for key in keys), Keyed())
        return pooled.percentile(self.rule.cap_share)

    def _capped(self, sums: Sums) -> Sums:
        if (last := self._last_bin) is not None:
            sums[-1] = np.frompyfunc(lambda keyed: keyed and keyed.capped(last), 1, 1)(sums[-1])
        return sums


def _goal_arms(measure: Measure, comparisons: Sequence[ArmComparison], sums: Sums) -> GoalArms:
    """From what `GoalCounts.with_undone` gives."""
    arms = GoalArms(measure, comparisons, measure.moments(sums[:, 0]), measure.moments(sums[:, 1]))
    if sums[DIRT, 0].any():
        everyone, mature = measure.moments(sums[:, 2]), measure.moments(sums[:, 3])
        for moments, added in zip((everyone, mature), sums[PLACES["bad"], 2:], strict=True):
            moments.sum_y[...] += added.astype(float)
        arms.undone = GoalArms(measure, comparisons, everyone, mature)
    return arms
