"""An experiment's stored counts, laid out by experiment, goal, segment, variant and phase.

Only mature users are compared: those exposed at least a goal's wait before the watermark. A variant
that only makes people convert sooner looks better while their windows are open.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl

from stream_bayes.buckets import DAY
from stream_bayes.errors import some_of
from stream_bayes.models.experiment import tables
from stream_bayes.models.experiment.decisions import Arrivals, Progress
from stream_bayes.models.experiment.figures import Split
from stream_bayes.models.experiment.measures import Sums, measure_of
from stream_bayes.models.experiment.rules import GoalRule
from stream_bayes.models.experiment.settings import Plan, parse_splits
from stream_bayes.models.experiment.splits import PhaseUsers, Segment, check_split, split_warnings
from stream_bayes.models.experiment.state import ExperimentState
from stream_bayes.models.experiment.verdicts import ArmComparison, GoalArms
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import ReportOptions
from stream_bayes.report import Group
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS, datetime_of, parse_duration
from stream_bayes.store.snapshot import Counts

_LONGEST_WAIT_SECONDS = 7 * DAY
_WAIT_PER_DELAY, _DELAY_QUANTILE = 10, 0.95
_DAYS_WORTH_ROUNDING = 3

Delays = Mapping[int, int]
"""Conversions by the upper edge of their delay, in seconds."""
_Arm = tuple[str | None, ...]
"""Experiment, goal, variant and, for one segment, its values."""


def wait_of(arms: Sequence[Delays], within: int | None, after: int = 0) -> int:
    """A goal's wait, in microseconds, from the delays of each compared arm."""
    if not after and any(arms) and not any(any(delays) for delays in arms):
        return 0
    if within is not None:
        return within
    slowest = max(map(_high_quantile, arms), default=_LONGEST_WAIT_SECONDS)
    return after + min(_WAIT_PER_DELAY * slowest, _LONGEST_WAIT_SECONDS) * MICROSECONDS


class Maturity:
    def __init__(
        self, counts: Counts, options: ReportOptions, generation: int, goals: Mapping[str, GoalRule]
    ) -> None:
        self._watermarks, self._goals = options.watermarks, goals
        self._delays: dict[tuple[str | None, ...], dict[int, int]] = defaultdict(dict)
        for key, conversions, _ in counts.totals(tables.table_in(generation, tables.DELAYS)).rows():
            *arm, edge = split_key(key)
            self._delays[tuple(arm)][int(str(edge))] = conversions
        self.sources: dict[str, set[str | None]] = defaultdict(set)
        """By goal, the sources that have given it an event."""
        for kind, *source in map(split_key, counts.totals(tables.MATCHED)["key"]):
            for name, goal in goals.items():
                if int(str(kind)) in (goal.kinds[step] for step in goal.steps):
                    self.sources[name].update(source)

    def wait(self, experiment: str, goal: str, variants: Iterable[str]) -> int:
        if not self._watermarks:
            return 0
        arms = [self._delays.get((experiment, goal, variant), {}) for variant in variants]
        return wait_of(arms, self._goals[goal].within, self._goals[goal].after)

    def watermark(self, goal: str) -> int | None:
        """How far the goal's sources are complete. None while one of them has no watermark."""
        own = self.sources.get(goal, set()).intersection(self._watermarks) or self._watermarks
        times = [time for source, time in self._watermarks.items() if source in own]
        known = [time for time in times if time is not None]
        return min(known) if known and known == times else None

    def cutoff(self, goal: str, wait: int, end: int, days: Iterable[int]) -> int | None:
        """The last exposure time that is mature, in a run with this end and these UTC days."""
        if not wait:
            return LATEST
        if (watermark := self.watermark(goal)) is None:
            return None
        if self._goals[goal].within is not None:
            return LATEST if watermark - wait >= end else watermark - wait
        last = end - wait
        day, rest = divmod(last, DAY * MICROSECONDS)
        # Only whole days are kept for good, and an ended test's result must not move.
        if watermark - wait > last - rest and day - min(days, default=day) >= _DAYS_WORTH_ROUNDING:
            last -= rest
        return min(watermark - wait, last)


