"""One decision for an experiment, from its verdicts on every goal, and the reason in words."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from stream_bayes.buckets import DAY
from stream_bayes.models.experiment.figures import Decision, ExperimentRow, Split
from stream_bayes.models.experiment.plan import Plan
from stream_bayes.models.experiment.rules import Run
from stream_bayes.models.experiment.sentences import effect, segment_name
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS, datetime_of, parse_duration
from stream_bayes.stats.arrays import Integers

# MERGED: How far an experiment is through its plan, and when it should be done.

_DAY = DAY * MICROSECONDS
_PACE_OVER = 7 * _DAY
_FURTHEST = 3_650 * _DAY


class Arrivals(NamedTuple):
    """The users who had been exposed by each time."""

    times: Integers
    users: Integers

    def per_day(self, now: int) -> float | None:
        """Over the last week, or since the first user."""
        if not len(self.times) or now <= (since := max(now - _PACE_OVER, int(self.times[0]))):
            return None
        before = self.users[np.searchsorted(self.times, since, "right") - 1]
        return float(self.users[-1] - before) * _DAY / (now - since) or None

    def time_of(self, users: int, now: int) -> int | None:
        """When there were that many, or will be at this pace."""
        if len(self.users) and self.users[-1] >= users:
            return int(self.times[np.searchsorted(self.users, users)])
        pace = self.per_day(now)
        ahead = (users - self.users[-1]) / pace * _DAY if pace else np.inf
        return now + int(ahead) if ahead < _FURTHEST else None


class Progress(NamedTuple):
    ended: bool = False
    is_final: bool = False
    """Whether every goal's window has closed too."""
    users_to_go: int | None = None
    ends_at: datetime | None = None
    too_soon: str | None = None
    """Why, while `min_duration` has not passed."""

    @property
    def is_over(self) -> bool:
        return self.is_final or self.users_to_go == 0


def progress_of(
    plan: Plan,
    run: Run,
    arrivals: Callable[[], Arrivals],
    *,
    now: int | None,
    mature: int,
    wait: int,
    longest_window: int,
    is_final: bool,
) -> Progress:
    """`now`, `mature` and `wait` are the primary goal's watermark, mature users and wait."""
    to_go = None if plan.planned_users is None else max(plan.planned_users - mature, 0)
    earliest = EARLIEST
    if plan.min_duration:
        start = run.start if run.start > EARLIEST else min(arrivals().times[:1], default=now or 0)
        earliest = int(start) + parse_duration(plan.min_duration)
    ends = [run.end + longest_window] if run.end < LATEST else []
    if plan.planned_users and now is not None:
        full = arrivals().time_of(plan.planned_users, now)
        ends += [] if full is None else [max(full + wait, earliest)]
    too_soon = None
    if plan.min_duration and (now is None or now < earliest):
        until = "" if now is None else f", until {datetime_of(earliest):%F %H:%M} UTC"
        too_soon = f"the test must run for at least {plan.min_duration}{until}"
    return Progress(
        ended=now is not None and now >= run.end,
        is_final=is_final,
        users_to_go=to_go,
        ends_at=datetime_of(round(min(ends), -6)) if ends else None,
        too_soon=too_soon,
    )


class Conclusion(NamedTuple):
    decision: Decision
    winner: str | None
    harmful: list[str]
    summary: str


class _Variant(NamedTuple):
    name: str
    primary: ExperimentRow
    others: list[ExperimentRow]

    @property
    def harms(self) -> list[ExperimentRow]:
        return [row for row in (self.primary, *self.others) if row.harmful]

    @property
    def losses(self) -> list[ExperimentRow]:
        return self.harms or [row for row in self.others if row.verdict == "worse"]

    @property
    def unproven(self) -> list[ExperimentRow]:
        """The goals on which more harm than their margin is still possible."""
        return [row for row in self.others if row.margin and not _rules_out(row, gain=False)]


def why_blocked(split: Split) -> str | None:
    if split.ramp_day:
        return (
            f"the split changed on {split.ramp_day}, so the variants hold users from different "
            "times. Declare the ramp's phases, as the warning shows."
        )
    if not (split.split_mismatch or split.broken_segments):
        return None
    among = "" if split.split_mismatch else _listed(map(segment_name, split.broken_segments))
    return (
        f"users are not split as planned{among and ' for ' + among}, so any difference may be "
        "bias. Mend the assignment or the logging, or declare the split that was meant."
    )


