"""One decision for an experiment, from its verdicts and its progress, and the reason in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from stream_bayes.buckets import DAY
from stream_bayes.models.experiment.figures import Decision, ExperimentRow, Split, segment_name
from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.arrays import Integers

_DAY = DAY * MICROSECONDS
_PACE_OVER = 7 * _DAY
_FURTHEST = 3_650 * _DAY
_MOST_LISTED = 4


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
    among = ""
    if not split.split_mismatch:
        among = f" for {_listed(map(segment_name, split.broken_segments))}"
    return (
        f"users are not split as planned{among}, so any difference may be "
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
    harmful = [arm for arm in variants if arm.harms]
    names = [arm.name for arm in harmful]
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
        f"{arm.name} on {row.group['goal']}"
        for arm in variants
        for row in (arm.primary, *arm.others)
        if row.early_warning and not arm.harms
    ]
    if warned and not progress.ended:
        summary += f" Early warning: {_listed(warned)} looks far worse so far, or is slower."
    return Conclusion(decision, winner, names, summary)


def _among_the_rest(
    variants: Sequence[_Variant], progress: Progress
) -> tuple[Decision, str | None, str]:
    goal = variants[0].primary.group["goal"]
    better = [arm for arm in variants if arm.primary.verdict == "better"]
    better.sort(key=lambda arm: -abs(arm.primary.difference or 0))
    if progress.too_soon:
        so_far = f" So far, {better[0].name} is better on {goal}." if better else ""
        return "wait", None, f"Wait: {progress.too_soon}.{so_far}"
    candidates = [arm for arm in better if not arm.losses]
    for arm in candidates:
        if not arm.unproven:
            return "ship", arm.name, _why_ship(arm)
    if candidates:
        name, rows = candidates[0].name, candidates[0].unproven
        harms = _listed(f"{row.group['goal']} worse by over {_share(row.margin)}" for row in rows)
        no_more = " The test is over, so judge that risk yourself." if progress.is_final else ""
        return "wait", None, f"Wait: {name} is better on {goal}, but may make {harms}.{no_more}"
    trade_off = None
    if better:
        trade_off = f"{better[0].name} is better on {goal}, but {_losses(better[:1], 'it')}"
    if progress.is_over:
        how = "has ended" if progress.is_final else "has reached its planned size"
        found = trade_off or f"no variant is shown to be better on {goal}"
        detail = "" if better else _closest(variants)
        return "keep_control", None, f"Keep the control: the test {how}, and {found}.{detail}"
    if all(_rules_out(arm.primary, gain=True) for arm in variants):
        margin = _share(variants[0].primary.margin)
        found = f"no variant improves {goal} by as much as {margin}, the least that would matter"
        return "keep_control", None, f"Keep the control: {found}."
    to_go = f" Users to go: {progress.users_to_go:,}." if progress.users_to_go else ""
    if trade_off:
        return "wait", None, f"Wait, or weigh one goal against the other: {trade_off}.{to_go}"
    found = f"no variant is shown to be better on {goal} yet.{_closest(variants)}"
    if losers := [arm for arm in variants if arm.losses]:
        found += f" Meanwhile, {_losses(losers)}."
    return "wait", None, f"Wait: {found}{to_go}"


def _why_ship(winner: _Variant) -> str:
    row = winner.primary
    by = "by" if row.better == "higher" else "which changes by"
    summary = f"Ship {winner.name}: it is better on {row.group['goal']}, {by} {row.effect}"
    summary += ", and no other goal is shown to be worse." if winner.others else "."
    if row.lift_map is not None and not row.defies_lift_prior:
        summary += f" Allowing for luck, the most probable lift is {row.lift_map:+,.1%}."
    return summary


def _closest(variants: Sequence[_Variant]) -> str:
    """What is still possible for the variant that leads."""
    sign = 1 if variants[0].primary.better == "higher" else -1
    row = max((arm.primary for arm in variants), key=lambda row: sign * (row.difference or 0))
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
        return f"{row.group['goal']} ({row.effect})"

    clauses = (f"{subject or v.name} is worse on {_listed(map(on, v.losses))}" for v in variants)
    return _listed(clauses, "; ", "; ")


def _listed(phrases: Iterable[str], joint: str = ", ", last_joint: str = " and ") -> str:
    *first, last = phrases
    if len(first) > _MOST_LISTED:
        first, last = first[:_MOST_LISTED], f"{len(first) + 1 - _MOST_LISTED} more"
    return joint.join(first) + last_joint + last if first else last


def _share(margin: float | None) -> str:
    return f"{100 * (margin or 0):.6g}%"
