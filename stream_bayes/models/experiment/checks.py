"""Whether an experiment's log can bear a decision: its split, and the events of each goal.

A check that fails says what to mend, and blocks its goal's verdicts, or those of every goal.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from stream_bayes.buckets import DAY
from stream_bayes.errors import some_of
from stream_bayes.models.experiment.figures import Check, PhaseSplit, Shares, Split, segment_name
from stream_bayes.models.experiment.rules import GoalRule, Weights
from stream_bayes.models.experiment.tables import FLAWS, SAW_TWO
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS, datetime_of
from stream_bayes.stats.arrays import Floats, Integers
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Moments

_STRAY_SHARE = _EXCLUDED_SHARE = _SEGMENT_SHARE = _DATED_SHARE = 0.01
_SAW_TWO_SHARE = 0.1
_FEWEST, _BY_LUCK = 5, 0.05
_ODDS, _EXPECTED_LIFT = 100, 0.1
DATES_NEED_A_DAY = "events have a date and no time, so it must be 1d or more. Or send their times."
_MEND = "Look for a fault in assignment or logging."
_FIRST_DAY = date(1970, 1, 1)

Segment = tuple[str | None, ...]


class InCluster(NamedTuple):
    """People of one cluster, or with "" of none."""

    day: int
    variant: str
    segment: Segment
    cluster: str
    people: int


@dataclass
class PhaseUsers:
    """One phase's plan, and its users by variant."""

    start: int | None
    planned: Weights | None
    by_segment: dict[Segment, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_day: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    cluster_sizes: list[int] = field(default_factory=list)

    def in_clusters(self, rows: Sequence[InCluster], *, timed: bool) -> "PhaseUsers":
        """Each cluster as one user, on the day and in the segment where it was first seen."""
        found, sizes = PhaseUsers(self.start, self.planned), Counter[tuple[str, str]]()
        for row in sorted(rows, key=lambda row: (row.day, str(row.segment))):
            new = int((row.cluster, row.variant) not in sizes) if row.cluster else row.people
            found.by_segment[row.segment][row.variant] += new
            if timed:
                found.by_day[row.day][row.variant] += new
            if row.cluster:
                sizes[row.cluster, row.variant] += row.people
            else:
                found.cluster_sizes += [1] * row.people
        found.cluster_sizes += sizes.values()
        return found

    @property
    def crowding(self) -> float:
        """The size of the average person's cluster: how many may count as one, at worst."""
        sizes = self.cluster_sizes or [1]
        return sum(size**2 for size in sizes) / sum(sizes)

    @property
    def users(self) -> Counter[str]:
        return sum(self.by_segment.values(), Counter())

    def days(self, variants: Sequence[str]) -> tuple[list[date], Floats]:
        """The days with users of these variants, and their numbers as day × variant."""
        days = [day for day in sorted(self.by_day) if any(map(self.by_day[day].get, variants))]
        users = np.array([[self.by_day[day][one] for one in variants] for day in days], float)
        return [_FIRST_DAY + timedelta(day) for day in days], users.reshape(-1, len(variants))


class Timeline(NamedTuple):
    """How many people there were in each bucket of time, by its end."""

    times: Integers
    n: Integers

    @classmethod
    def of(cls, several: Sequence["Timeline"]) -> "Timeline":
        times, n = np.concatenate([np.zeros((2, 0), np.int64), *several], axis=1)
        order = times.argsort()
        return cls(times[order], n[order])

    def until(self, times: Integers) -> Floats:
        return np.append(0.0, self.n.cumsum())[self.times.searchsorted(times, "right")]


class GoalLog(NamedTuple):
    """What the checks know of one goal. Arrays are variant × phase, with the control first."""

    name: str
    rule: GoalRule
    variants: Sequence[str]
    everyone: Callable[[], Moments]
    tallies: Mapping[str, Floats]
    """By row of TALLIES, its two sums on a first axis."""
    conversions: Sequence[Timeline]
    exposures: Callable[[str], tuple[Timeline, int]]
    """A variant's, and its median delay, which is rounded up to a power of two."""
    dated_share: float
    blank_is_zero: bool
    crowding: float

    def total(self, tally: str) -> Floats:
        """By variant."""
        none = np.zeros(len(self.variants))
        return self.tallies[tally][0].sum(axis=-1) if tally in self.tallies else none


def check_split(
    experiment: str,
    phases: Sequence[PhaseUsers],
    variants: Sequence[str],
    *,
    control: str | None,
    by: Sequence[str],
    excluded: Mapping[str | None, int],
) -> Split:
    """Each phase has a check of its own, and so has each segment in it."""
    users = sum((phase.users for phase in phases), Counter[str]())
    declared = {control}.union(*(phase.planned or () for phase in phases))
    # Where no variant has many more, none is a stray.
    most = min(_STRAY_SHARE * users.total(), max(users.values(), default=0) / 2)
    strays = [name for name in variants if users[name] < most and name not in declared]
    compared = [name for name in variants if name not in strays]
    alarm = evidence.SPLIT_ALARM + np.log(len(phases))
    segments = {segment for phase in phases for segment in phase.by_segment}
    checks, expected = [], dict.fromkeys(variants, 0.0)
    by_segment = dict.fromkeys(segments if by else (), -np.inf)
    for phase in phases:
        weights, own = phase.planned or dict.fromkeys(compared, 1 / len(compared)), phase.users
        days, by_day = phase.days(compared)
        ramp, first = evidence.ramp_log_evidence(by_day)
        mismatch = _log_evidence(own, weights)
        checks.append(
            PhaseSplit(
                start=None if phase.start is None else datetime_of(phase.start),
                users=own.total(),
                split_log_evidence=mismatch,
                split_mismatch=bool(max(mismatch, ramp) >= alarm),
                ramp_log_evidence=ramp,
                ramp_day=days[first] if ramp >= alarm else None,
                shares=_shares(own, weights, variants),
            )
        )
        share = own.total() / users.total() if users else 1 / len(phases)
        for variant, weight in weights.items():
            expected[variant] += weight * share
        for segment in by_segment.keys() & phase.by_segment.keys():
            # A small segment that only one arm logs is far from the plan.
            near, far = (_log_evidence(phase.by_segment[segment], weights, c) for c in (100, 2))
            found = float(np.logaddexp(near, far) - np.log(2 * len(segments)))
            by_segment[segment] = max(by_segment[segment], found)
    is_broken = any(check.split_mismatch for check in checks)
    broken = [
        one for one in sorted(by_segment, key=str) if by_segment[one] >= alarm and not is_broken
    ]
    planned = {name: share for name, share in expected.items() if share}
    return Split(
        experiment=experiment,
        users=users.total(),
        excluded=excluded.get("crossover", 0),
        saw_two=excluded.get(SAW_TWO, 0),
        left_out=excluded.get("exclude", 0),
        clusters=None,
        split_log_evidence=max(check.split_log_evidence for check in checks),
        split_mismatch=is_broken,
        ramp_log_evidence=max(check.ramp_log_evidence for check in checks),
        ramp_day=next((check.ramp_day for check in checks if check.ramp_day), None),
        segment_log_evidence=max(by_segment.values(), default=None),
        strays=strays,
        shares=_shares(users, planned, variants),
        phases=checks if phases[0].start is not None else [],
        broken_segments=[dict(zip(by, segment, strict=True)) for segment in broken],
        segment_shares=[_shares(_users_in(phases, one), planned, variants) for one in broken],
    )


def split_warnings(split: Split, phases: Sequence[PhaseUsers]) -> Iterator[str]:
    name = split.experiment
    if split.strays:
        yield (
            f'"{name}" has the stray variant {some_of(split.strays)}, undeclared and with under 1% '
            "of the users. It gets no verdict; if it is meant, declare it in the split."
        )
    if undeclared := _undeclared(split, phases):
        yield f'"{name}" has {some_of(undeclared)}, which its split does not declare.'


def run_checks(split: Split, phases: Sequence[PhaseUsers], goals: Sequence[GoalLog]) -> list[Check]:
    checks = [_split(split, phases), _ramp(split, phases), _crossovers(split, phases[0].crowding)]
    due = [(test, goal) for goal in goals for test in _tests_of(goal)]
    variants = len(split.shares) - len(split.strays)
    bar = float(np.log(_ODDS * max(variants - 1, 1) * max(len(due), 1)))
    return checks + [test(goal, bar) for test, goal in due]


def _check(name: str, goal: GoalLog | None, fault: str | None, otherwise: str) -> Check:
    own = goal.name if goal else None
    return Check(name=name, goal=own, state="failed" if fault else "ok", summary=fault or otherwise)


def _split(split: Split, phases: Sequence[PhaseUsers]) -> Check:
    dealt = "Clusters" if split.clusters else "Users"
    fault, otherwise = None, f"{dealt} are split as planned."
    if split.split_mismatch and not split.ramp_day:
        is_declared, advice = any(phase.planned for phase in phases), _MEND
        if undeclared := _undeclared(split, phases):
            advice = f"Check the names in the split, which lacks {some_of(undeclared)}."
        elif not is_declared:
            advice += " If it is uneven on purpose, declare it: "
            advice += '--split A=90,B=10, or split = "A=90,B=10".'
        plan = "as declared" if is_declared else "evenly"
        if starts := [f"{one.start:%F %H:%M}" for one in split.phases if one.split_mismatch]:
            plan += f" in the phase from {starts[0]} UTC"
        fault = f"{dealt} are not split {plan} ({shares_in_words(split.shares)}). {advice}"
    elif split.ramp_day:
        otherwise = "The split can be judged once its phases are declared."
    elif split.broken_segments:
        segments = some_of([*map(segment_name, split.broken_segments)])
        found = f"{dealt} are not split as planned for {segments}"
        if len(split.segment_shares) == 1:
            found += f" ({shares_in_words(split.segment_shares[0])})"
        users = (_users_in(phases, (*one.values(),)).total() for one in split.broken_segments)
        if sum(users) > _SEGMENT_SHARE * (split.clusters or split.users):
            fault = f"{found}. {_MEND}"
        otherwise = f"{found}. That is under 1% of them, so only the verdicts there are blocked."
    return _check("split", None, fault, otherwise)


def _ramp(split: Split, phases: Sequence[PhaseUsers]) -> Check:
    fault = None
    if split.ramp_day:
        compared = [variant for variant in split.shares if variant not in split.strays]
        fault = (
            f"The split changed on {split.ramp_day} (UTC), so the variants hold users from "
            "different times. If that was a ramp, declare it, with the true times if you know "
            f"them: {_ramp_settings(phases, compared)}"
        )
    return _check("ramp", None, fault, "The split has not changed from one day to the next.")


def _crossovers(split: Split, crowding: float) -> Check:
    everyone, fault = max(split.users + split.excluded, 1), None

    def is_over(users: int, share: float) -> bool:
        """And not just because there are few users yet."""
        users, among = round(users / crowding), round(everyone / crowding)
        return users >= _FEWEST and bool(bdtrc(users - 1, among, share) < _BY_LUCK)

    found = f"{split.saw_two / everyone:.1%} of the users saw two variants"
    if split.excluded:
        found += f", and {split.excluded / everyone:.1%} are left out for it"
    if is_over(split.excluded, _EXCLUDED_SHARE) or is_over(split.saw_two, _SAW_TWO_SHARE):
        fault = (
            f"{found}. Keep each user in one variant. If users were drawn again, give the second "
            "run a plan of its own, with `of` and `start`."
        )
    return _check("crossovers", None, fault, f"{found}.")


def _tests_of(goal: GoalLog) -> Iterator[Callable[[GoalLog, float], Check]]:
    if goal.rule.sums:
        yield _amounts
    if goal.rule.measure != "rate" and goal.conversions:
        yield _repeats
    if goal.rule.is_adjusted:
        yield _before
    if goal.conversions:
        yield _stalled
    if needs_times(goal.rule, goal.dated_share):
        yield _dates


def _amounts(goal: GoalLog, bar: float) -> Check:
    flaw, fault = "unreadable" if goal.blank_is_zero else "bad", None
    bad, events = goal.total(flaw).sum(), goal.total("events").sum()
    found = (
        f"The amount of {goal.name} is missing or no number in {bad:,.0f} of {events:,.0f} events"
    )
    if shares := _unequal_shares(goal, flaw, bar):
        fault = f"{found}, more often in one arm ({shares})."
    elif bad == events >= _FEWEST:
        fault = f"{found}."
    advice = " Send it as a plain number, and 0 where there is none, or list its fields in `sum`."
    if goal.rule.quantile:
        advice = " Send it as a plain number."
    return _check("amounts", goal, fault and fault + advice, f"{found}.")


def _repeats(goal: GoalLog, bar: float) -> Check:
    twins, fault = (goal.total("twins") + goal.total("per_twins")).sum(), None
    found = (
        f"{twins:,.0f} events of {goal.name} repeat another, with the same user, time and amount"
    )
    if shares := _unequal_shares(goal, "twins", bar) or _unequal_shares(goal, "per_twins", bar):
        fault = (
            f"{found}, more often in one arm ({shares}). Send each once, or name the field that "
            'tells them apart: once_per = "order_id".'
        )
    return _check("repeats", goal, fault, f"{found}.")


def _before(goal: GoalLog, bar: float) -> Check:
    arms, fault = goal.everyone(), None
    none = 0 * arms.n
    past = Moments(arms.n, none, arms.sum_x, none, arms.var_x, none, none)
    if _differ(evidence.mean_contrast(past.at([0]), past), bar):
        means = zip(goal.variants, past.merged().mean_y, strict=True)
        fault = (
            f"The arms differ in what {goal.name} is adjusted by "
            f"({', '.join(f'{variant} {mean:,.4g}' for variant, mean in means)}), which should be "
            "from before the test. Log each exposure before the variant can act, and adjust by "
            "nothing that it can change."
        )
    return _check("before", goal, fault, f"The arms are alike in what {goal.name} is adjusted by.")


def _stalled(goal: GoalLog, bar: float) -> Check:
    faults = (_silence(goal, place, bar) for place in range(len(goal.variants)))
    fault = next(filter(None, faults), None)
    return _check("stalled", goal, fault, f"No arm's events of {goal.name} have stopped.")


def _silence(goal: GoalLog, place: int, bar: float) -> str | None:
    """A time without this arm's conversions, though the others' and its own users kept coming."""
    own, variant = goal.conversions[place], goal.variants[place]
    if not len(own.times):
        return None
    everyone, converted = Timeline.of(goal.conversions), own.n.sum()
    # A silence may come before each of its buckets, and after the last.
    edges = np.append(EARLIEST, everyone.times)
    starts = np.append(EARLIEST, own.times)
    ends = edges[np.append(everyone.times.searchsorted(own.times), -1)]

    def is_odd(people: Timeline, later: int = 0) -> NDArray[np.bool_]:
        meanwhile = np.maximum(people.until(ends - later) - people.until(starts - later), 0)
        others = np.maximum(people.until(edges[-1:] - later) - meanwhile - converted, 0)
        alone, by = max(converted / goal.crowding, 1), goal.crowding
        return evidence.silence_log_evidence(alone, others / by, meanwhile / by) >= bar

    if not (found := is_odd(everyone)).any():
        return None
    # An arm is also silent if it converts sooner or later, or gets no users.
    exposed, delay = goal.exposures(variant)
    for later in (delay // 2, delay):
        found &= is_odd(exposed, goal.rule.after + later)
    if not found.any():
        return None
    at = int(found.argmax())
    when = [f"from {datetime_of(int(starts[at]) + 1):%F %H:%M}"] if at else []
    if at < len(own.times):
        when.append(f"until {datetime_of(int(ends[at]) + 1):%F %H:%M}")
    return (
        f"{variant} had no event of {goal.name} {' '.join(when)} UTC, while the other arms had. "
        "Mend the variant or its logging, and send what is missing, or choose other users with "
        "`start` or `end`."
    )


def needs_times(rule: GoalRule, dated_share: float) -> bool:
    """Whether a goal's window is too short for the events that have only a date."""
    return dated_share > _DATED_SHARE and (rule.within or LATEST) < DAY * MICROSECONDS


def _dates(goal: GoalLog, _bar: float) -> Check:
    return _check("dates", goal, f"`within` of {goal.name}: {DATES_NEED_A_DAY}", "")


def _unequal_shares(goal: GoalLog, flaw: str, bar: float) -> str | None:
    """Each arm's share of events with the flaw, if they differ. It is a ratio over users."""
    if not goal.total(flaw).any():
        return None
    n = goal.everyone().n
    products = goal.tallies[f"{flaw}*"][0]
    arms = Moments.of_sums(
        np.array([n, n, *goal.tallies[flaw], *goal.tallies[FLAWS[flaw]], products])
    )
    if not _differ(evidence.ratio_contrast(arms.at([0]), arms).widened(goal.crowding), bar):
        return None
    shares = goal.total(flaw) / np.maximum(goal.total(FLAWS[flaw]), 1)
    return ", ".join(
        f"{name} {share:.1%}" for name, share in zip(goal.variants, shares, strict=True)
    )


def _differ(found: evidence.Contrast, bar: float) -> bool:
    return bool((evidence.mixed_log_evidence(found, _EXPECTED_LIFT) >= bar).any())


def shares_in_words(shares: Shares) -> str:
    return ", ".join(f"{name} {share or 0:.1%}" for name, (_, share) in shares.items())


def _users_in(phases: Sequence[PhaseUsers], segment: Segment) -> Counter[str]:
    return sum((phase.by_segment.get(segment, Counter()) for phase in phases), Counter())


def _undeclared(split: Split, phases: Sequence[PhaseUsers]) -> list[str]:
    planned = {variant for phase in phases for variant in phase.planned or ()}
    return [one for one in split.shares if planned and one not in (*planned, *split.strays)]


def _log_evidence(users: Counter[str], weights: Weights, c: float = 100) -> float:
    counts = np.array([users[variant] for variant in weights], np.float64)
    return evidence.split_log_evidence(counts, np.array([*weights.values()]), c)


def _shares(users: Counter[str], weights: Weights, variants: Sequence[str]) -> Shares:
    total = users.total()
    return {one: (weights.get(one), users[one] / total if total else None) for one in variants}


def _ramp_settings(phases: Sequence[PhaseUsers], variants: Sequence[str]) -> str:
    """The plan that fits the users seen, as TOML. Time with one variant alone is cut off."""
    stretches = []
    for phase in phases:
        days, users = phase.days(variants)
        if not days:
            continue
        for first, stretch in _steady_stretches(users):
            start = f"{days[first]}T00:00:00Z"
            if phase.start is not None and not first:
                start = f"{datetime_of(phase.start):%FT%TZ}"
            stretches.append((start, _round_split(dict(zip(variants, stretch, strict=True)))))
    mixed = [(start, split) for start, split in stretches if split]
    tables = (f'{{ start = "{at}", split = {json.dumps(split)} }}' for at, split in mixed)
    settings = [f"phases = [{', '.join(tables)}]"]
    if mixed and mixed[0] != stretches[0]:
        settings.append(f'start = "{mixed[0][0]}"')
    if mixed and mixed[-1] != stretches[-1]:
        settings.append(f'end = "{stretches[stretches.index(mixed[-1]) + 1][0]}"')
    return " and ".join(settings)


def _steady_stretches(users: Floats, first: int = 0) -> Iterator[tuple[int, Floats]]:
    """Each stretch's first day and its users, by cutting wherever the ramp check alarms."""
    log_evidence, cut = evidence.ramp_log_evidence(users)
    if log_evidence < evidence.SPLIT_ALARM:
        yield first, users.sum(axis=0)
    else:
        yield from _steady_stretches(users[:cut], first)
        yield from _steady_stretches(users[cut:], first + cut)


def _round_split(users: Mapping[str, float]) -> str | None:
    """The roundest percentages that fit these users."""
    seen = {variant: n for variant, n in users.items() if n}
    counts = np.array([*seen.values()])
    for step in (10, 5, 1, 0.1, 0.001):
        weights = np.maximum(np.round(100 * counts / counts.sum() / step), 1) * step
        if evidence.split_log_evidence(counts, weights / weights.sum()) < 1:
            break
    pairs = (f"{variant}={weight:.6g}" for variant, weight in zip(seen, weights, strict=True))
    return ",".join(pairs) if len(seen) > 1 else None