def decide(
    rows: Iterable[ExperimentRow], primary: str, progress: Progress, blocked: str | None = None
) -> Conclusion:
    """`rows` are the experiment's for all segments together."""
    by_variant: dict[str, dict[str | None, ExperimentRow]] = defaultdict(dict)
    for row in rows:
        if row.harmful is not None:  # The control and strays are not judged.
            by_variant[str(row.group["variant"])][row.group["goal"]] = row
    variants = [
        _Variant(name, goals.pop(primary), [*goals.values()])
        for name, goals in by_variant.items()
        if primary in goals
    ]
    harmful = [one for one in variants if one.harms]
    names = [one.name for one in harmful]
    if blocked:
        return Conclusion("blocked", None, names, f"Do not trust these results: {blocked}")
    if not variants:
        return Conclusion("wait", None, [], f"Wait: nothing can be compared on {primary} yet.")
    if len(harmful) == len(variants):
        return Conclusion("roll_back", None, names, f"Roll back: {_losses(harmful)}.")
    decision, winner, summary = _among_the_rest([v for v in variants if not v.harms], progress)
    if harmful:
        summary += f" Stop {_listed(names)}: {_losses(harmful)}."
    warned = [
        f"{one.name} on {row.group['goal']}"
        for one in variants
        for row in (one.primary, *one.others)
        if row.early_warning and not one.harms
    ]
    if warned and not progress.ended:
        summary += f" Early warning: {_listed(warned)} looks far worse so far, or is slower."
    return Conclusion(decision, winner, names, summary)


def _among_the_rest(
    variants: Sequence[_Variant], progress: Progress
) -> tuple[Decision, str | None, str]:
    goal = variants[0].primary.group["goal"]
    better = [one for one in variants if one.primary.verdict == "better"]
    better.sort(key=lambda one: -abs(one.primary.difference or 0))
    if progress.too_soon:
        so_far = f" So far, {better[0].name} is better on {goal}." if better else ""
        return "wait", None, f"Wait: {progress.too_soon}.{so_far}"
    candidates = [one for one in better if not one.losses]
    for one in candidates:
        if not one.unproven:
            return "ship", one.name, _why_ship(one)
    if candidates:
        name, rows = candidates[0].name, candidates[0].unproven
        harms = _listed(f"{row.group['goal']} worse by over {_share(row.margin)}" for row in rows)
        no_more = " The test is over, so judge that risk yourself." * progress.is_final
        return "wait", None, f"Wait: {name} is better on {goal}, but may make {harms}.{no_more}"
    trade_off = better and f"{better[0].name} is better on {goal}, but {_losses(better[:1], 'it')}"
    if progress.is_over:
        how = "has ended" if progress.is_final else "has reached its planned size"
        found = trade_off or f"no variant is shown to be better on {goal}"
        detail = _closest(variants) * (not better)
        return "keep_control", None, f"Keep the control: the test {how}, and {found}.{detail}"
    if all(_rules_out(one.primary, gain=True) for one in variants):
        margin = _share(variants[0].primary.margin)
        found = f"no variant improves {goal} by as much as {margin}, the least that would matter"
        return "keep_control", None, f"Keep the control: {found}."
    to_go = f" Users to go: {progress.users_to_go:,}." if progress.users_to_go else ""
    if trade_off:
        return "wait", None, f"Wait, or weigh one goal against the other: {trade_off}.{to_go}"
    found = f"no variant is shown to be better on {goal} yet.{_closest(variants)}"
    if losers := [one for one in variants if one.losses]:
        found += f" Meanwhile, {_losses(losers)}."
    return "wait", None, f"Wait: {found}{to_go}"


def _why_ship(winner: _Variant) -> str:
    row = winner.primary
    by = "by" if row.better == "higher" else "which changes by"
    summary = f"Ship {winner.name}: it is better on {row.group['goal']}, {by} {effect(row)}"
    summary += ", and no other goal is shown to be worse." if winner.others else "."
    if row.lift_map is not None and not row.defies_lift_prior:
        summary += f" Allowing for luck, the most probable lift is {row.lift_map:+,.1%}."
    return summary


def _closest(variants: Sequence[_Variant]) -> str:
    """What is still possible for the variant that leads."""
    sign = 1 if variants[0].primary.better == "higher" else -1
    row = max((one.primary for one in variants), key=lambda row: sign * (row.difference or 0))
    if row.relative_low is None or row.relative_high is None or row.relative_low <= -1:
        return f" {row.summary}" if row.summary and not row.early_warning else ""
    span = f"from {row.relative_low:+,.1%} to {row.relative_high:+,.1%}"
    return f" The true lift of {row.group['variant']} is somewhere {span}."


def _rules_out(row: ExperimentRow, *, gain: bool) -> bool:
    """Whether the interval leaves no room for a gain, or else a harm, as large as the margin."""
    if row.margin is None or row.relative_low is None or row.relative_high is None:
        return False
    is_upward = gain == (row.better == "higher")
    return (row.relative_high if is_upward else -row.relative_low) < row.margin


def _losses(variants: Iterable[_Variant], subject: str | None = None) -> str:
    def on(row: ExperimentRow) -> str:
        return f"{row.group['goal']} ({effect(row)})"

    clauses = (f"{subject or v.name} is worse on {_listed(map(on, v.losses))}" for v in variants)
    return _listed(clauses, "; ", "; ")


def _listed(phrases: Iterable[str], joint: str = ", ", last_joint: str = " and ") -> str:
    most, (*first, last) = 4, phrases
    if len(first) > most:
        first, last = first[:most], f"{len(first) + 1 - most} more"
    return joint.join(first) + last_joint * bool(first) + last


def _share(margin: float | None) -> str:
    return f"{100 * (margin or 0):.6g}%"
