"""Whether an experiment's log can bear a decision: its split, and the events of each goal.

A check that fails says what to mend, and blocks its goal's verdicts, or those of every goal. A
check can be slower than a false verdict, so the decision also waits while one is in doubt.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_bayes.buckets import DAY, HOUR
from stream_bayes.models.experiment.figures import Check, Split
from stream_bayes.models.experiment.maturity import Timeline, quantile_of
from stream_bayes.models.experiment.splits import PhaseUsers, split_checks
from stream_bayes.models.experiment.tables import FLAWS
from stream_bayes.settings import EARLIEST, MICROSECONDS, datetime_of
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import DOUBT, Contrast, Moments

if TYPE_CHECKING:
    from stream_bayes.models.experiment.arms import GoalCounts

_TWINS_BY_CHANCE, _FEWEST_BAD_AMOUNTS = 0.01, 5
_ODDS, _EXPECTED_LIFT = 100, 0.1
_DOUBLINGS, _OUTSIZED_SHARE, _OUTSIZED_RATIO = 6, 0.1, 5
"""Cents are 6.6 doublings from dollars, and a yearly price is only 3.6 from a monthly one."""
_DAY = DAY * MICROSECONDS
_NIGHTLY_UPLOAD, _LONG_WEEKEND = 36 * HOUR * MICROSECONDS, 4 * _DAY
DATES_NEED_A_DAY = "events have a date and no time, so it must be 1d or more. Or send their times."

Suspicions = Iterator[tuple[float, str]]
"""Each fault that a check suspects: the log evidence, and what it is and how to mend it."""


def run_checks(
    split: Split, phases: Sequence[PhaseUsers], goals: Sequence[GoalCounts]
) -> list[Check]:
    checks = split_checks(split, phases)
    due = [(goal.name, *test) for goal in goals for test in _tests_of(goal)]
    variants = len(split.shares) - len(split.strays)
    bar = np.log(_ODDS * max(variants - 1, 1) * max(len(due), 1))
    for goal, name, otherwise, suspicions in due:
        log_evidence, fault = max(suspicions, default=(0, ""))
        summary = fault if log_evidence >= DOUBT else otherwise
        checks.append(Check.of(name, goal, summary, log_evidence >= bar, log_evidence))
    return checks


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
    if goal.total(goal.flaw).sum() == goal.total("events").sum() >= _FEWEST_BAD_AMOUNTS:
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