class Arms:
    def __init__(
        self,
        counts: Counts,
        options: ReportOptions,
        state: ExperimentState,
        plans: Mapping[str | None, Plan],
        by: Sequence[str],
        goals: Sequence[str],
    ) -> None:
        self._counts, self._plans, self._by, self._first_goal = counts, plans, by, goals[0]
        self._generation, self._rules = state.generation, state.active
        self.goals = {name: self._rules.goals[name] for name in goals if name in self._rules.goals}
        """Those that the counts are of: a new goal waits for its recount."""
        self.maturity = Maturity(counts, options, state.generation, self.goals)
        self.seen: dict[str, set[str]] = defaultdict(set)
        for (experiment, variant), _ in self._rows(tables.VARIANTS):
            self.seen[str(experiment)].add(str(variant))
        self._segments: dict[str, set[Segment]] = defaultdict(set)
        self._keys: dict[_Arm, dict[str, int]] = defaultdict(dict)
        """The stored keys that add up to each arm, with their phases."""
        self._exposed_after: dict[int, Mapping[str, Sequence[int]]] = {LATEST: {}}
        self._totals = tables.by_key(
            counts.totals(self._table(tables.ARMS)), counts.totals(self._table(tables.SUMS))
        )
        self._most_phases = 1
        for key in self._totals:
            experiment, goal, variant, phase, *segment = split_key(key)
            self._segments[str(experiment)].add(tuple(segment))
            self._most_phases = max(self._most_phases, int(str(phase)) + 1)
            whole = (experiment, goal, variant)
            for arm in (whole, (*whole, *segment)):
                self._keys[arm][key] = int(str(phase))

    def plan(self, experiment: str) -> Plan:
        return self._plans.get(experiment, self._plans[None])

    def primary(self, experiment: str) -> str:
        return self.plan(experiment).primary or self._first_goal

    @cached_property
    def splits(self) -> dict[str, Split]:
        excluded: dict[str | None, dict[str | None, int]] = defaultdict(dict)
        for (experiment, reason), count in self._rows(tables.EXCLUDED):
            excluded[experiment][reason] = count
        splits = {}
        for name, phases in self._phases.items():
            names = self.seen[name].union(*(phase.planned or () for phase in phases))
            control = self.plan(name).control_name
            variants = sorted(names, key=lambda variant: (variant != control, variant))
            splits[name] = check_split(
                name, phases, variants, control=control, by=self._by, excluded=excluded[name]
            )
        return splits

    def count_rows(self) -> int:
        arms = (len(self._segments[name]) * len(one.shares) for name, one in self.splits.items())
        return len(self.goals) * sum(arms)

    def of_goal(
        self, goal: str, *, segmented: bool, among: Container[str | None] | None = None
    ) -> GoalArms:
        """Of the experiments `among` these, or else of all."""
        comparisons = [*self._comparisons(goal, segmented, self.splits if among is None else among)]
        groups = [(group, one.wait) for one in comparisons for group in one.groups]
        everyone, waiting = (tables.no_sums(len(groups), self._most_phases) for _ in range(2))
        for at, (group, wait) in enumerate(groups):
            recent = self._waiting(self._cutoff(str(group["experiment"]), goal, wait))
            for key, phase in self._keys[*group.values()].items():
                everyone[:, at, phase] += np.array(self._totals[key], object)
                if key in recent:
                    waiting[:, at, phase] += np.array(recent[key], object)
        measure = measure_of(self.goals[goal])
        mature = measure.moments(everyone - waiting)
        return GoalArms(measure, comparisons, measure.moments(everyone), mature)

    def history(self, groups: Sequence[Group]) -> tuple[pl.Series, Sums]:
        """Each step's `time` or `nth`, and the running sums as arm × step × phase."""
        places = {
            key: (arm, phase)
            for arm, group in enumerate(groups)
            for key, phase in self._keys[*group.values()].items()
        }
        arms = self._counts.history(self._table(tables.ARMS), [*places])
        sums = arms.clear()
        if measure_of(self.goals[str(groups[0]["goal"])]).has_sums:
            sums = self._counts.history(self._table(tables.SUMS), tables.sum_keys(places))
        found = [*tables.terms(arms, sums)]
        steps = {when: step for step, when in enumerate(sorted({when for *_, (when,) in found}))}
        added = tables.no_sums(len(groups), len(steps), self._most_phases)
        for key, which, amount, (when,) in found:
            arm, phase = places[key]
            added[which, arm, steps[when], phase] += amount
        axis = "time" if "time" in arms.columns else "nth"
        return pl.Series(axis, [*steps], pl.Int64), added.cumsum(axis=2)

    def progress(self, experiment: str, mature: int, wait: int) -> Progress:
        """`mature` and `wait` are the primary goal's."""
        plan, run = self.plan(experiment), self._rules.run(experiment)
        now = self.maturity.watermark(self.primary(experiment))
        windows = {name: goal.within or 0 for name, goal in self.goals.items()}
        earliest, too_soon = EARLIEST, None
        if plan.min_duration:
            start = run.start
            if start == EARLIEST:
                start = int(min(self._arrivals(experiment).times[:1], default=now or 0))
            earliest = start + parse_duration(plan.min_duration)
            if now is None or now < earliest:
                until = "" if now is None else f", until {datetime_of(earliest):%F %H:%M} UTC"
                too_soon = f"the test must run for at least {plan.min_duration}{until}"
        ends = [run.end + max(windows.values(), default=0)] if run.end < LATEST else []
        if plan.planned_users and now is not None:
            full = self._arrivals(experiment).time_of(plan.planned_users, now)
            if full is not None:
                ends.append(max(full + wait, earliest))
        closed = (
            (self.maturity.watermark(goal) or EARLIEST) >= run.end + window
            for goal, window in windows.items()
        )
        return Progress(
            ended=now is not None and now >= run.end,
            is_final=run.end < LATEST and all(closed),
            users_to_go=max(plan.planned_users - mature, 0) if plan.planned_users else None,
            ends_at=datetime_of(round(min(ends), -6)) if ends else None,
            too_soon=too_soon,
        )

    def compared(self, experiment: str) -> list[str]:
        """The variants seen or planned, with the control first and no stray."""
        split = self.splits[experiment]
        return [variant for variant in split.shares if variant not in split.strays]

    def warnings_of(self, name: str) -> Iterator[str]:
        """Those about one experiment."""
        seen = sorted(self.seen[name])
        if (control := self.plan(name).control_name) is None:
            yield f'"{name}" has no control. Name one of {some_of(seen)} in its plan.'
        elif control not in seen:
            yield f'"{name}" has no user of the control, "{control}". Seen: {some_of(seen)}.'
        yield from split_warnings(self.splits[name], self._phases[name])

    def warnings(self) -> Iterator[str]:
        named = {"The split": parse_splits(self._plans[None].split), "A plan": self._plans}
        for what, names in named.items():
            unknown = sorted(filter(None, names.keys() - self.seen.keys()))
            if unknown and self.seen:
                yield f"{what} names {some_of(unknown)}, but no such experiment has been seen."
        for name, goal in self.goals.items():
            if goal.since > EARLIEST:
                since = self._since(name)
                when = f"since {since:%F %T} UTC" if since else "since then"
                yield (
                    f'The goal "{name}" was added when the sources no longer held every event, so '
                    f"it counts only users exposed {when}."
                )

    @cached_property
    def _phases(self) -> dict[str, list[PhaseUsers]]:
        phases = {}
        for name in sorted(self.seen):
            splits = parse_splits(self.plan(name).split)
            declared = [PhaseUsers(*phase) for phase in self._rules.run(name).phases]
            phases[name] = declared or [PhaseUsers(None, splits.get(name, splits.get(None)))]
        for (experiment, variant, phase, *segment), count in self._rows(tables.USERS):
            phases[str(experiment)][int(str(phase))].by_segment[*segment][str(variant)] += count
        for (experiment, variant, phase, day), count in self._rows(tables.DAYS):
            phases[str(experiment)][int(str(phase))].by_day[int(str(day))][str(variant)] += count
        return phases

    def _comparisons(
        self, goal: str, segmented: bool, among: Container[str | None]
    ) -> Iterator[ArmComparison]:
        for name, split in self.splits.items():
            if name not in among:
                continue
            compared, plan = self.compared(name), self.plan(name)
            wait = self.maturity.wait(name, goal, compared)
            segments = self._segments[name] if segmented else {()}
            decides = goal == self.primary(name) and not segmented
            for segment in sorted(segments, key=lambda values: [value or "" for value in values]):
                values: Group = dict(zip(self._by, segment, strict=False))
                yield ArmComparison(
                    groups=[
                        {"experiment": name, "goal": goal, "variant": variant, **values}
                        for variant in (*compared, *split.strays)
                    ],
                    compared=len(compared),
                    has_control=compared[0] == plan.control_name,
                    comparisons=(len(compared) - 1) * len(segments),
                    blocked=split.split_mismatch or values in split.broken_segments,
                    wait=wait,
                    since=self._since(goal),
                    is_primary=decides,
                    planned_users=plan.planned_users if decides else None,
                )

    def _arrivals(self, experiment: str) -> Arrivals:
        arms = ((experiment, self.primary(experiment), name) for name in self.compared(experiment))
        keys = [key for arm in arms for key in self._keys[arm]]
        rows = self._counts.history(self._table(tables.ARMS), keys)
        if "time" not in rows.columns:
            return Arrivals(*np.zeros((2, 0), np.int64))
        steps = rows.group_by("time").agg(pl.col("n").sum()).sort("time")
        # A step's time is the last microsecond of a bucket that may reach past the watermark.
        now = self.maturity.watermark(self.primary(experiment)) or LATEST
        return Arrivals(np.minimum(steps["time"].to_numpy(), now), steps["n"].cum_sum().to_numpy())

    def _cutoff(self, experiment: str, goal: str, wait: int) -> int | None:
        days = (day for phase in self._phases[experiment] for day in phase.by_day)
        return self.maturity.cutoff(goal, wait, self._rules.run(experiment).end, days)

    def _waiting(self, cutoff: int | None) -> Mapping[str, Sequence[int]]:
        """The sums of the users who are not mature, by stored key."""
        if cutoff is None:
            return self._totals
        if cutoff not in self._exposed_after:
            arms = self._counts.after(self._table(tables.ARMS), cutoff)
            sums = self._counts.after(self._table(tables.SUMS), cutoff)
            self._exposed_after[cutoff] = tables.by_key(arms, sums)
        return self._exposed_after[cutoff]

    def _since(self, goal: str) -> datetime | None:
        since = self.goals[goal].since
        return datetime_of(since) if self._rules.timed and since > EARLIEST else None

    def _rows(self, table: str) -> Iterable[tuple[Sequence[str | None], int]]:
        return ((split_key(key), n) for key, n, _ in self._counts.totals(self._table(table)).rows())

    def _table(self, name: str) -> str:
        return tables.table_in(self._generation, name)


def _high_quantile(delays: Delays) -> int:
    left = _DELAY_QUANTILE * sum(delays.values())
    for edge in sorted(delays):
        left -= delays[edge]
        if left <= 0:
            return edge
    return _LONGEST_WAIT_SECONDS
