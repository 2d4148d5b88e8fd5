"""An experiment's stored counts, laid out by experiment, goal, segment, variant and phase."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property, partial
from itertools import product

import numpy as np
import polars as pl
from msgspec.structs import replace

from stream_bayes.buckets import DAY, bucket_around
from stream_bayes.errors import some_of
from stream_bayes.models.experiment import tables
from stream_bayes.models.experiment.checks import (
    GoalLog,
    InCluster,
    PhaseUsers,
    Segment,
    Timeline,
    check_split,
    run_checks,
    split_warnings,
)
from stream_bayes.models.experiment.decisions import Arrivals, Progress
from stream_bayes.models.experiment.facts import EXPOSURE
from stream_bayes.models.experiment.figures import Check, Split
from stream_bayes.models.experiment.maturity import Maturity, delay_at
from stream_bayes.models.experiment.measures import SUM_NAMES, Sums, measure_of
from stream_bayes.models.experiment.rules import MILLIONTHS
from stream_bayes.models.experiment.settings import Goal, Plan, parse_splits
from stream_bayes.models.experiment.state import ExperimentState
from stream_bayes.models.experiment.verdicts import ArmComparison, GoalArms
from stream_bayes.models.keys import group_key, split_key
from stream_bayes.models.operator import ReportOptions
from stream_bayes.report import Group
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS, datetime_of, parse_duration
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.experiment.evidence import Moments
from stream_bayes.stats.experiment.keyed import Keyed, top_of
from stream_bayes.store.snapshot import Counts

_SUMS = (tables.ARMS, tables.SUMS, tables.KEYED)
_MOST_KEYED_STEPS = 40
_CLEAN_TWINS = 0.001
"""Up to this share of the events, twins are what chance leaves in a clean log."""

_Arm = tuple[str | None, ...]
"""Experiment, goal, variant and, for one segment, its values."""


class Arms:
    def __init__(
        self,
        counts: Counts,
        options: ReportOptions,
        state: ExperimentState,
        plans: Mapping[str | None, Plan],
        by: Sequence[str],
        goals: Mapping[str, Goal],
    ) -> None:
        self._counts, self._plans, self._by, self._settings = counts, plans, by, goals
        self.checks: dict[str, list[Check]] = {}
        """Of the experiments that `check` has been given."""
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
        self._totals = tables.by_key(*(counts.totals(self._table(one)) for one in _SUMS))
        self._last_bin = cache(self._bin_of_cap)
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
        return self.plan(experiment).primary_of(self._settings)

    def goals_in(self, experiment: str) -> list[str]:
        """Those that its plan picks. All are counted, so it may pick others at any time."""
        picked = self.plan(experiment).goals
        return [name for name in self.goals if picked is None or name in picked]

    def mature_until(self, experiment: str, goal: str) -> int:
        """The last exposure time that is compared. It is on the edge of a bucket."""
        cutoff = self._cutoff(experiment, goal, self.wait(experiment, goal))
        if cutoff is None or cutoff == LATEST:
            return cutoff or EARLIEST
        return bucket_around(cutoff, self._counts.newest)[0] * MICROSECONDS

    def cap(self, experiment: str, goal: str) -> float | None:
        last = self._last_bin(experiment, goal)
        cap = self.goals[goal].cap if last is None else int(top_of(last))
        return None if cap is None else cap / MILLIONTHS

    def wait(self, experiment: str, goal: str) -> int:
        decides = goal == self.primary(experiment)
        return self.maturity.wait(experiment, goal, self.compared(experiment), decides=decides)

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
            if sizes := phases[0].cluster_sizes:
                splits[name] = replace(splits[name], users=sum(sizes), clusters=len(sizes))
        return splits

    def check(self, experiments: Collection[str]) -> None:
        """From then on, a failed check blocks the comparisons that are laid out."""
        keys: dict[str, _Arm] = {
            group_key(arm): arm
            for name in experiments
            for arm in product([name], self.goals_in(name), self.compared(name))
        }
        history = self._counts.history(self._table(tables.CONVERSIONS), [*keys])
        conversions = {keys[key]: steps for key, steps in _steps_by_key(history)}
        for name in experiments:
            logs = [self._log(name, goal, conversions) for goal in self.goals_in(name)]
            self.checks[name] = run_checks(self.splits[name], self._phases[name], logs)

    def dated_share(self, goal: str) -> float:
        """Of the exposures or of the goal's events, whichever more often have only a date."""
        rule, (dated, exposures) = self.goals[goal], self._dated
        events = {rule.kinds[one]: self.maturity.matched[rule.kinds[one]] for one in rule.steps}
        return max(
            dated.get(str(kind), 0) / max(n, 1)
            for kind, n in (events | {EXPOSURE: exposures}).items()
        )

    def count_rows(self) -> int:
        return sum(
            len(self.goals_in(name)) * len(self._segments[name]) * len(split.shares)
            for name, split in self.splits.items()
        )

    def of_goal(
        self, goal: str, *, segmented: bool, among: Container[str | None] | None = None
    ) -> GoalArms:
        """Of the experiments `among` these, or else of all."""
        comparisons = [*self._comparisons(goal, segmented, self.splits if among is None else among)]
        groups = [group for one in comparisons for group in one.groups]
        everyone, waiting = self._sums([(*one.values(),) for one in groups], self._totals), []
        for comparison in comparisons:
            cutoff = self._cutoff(str(comparison.groups[0]["experiment"]), goal, comparison.wait)
            arms_of = [(*group.values(),) for group in comparison.groups]
            waiting.append(self._sums(arms_of, self._waiting(cutoff)))
        measure = measure_of(self.goals[goal])
        mature = everyone - np.concatenate([everyone[:, :0], *waiting], axis=1)
        arms = GoalArms(measure, comparisons, measure.moments(everyone), measure.moments(mature))
        if not everyone[2 + len(SUM_NAMES) : -1].any():
            return arms
        undone = partial(self._undone, goal, groups)
        return arms._replace(
            undone=GoalArms(measure, comparisons, undone(everyone), undone(mature))
        )

    def history(self, groups: Sequence[Group]) -> tuple[pl.Series, Sums]:
        """Each step's `time` or `nth`, and the running sums as arm × step × phase."""
        places = {
            key: (arm, phase)
            for arm, group in enumerate(groups)
            for key, phase in self._keys[*group.values()].items()
        }
        arms = self._counts.history(self._table(tables.ARMS), [*places])
        sums = keyed = arms.clear()
        experiment, goal = str(groups[0]["experiment"]), str(groups[0]["goal"])
        if (measure := measure_of(self.goals[goal])).is_keyed:
            stored = self._counts.totals(self._table(tables.KEYED))["key"]
            own = [key for key in stored if key.rsplit("\t", 3)[0] in places]
            keyed = self._counts.history(self._table(tables.KEYED), own)
        if measure.has_sums:
            sums = self._counts.history(self._table(tables.SUMS), tables.sum_keys(places))
        found = [*tables.terms(arms, sums, keyed)]
        steps = sorted({when for *_, (when,) in found})
        if measure.is_keyed:  # Each step costs a pass over all bins and clusters.
            steps = steps[:: -1 - len(steps) // _MOST_KEYED_STEPS][::-1]
        added = tables.no_sums(len(groups), len(steps), self._most_phases)
        for key, which, amount, (when,) in found:
            arm, phase = places[key]
            added[which, arm, bisect_left(steps, when), phase] += amount
        axis = "time" if "time" in arms.columns else "nth"
        return pl.Series(axis, steps, pl.Int64), self._capped(
            added.cumsum(axis=2), experiment, goal
        )

    def progress(self, experiment: str, mature: int, wait: int) -> Progress:
        """`mature` and `wait` are the primary goal's."""
        plan, run = self.plan(experiment), self._rules.run(experiment)
        now = self.maturity.watermark(self.primary(experiment))
        windows = {name: self.goals[name].within or 0 for name in self.goals_in(experiment)}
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
            if full is not None and wait < LATEST:
                ends.append(max(full + wait, earliest))
        closed = (
            (self.maturity.watermark(goal) or EARLIEST) >= run.end + window
            for goal, window in windows.items()
        )
        days = [day for phase in self._phases[experiment] for day in phase.by_day]
        day = DAY * MICROSECONDS
        return Progress(
            age_days=max(min(now, run.end - 1) // day - min(days) + 1, 0) if now and days else None,
            days_left=max(-((now - round(min(ends), -6)) // day), 0) if now and ends else None,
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
        for name, rows in self._clusters.items():
            phases[name] = [phases[name][0].in_clusters(rows, timed=self._rules.timed)]
        return phases

    @cached_property
    def _clusters(self) -> dict[str, list[InCluster]]:
        found = defaultdict(list)
        for (experiment, cluster, day, variant, *segment), n in self._rows(tables.CLUSTERS):
            own = InCluster(int(str(day)), str(variant), tuple(segment), str(cluster), n)
            found[str(experiment)].append(own)
        return found

    def _comparisons(
        self, goal: str, segmented: bool, among: Container[str | None]
    ) -> Iterator[ArmComparison]:
        for name, split in self.splits.items():
            if name not in among or goal not in self.goals_in(name):
                continue
            compared, plan = self.compared(name), self.plan(name)
            is_primary = goal == self.primary(name)
            wait = self.wait(name, goal)
            failed = {check.goal for check in self.checks.get(name, ()) if check.failed}
            is_blocked = split.split_mismatch or bool(failed & {None, goal})
            segments = self._segments[name] if segmented else {()}
            decides = is_primary and not segmented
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
                    blocked=is_blocked or values in split.broken_segments,
                    wait=wait,
                    since=self._since(goal),
                    is_primary=decides,
                    is_guardrail=not is_primary or plan.aim == "no_worse",
                    margin=plan.margin_of(goal),
                    cap=self.cap(name, goal),
                    goals=len(self.goals_in(name)),
                    planned_users=plan.planned_users if decides else None,
                )

    @cached_property
    def _dated(self) -> tuple[dict[str, int], int]:
        """By kind the events with no time, and the number of all exposures."""
        return self._counts.counters(tables.DATES), sum(n for _, n in self._rows(tables.VARIANTS))

    @cached_property
    def _tallies(self) -> dict[_Arm, dict[str, Floats]]:
        """By experiment and goal, as `GoalLog` has them."""
        found: dict[_Arm, dict[str, Floats]] = defaultdict(dict)
        for key, *sums in self._counts.totals(self._table(tables.TALLIES)).rows():
            experiment, goal, variant, phase, tally = map(str, split_key(key))
            if variant in (variants := self.compared(experiment)):
                empty = np.zeros((2, len(variants), self._most_phases))
                own = found[experiment, goal].setdefault(tally, empty)
                own[:, variants.index(variant), int(phase)] = sums
        return found

    @cached_property
    def _sizes(self) -> dict[_Arm, dict[int, int]]:
        found: dict[_Arm, dict[int, int]] = defaultdict(dict)
        for (*arm, size), people in self._rows(tables.SIZES):
            found[*arm][int(str(size))] = people
        return found

    def _log(self, experiment: str, goal: str, conversions: Mapping[_Arm, Timeline]) -> GoalLog:
        variants, rule = self.compared(experiment), self.goals[goal]
        arms = [(experiment, goal, variant) for variant in variants]

        @cache
        def everyone() -> Moments:
            return measure_of(rule).moments(self._sums(arms, self._totals))

        def exposures(variant: str) -> tuple[Timeline, int]:
            keys = [*self._keys[experiment, goal, variant]]
            history = self._counts.history(self._table(tables.ARMS), keys)
            steps = Timeline.of([own for _, own in _steps_by_key(history)])
            delay = delay_at(self.maturity.delays[experiment, goal, variant], 0.5)
            return steps, delay * MICROSECONDS

        timed = [conversions.get(arm, Timeline.of([])) for arm in arms if self._rules.timed]
        tallies, is_zero = self._tallies[experiment, goal], self._blank_is_zero(experiment, goal)
        return GoalLog(
            goal,
            rule,
            variants,
            everyone,
            tallies,
            timed,
            exposures,
            self.dated_share(goal),
            is_zero,
            self._phases[experiment][0].crowding,
            [self._sizes.get(arm, {}) for arm in arms],
            self.wait(experiment, goal),
        )

    def _blank_is_zero(self, experiment: str, goal: str) -> bool:
        """As in a row per user, where only buyers have a total: no condition picks the events."""
        tallies = self._tallies[experiment, goal]
        if self._settings[goal].when or "bad" not in tallies:
            return False
        blank = tallies["bad"] - tallies.get("unreadable", 0)
        return bool((2 * blank[0].sum(axis=-1) > tallies["events"][0].sum(axis=-1)).all())

    def _sums(self, arms: Sequence[_Arm], by_key: Mapping[str, Sequence[int]]) -> Sums:
        """As arm × phase."""
        sums = tables.no_sums(len(arms), self._most_phases)
        for at, arm in enumerate(arms):
            for key, phase in self._keys[arm].items():
                if key in by_key:
                    sums[:, at, phase] += np.array(by_key[key], object)
            self._capped(sums[:, at], str(arm[0]), str(arm[1]))
        return sums

    def _bin_of_cap(self, experiment: str, goal: str) -> int | None:
        if (share := self.goals[goal].cap_share) is None:
            return None
        keys = (key for one in self.seen[experiment] for key in self._keys[experiment, goal, one])
        pooled: Keyed = sum((self._totals[key][-1] for key in keys), Keyed())
        return pooled.percentile(share)

    def _capped(self, sums: Sums, experiment: str, goal: str) -> Sums:
        """In place."""
        if (last := self._last_bin(experiment, goal)) is not None:
            sums[-1] = np.frompyfunc(lambda keyed: keyed and keyed.capped(last), 1, 1)(sums[-1])
        return sums

    def _undone(self, goal: str, groups: Sequence[Group], sums: Sums) -> Moments:
        """With twins counted once, and each bad amount at its arm's mean."""
        once, added = sums.copy(), np.zeros(sums.shape[1:])
        for at, group in enumerate(groups):
            experiment, variant = str(group["experiment"]), str(group["variant"])
            if variant not in (variants := self.compared(experiment)):
                continue
            tallies = self._tallies[experiment, goal].items()
            own = Counter({name: one[0, variants.index(variant)].sum() for name, one in tallies})
            if own["twins"] + own["per_twins"] > _CLEAN_TWINS * (own["events"] + own["per"]):
                once[-1, at] = [keyed and keyed.once() for keyed in sums[-1, at]]
                for name in SUM_NAMES:
                    once[tables.PLACES[name], at] += sums[tables.PLACES[f"once {name}"], at]
            if own["bad"]:
                whole = self._sums([(experiment, goal, variant)], self._totals)
                total = whole[tables.PLACES["y"]].sum() / MILLIONTHS
                flaw = "unreadable" if self._blank_is_zero(experiment, goal) else "bad"
                added[at] = (
                    total / max(own["events"] - own["bad"], 1) * sums[tables.PLACES[flaw], at]
                )
        moments = measure_of(self.goals[goal]).moments(once)
        moments.sum_y[...] += added
        return moments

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
            later = (self._counts.after(self._table(one), cutoff) for one in _SUMS)
            self._exposed_after[cutoff] = tables.by_key(*later)
        return self._exposed_after[cutoff]

    def _since(self, goal: str) -> datetime | None:
        since = self.goals[goal].since
        return datetime_of(since) if self._rules.timed and since > EARLIEST else None

    def _rows(self, table: str) -> Iterable[tuple[Sequence[str | None], int]]:
        return ((split_key(key), n) for key, n, _ in self._counts.totals(self._table(table)).rows())

    def _table(self, name: str) -> str:
        return tables.table_in(self._generation, name)


def _steps_by_key(history: pl.DataFrame) -> Iterator[tuple[str, Timeline]]:
    if "time" in history.columns:
        keys = history["key"].rle().struct.unnest()
        ends = keys["len"].cum_sum().to_list()
        columns = np.split(history.select("time", "n").to_numpy().T, ends, axis=1)
        yield from ((key, Timeline(*own)) for key, own in zip(keys["value"], columns, strict=False))
