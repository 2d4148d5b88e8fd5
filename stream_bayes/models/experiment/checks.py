"""Whether an experiment's log can bear a decision: its split, and the events of each goal.

A check that fails says what to mend, and blocks its goal's verdicts, or those of every goal. A
check can be slower than a false verdict, so the decision also waits while one is in doubt.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy.special import bdtrc

from stream_bayes.buckets import DAY, HOUR
from stream_bayes.errors import some_of
from stream_bayes.models.experiment.figures import Check, PhaseSplit, Shares, Split, segment_name
from stream_bayes.models.experiment.maturity import Timeline, quantile_of
from stream_bayes.models.experiment.rules import Weights
from stream_bayes.models.experiment.tables import FLAWS, SAW_TWO
from stream_bayes.settings import EARLIEST, MICROSECONDS, datetime_of
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Contrast, Moments

if TYPE_CHECKING:
    from stream_bayes.models.experiment.arms import GoalCounts

_STRAY_SHARE = _EXCLUDED_SHARE = _SEGMENT_SHARE = _TWINS_BY_CHANCE = 0.01
_SAW_TWO_SHARE = 0.1
_FEWEST, _BY_LUCK = 5, 0.05
_ODDS, _EXPECTED_LIFT = 100, 0.1
DOUBT = float(np.log(10))
"""The log evidence from which a check is in doubt."""
_DOUBLINGS, _OUTSIZED_SHARE, _OUTSIZED_RATIO = 6, 0.1, 5
"""Cents are 6.6 doublings from dollars, and a yearly price is only 3.6 from a monthly one."""
_DAY = DAY * MICROSECONDS
_NIGHTLY_UPLOAD, _LONG_WEEKEND = 36 * HOUR * MICROSECONDS, 4 * _DAY
DATES_NEED_A_DAY = "events have a date and no time, so it must be 1d or more. Or send their times."
_MEND = "Look for a fault in assignment or logging."
_FIRST_DAY = date(1970, 1, 1)

Segment = tuple[str | None, ...]
Suspicions = Iterator[tuple[float, str]]
"""Each fault that a check suspects: the log evidence, and what it is and how to mend it."""


@dataclass
class PhaseUsers:
    """One phase's plan, and its users by variant."""

    start: int | None
    planned: Weights | None
    by_segment: dict[Segment, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_day: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    cluster_sizes: list[int] = field(default_factory=list)

    def add_clusters(self, rows: Sequence[tuple[Any, ...]], *, timed: bool) -> None:
        """Each cluster as one user, on the day and in the segment where it was first seen."""
        sizes = Counter[tuple[str, str]]()
        in_order = sorted(rows, key=lambda row: (int(row[1]), str(row[3:-2])))
        for cluster, day, variant, *segment, people, _ in in_order:
            new = int((cluster, variant) not in sizes) if cluster else people
            self.by_segment[*segment][variant] += new
            if timed:
                self.by_day[int(day)][variant] += new
            if cluster:
                sizes[cluster, variant] += people
            else:
                self.cluster_sizes += [1] * people
        self.cluster_sizes += sizes.values()

    @cached_property
    def crowding(self) -> float:
        """The size of the average person's cluster: how many may count as one, at worst."""
        sizes = self.cluster_sizes or [1]
        return sum(size**2 for size in sizes) / sum(sizes)

    @cached_property
    def users(self) -> Counter[str]:
        return sum(self.by_segment.values(), Counter())

    def days(self, variants: Sequence[str]) -> tuple[list[date], Floats]:
        """The days with users of these variants, and their numbers as day × variant."""
        days = [day for day in sorted(self.by_day) if any(map(self.by_day[day].get, variants))]
        users = np.array([[self.by_day[day][one] for one in variants] for day in days], float)
        return [_FIRST_DAY + timedelta(day) for day in days], users.reshape(-1, len(variants))


def check_split(
    experiment: str,
    phases: Sequence[PhaseUsers],
    variants: Sequence[str],
    control: str | None,
    by: Sequence[str],
    excluded: Counter[str],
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
        users=sum(phases[0].cluster_sizes) or users.total(),
        excluded=excluded["crossover"],
        saw_two=excluded[SAW_TWO],
        left_out=excluded["exclude"],
        clusters=len(phases[0].cluster_sizes) or None,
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


def run_checks(
    split: Split, phases: Sequence[PhaseUsers], goals: Sequence[GoalCounts]
) -> list[Check]:
    checks = [_split(split, phases), _ramp(split, phases), _crossovers(split, phases[0].crowding)]
    due = [(goal.name, *test) for goal in goals for test in _tests_of(goal)]
    variants = len(split.shares) - len(split.strays)
    bar = np.log(_ODDS * max(variants - 1, 1) * max(len(due), 1))
    for goal, name, otherwise, suspicions in due:
        log_evidence, fault = max(suspicions, default=(0, ""))
        summary = fault if log_evidence >= DOUBT else otherwise
        checks.append(_check(name, goal, summary, log_evidence >= bar, log_evidence))
    return checks


def _check(
    name: str, goal: str | None, summary: str, failed: bool, log_evidence: float = 0
) -> Check:
    in_doubt = bool(log_evidence >= DOUBT and not failed)
    state: Literal["ok", "failed"] = "failed" if failed else "ok"
    return Check(name=name, goal=goal, state=state, in_doubt=in_doubt, summary=summary)


def _split(split: Split, phases: Sequence[PhaseUsers]) -> Check:
    dealt = "Clusters" if split.clusters else "Users"
    fault, otherwise = None, f"{dealt} are split as planned."
    if split.split_mismatch and not split.ramp_day:
        is_declared, advice = any(phase.planned for phase in phases), _MEND
        if lacking := undeclared(split, phases):
            advice = f"Check the names in the split, which lacks {some_of(lacking)}."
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
    elif split.split_log_evidence >= DOUBT:
        otherwise = f"{dealt} may not be split as planned ({shares_in_words(split.shares)})."
    return _check("split", None, fault or otherwise, bool(fault), split.split_log_evidence)


def _ramp(split: Split, phases: Sequence[PhaseUsers]) -> Check:
    has = "may have" if split.ramp_log_evidence >= DOUBT else "has not"
    summary = f"The split {has} changed from one day to the next."
    if split.ramp_day:
        compared = [variant for variant in split.shares if variant not in split.strays]
        summary = (
            f"The split changed on {split.ramp_day} (UTC), so the variants hold users from "
            "different times. If that was a ramp, declare it, with the true times if you know "
            f"them: {_ramp_settings(phases, compared)}"
        )
    return _check("ramp", None, summary, bool(split.ramp_day), split.ramp_log_evidence)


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
    return _check("crossovers", None, fault or f"{found}.", bool(fault))


def _tests_of(goal: GoalCounts) -> Iterator[tuple[str, str, Suspicions]]:
    """Each check's name, what it says while it is sound, and what it suspects."""
    name, is_timed = goal.name, bool(goal.conversions)
    if goal.rule.sums:
        bad, events = goal.total(goal.flaw).sum(), goal.total("events").sum()
        found = (
            f"The amount of {name} is missing or no number in {bad:,.0f} of {events:,.0f} events"
        )
        yield "amounts", f"{found}.", chain(_bad_amounts(goal, found), _other_units(goal))
    if goal.rule.measure != "rate" and is_timed:
        twins = (goal.total("twins") + goal.total("per_twins")).sum()
        found = f"{twins:,.0f} events of {name} repeat another, with the same user and amount"
        yield "repeats", f"{found}.", _repeats(goal, found)
    if goal.rule.is_adjusted or is_timed:
        found = f"The arms are alike in {name} before the exposure."
        yield "before", found, chain(_unequal_covariate(goal), _late_exposures(goal))
    if is_timed:
        found = f"No arm's events of {name} have stopped."
        yield "stalled", found, chain(_silences(goal), _silence_in_all(goal))
    if lost := goal.maturity.lost:
        found = f"{lost / (1 + lost):.1%} of the events of {name} are rejected or misspelt"
        yield "lost", f"{found}.", _lost_events(goal, found)
    if goal.maturity.needs_times:
        yield "dates", "", iter([(np.inf, f"`within` of {name}: {DATES_NEED_A_DAY}")])


def _bad_amounts(goal: GoalCounts, found: str) -> Suspicions:
    advice = "Send it as a plain number"
    if not goal.rule.quantile:
        advice += ", and 0 where there is none, or list its fields in `sum`"
    if goal.total(goal.flaw).sum() == goal.total("events").sum() >= _FEWEST:
        yield np.inf, f"{found}. {advice}."
    yield from _unequal_shares(goal, goal.flaw, found, advice)


def _other_units(goal: GoalCounts) -> Suspicions:
    """Many of one arm's amounts are far from the control's median, as in cents or in yen."""
    if not (sizes := goal.histograms("sizes"))[0]:
        return
    usual = quantile_of(sizes[0], 0.5)
    people = np.array([[sum(arm.values())] for arm in sizes])
    for side, words in ((1, "over 30 times"), (-1, "under a 30th of")):
        far = np.array(
            [[sum(arm[one] for one in arm if side * (one - usual) >= _DOUBLINGS)] for arm in sizes]
        )
        if not far.any():
            continue
        found = _between(goal, Moments.of_rate(far, people))
        matters = abs(found.difference) > _OUTSIZED_SHARE
        if side > 0 and goal.cap is None and not goal.rule.quantile:  # A few move the mean.
            fewer, more = np.sort([found.baseline, found.baseline + found.difference], axis=0)
            matters |= more > _OUTSIZED_RATIO * fewer
        yield (
            _log_evidence_of(found, matters),
            f"The amounts of {goal.name} are {words} the usual more often in one arm "
            f"({_by_variant(goal, (far / np.maximum(people, 1)).ravel())} of the users who have "
            "any). Send them all in one unit and currency, or if a few are truly large, set `cap`.",
        )


def _repeats(goal: GoalCounts, found: str) -> Suspicions:
    advice = 'Send each once, or name the field that tells them apart: once_per = "order_id"'
    for flaw in ("twins", "per_twins"):
        yield from _unequal_shares(goal, flaw, found, advice, _TWINS_BY_CHANCE)


def _unequal_covariate(goal: GoalCounts) -> Suspicions:
    if goal.rule.is_adjusted:
        arms = goal.everyone
        none = 0 * arms.n
        past = Moments(arms.n, none, arms.sum_x, none, arms.var_x, none, none)
        yield (
            _log_evidence_of(evidence.contrast(past.at([0]), past, "mean")),
            f"The arms differ in what {goal.name} is adjusted by "
            f"({_by_variant(goal, past.merged().mean_y, ',.4g')}), which should be from before the "
            "test. Log each exposure before the variant can act, and adjust by nothing that it "
            "can change.",
        )


def _late_exposures(goal: GoalCounts) -> Suspicions:
    """More of one arm's users had an event just before their exposure, which chance forbids."""
    if not goal.total("early").any():
        return
    (early, either), users = goal.tallies["early"], goal.everyone.n
    # If all clocks are a little off, a true winner has more of them, but not for each conversion.
    by_user, by_event = (_between(goal, Moments.of_rate(early, n)) for n in (users, either))
    weaker = np.minimum(
        *(evidence.mixed_log_evidence(one, _EXPECTED_LIFT) for one in (by_user, by_event))
    )
    shares = _by_variant(goal, early.sum(axis=-1) / np.maximum(users.sum(axis=-1), 1))
    yield (
        weaker.max(where=by_user.difference * by_event.difference > 0, initial=0),
        f"The arms differ in how many users had an event of {goal.name} in the day before their "
        f"exposure, or dated years before ({shares}). Log each exposure at the same step in every "
        "arm, and each event with its own time.",
    )


def _silences(goal: GoalCounts) -> Suspicions:
    """Times without an arm's conversions, though the others' and its own users kept coming."""
    everyone, crowding = Timeline.of(goal.conversions), goal.run.phases[0].crowding
    edges = np.append(EARLIEST, everyone.times)

    def log_evidence(people: Timeline, later: int = 0) -> Floats:
        before, by_then, ever = people.until(spans - later)
        meanwhile, converted = np.maximum(by_then - before, 0), own.n.sum()
        others, alone = np.maximum(ever - meanwhile - converted, 0), max(converted / crowding, 1)
        return evidence.silence_log_evidence(alone, others / crowding, meanwhile / crowding)

    for place, (variant, own) in enumerate(zip(goal.run.compared, goal.conversions, strict=True)):
        # A silence may come before each of its buckets, and after the last.
        starts = np.append(EARLIEST, own.times)
        ends = edges[np.append(everyone.times.searchsorted(own.times), -1)]
        if goal.maturity.has_dates:  # A day's events are all at its end.
            ends -= _DAY
        spans = np.array([starts, ends, np.full_like(ends, edges[-1])])
        if not len(own.times) or (found := log_evidence(everyone)).max() < DOUBT:
            continue
        # An arm is also silent if it converts sooner or later, or gets no users.
        exposed = goal.exposures([variant])
        delay = quantile_of(goal.histograms("delays")[place], 0.5) * MICROSECONDS
        for later in (delay // 2, delay):  # That median is rounded up to a power of two.
            found = np.minimum(found, log_evidence(exposed, goal.rule.after + later))
        if ends[-1] - starts[-1] < min(_NIGHTLY_UPLOAD, goal.wait):  # They may yet come in time.
            found[-1] = min(found[-1], DOUBT)
        if found[at := int(found.argmax())] >= DOUBT:
            when = [f"from {datetime_of(int(starts[at]) + 1):%F %H:%M}"] if at else []
            if at < len(own.times):
                when.append(f"until {datetime_of(int(ends[at]) + 1):%F %H:%M}")
            yield (
                found[at],
                f"{variant} had no event of {goal.name} {' '.join(when)} UTC, while the other arms "
                "had. Mend the variant or its logging, and send what is missing, or choose other "
                "users with `start` or `end`.",
            )


def _silence_in_all(goal: GoalCounts) -> Suspicions:
    """It favours no arm, so it is only a doubt. But it hides both a gain and a harm."""
    everyone, crowding = Timeline.of(goal.conversions), goal.run.phases[0].crowding
    now = min(goal.maturity.watermark or EARLIEST, goal.run.run.end + (goal.rule.within or 0))
    if not len(everyone.times) or now - (last := int(everyone.times[-1])) < _LONG_WEEKEND:
        return
    medians = (quantile_of(one, 0.5) for one in goal.histograms("delays") if one)
    delay = goal.rule.after + max(medians) * MICROSECONDS
    days = [(day, own.total()) for phase in goal.run.phases for day, own in phase.by_day.items()]
    before = sum(users for day, users in days if day <= last // _DAY)
    since = sum(users for day, users in days if last // _DAY < day < (now - delay) // _DAY)
    own = max(everyone.n.sum() / crowding, 1)
    found = evidence.silence_log_evidence(own, np.maximum(before - own, 0), np.array(since))
    yield (
        min(float(found), DOUBT),
        f"No arm has had an event of {goal.name} since {datetime_of(last + 1):%F %H:%M} UTC, while "
        "users kept coming. Mend its logging and send what is missing, or set `end`.",
    )


def _lost_events(goal: GoalCounts, found: str) -> Suspicions:
    """Their arm is unknown, so they matter if they could be half of a gap between the arms."""
    arms = goal.everyone
    events = Moments.of_sums(np.array([arms.n, arms.n, *goal.tallies["events"], *[0 * arms.n] * 3]))
    for counted in (Moments.of_rate(arms.successes, arms.n), events):
        gap, users = _between(goal, counted, "mean"), arms.n.sum(axis=-1)
        behind = np.maximum(np.where(gap.difference < 0, users, users[0]), 1)
        matters = 2 * goal.maturity.lost * counted.sum_y.sum() / behind > abs(gap.difference)
        # No mixture has more evidence than this, so the doubt comes before any verdict.
        yield (
            np.nan_to_num(gap.difference**2 / gap.variance / 2).max(where=matters, initial=0),
            f"{found}, enough to explain how the arms differ. See the rejects and the warnings. "
            "Send them again as they should be, or give the goal a new name and conditions that "
            "take them in or leave them out, such as event=order|Order or not(missing(user)).",
        )


def _unequal_shares(
    goal: GoalCounts, flaw: str, fault: str, advice: str, by_over: float = 0
) -> Suspicions:
    """Of the arms' events that have the flaw. Each is a ratio over users."""
    if goal.total(flaw).any():
        n, products = goal.everyone.n, goal.tallies[f"{flaw}*"][0]
        arms = Moments.of_sums(
            np.array([n, n, *goal.tallies[flaw], *goal.tallies[FLAWS[flaw]], products])
        )
        found = _between(goal, arms, "ratio")
        shares = _by_variant(goal, goal.total(flaw) / np.maximum(goal.total(FLAWS[flaw]), 1))
        summary = f"{fault}, more often in one arm ({shares}). {advice}."
        yield _log_evidence_of(found, abs(found.difference) > by_over), summary


def _between(goal: GoalCounts, arms: Moments, measure: str = "rate") -> Contrast:
    """Each arm against the control, where a cluster's people may all count as one."""
    return evidence.contrast(arms.at([0]), arms, measure).widened(goal.run.phases[0].crowding)


def _log_evidence_of(found: Contrast, matters: Any = True) -> float:
    """That some arm differs from the control, among those where it matters."""
    return float(evidence.mixed_log_evidence(found, _EXPECTED_LIFT).max(where=matters, initial=0))


def _by_variant(goal: GoalCounts, values: Floats, style: str = ".1%") -> str:
    return ", ".join(
        f"{name} {one:{style}}" for name, one in zip(goal.run.compared, values, strict=True)
    )


def shares_in_words(shares: Shares) -> str:
    return ", ".join(f"{name} {share or 0:.1%}" for name, (_, share) in shares.items())


def _users_in(phases: Sequence[PhaseUsers], segment: Segment) -> Counter[str]:
    return sum((phase.by_segment.get(segment, Counter()) for phase in phases), Counter())


def undeclared(split: Split, phases: Sequence[PhaseUsers]) -> list[str]:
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
