"""One decision for an experiment, from its verdicts and its progress, and the reason in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stream_bayes.models.experiment.figures import Check, Decision, ExperimentRow
from stream_bayes.models.experiment.maturity import Progress

_MOST_LISTED = 4
_Ruling = tuple[Decision, str | None, str]
"""A decision, its winner, and its reason."""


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
    def rows(self) -> list[ExperimentRow]:
        return [self.primary, *self.others]

    @property
    def harms(self) -> list[ExperimentRow]:
        return [row for row in self.rows if row.harmful]

    @property
    def losses(self) -> list[ExperimentRow]:
        return self.harms or [row for row in self.others if row.is_past_margin]

    @property
    def unripe(self) -> list[ExperimentRow]:
        """The other goals of which it is too early to say that they are unharmed."""
        return [row for row in self.others if row.difference is None or row.early_warning]

    @property
    def unproven(self) -> list[ExperimentRow]:
        """The goals on which more harm than their margin is still possible."""
        return [row for row in self.others if row.margin and not _rules_out(row, gain=False)]

    @property
    def in_doubt(self) -> list[ExperimentRow]:
        """The goals that keep it from shipping as no worse."""
        return [row for row in self.rows if not _is_shown_no_worse(row)]


def decide(
    rows: Iterable[ExperimentRow],
    primary: str,
    progress: Progress,
    checks: Sequence[Check] = (),
    unheard: str | None = None,
    aim: str = "better",
) -> Conclusion:
    """`rows` are for all segments together. `unheard` says why a goal has no events, if so."""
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
    if failed := [check for check in checks if check.failed]:
        first, *others = failed
        more = (
            f" Also failed: {_listed(dict.fromkeys(one.name for one in others))}." if others else ""
        )
        summary = f"Do not trust these results. {first.summary}{more}"
        return Conclusion("blocked", None, names, summary)
    if not variants:
        return Conclusion("wait", None, [], f"Wait: nothing can be compared on {primary} yet.")
    doubts = (f"the check {one.name} is in doubt. {one.summary}" for one in checks if one.in_doubt)
    if reason := unheard or next(doubts, None):
        so_far = f" So far, {_losses(harmful)}." if harmful else ""
        return Conclusion("wait", None, [], f"Wait: {reason}{so_far}")
    if len(harmful) == len(variants):
        summary = f"Roll back: {_losses(harmful)}.{_unlogged(harmful)}"
        return Conclusion("roll_back", None, names, summary)
    rule = _no_worse if aim == "no_worse" else _among_the_rest
    decision, winner, summary = rule([v for v in variants if not v.harms], progress)
    if harmful:
        summary += f" Stop {_listed(names)}: {_losses(harmful)}."
    summary += _unlogged(arm for arm in variants if arm.harms or arm.name == winner)
    warned = [
        f"{arm.name} on {row.goal_in_words}"
        for arm in variants
        for row in arm.rows
        if row.early_warning and not arm.harms
    ]
    if warned and not progress.ended:
        summary += f" Early warning: {_listed(warned)} looks far worse so far, or is slower."
    return Conclusion(decision, winner, names, summary)


def leading(rows: Iterable[ExperimentRow], winner: str | None = None) -> ExperimentRow | None:
    """Of one goal's rows, the winner's, or else the one that is furthest ahead of the control."""
    judged = (row for row in rows if row.difference is not None and row.verdict != "blocked")
    return max(judged, key=lambda row: (row.group["variant"] == winner, _gain(row)), default=None)


def _unlogged(variants: Iterable[_Variant]) -> str:
    """Until its first event, an arm that is not logged leaves the log of one that has none."""
    silent = (
        f"{'the control' if row.successes else arm.name} has no event of {row.group['goal']} at all"
        for arm in variants
        for row in arm.rows
        if (row.harmful or row.verdict != "undecided") and not (row.successes and row.baseline)
    )
    return next((f" But {one}: look at its logging too." for one in silent), "")


def _gain(row: ExperimentRow) -> float:
    return (row.difference or 0) * (1 if row.better == "higher" else -1)


def _no_worse(variants: Sequence[_Variant], progress: Progress) -> _Ruling:
    if progress.too_soon:
        return "wait", None, f"Wait: {progress.too_soon}."
    candidates = [arm for arm in variants if not arm.losses]
    if not candidates:
        return "keep_control", None, f"Keep the control: {_losses(variants)}."
    candidates.sort(key=lambda arm: (len(arm.in_doubt), -_gain(arm.primary)))
    arm = candidates[0]
    if not arm.in_doubt:
        bounds = (
            f"{_share(row.margin)} on {row.goal_in_words} ({row.span})"
            for row in arm.rows
            if row.margin
        )
        return "ship", arm.name, f"Ship {arm.name}: any harm is under {_listed(bounds)}."
    doubts = (
        f"by over {_share(row.margin)} on {row.goal_in_words}"
        if row.margin
        else f"on {row.goal_in_words}"
        for row in arm.in_doubt
    )
    found = f"{arm.name} may still be worse {_listed(doubts)}"
    if progress.is_over:
        return "keep_control", None, f"Keep the control: the test is over, and {found}."
    return "wait", None, f"Wait: {found}."


def _is_shown_no_worse(row: ExperimentRow) -> bool:
    if row.difference is None or row.early_warning:
        return False
    if not row.margin:
        return True
    # A rise is held against a level that is itself uncertain, so its interval reaches further.
    lift = row.lift or 0
    reach = ((row.relative_high or 0) - lift) * (1 + row.margin)
    return _rules_out(row, gain=False) and (row.better == "higher" or lift + reach < row.margin)


def _among_the_rest(variants: Sequence[_Variant], progress: Progress) -> _Ruling:
    goal = variants[0].primary.goal_in_words
    better = [arm for arm in variants if arm.primary.verdict == "better"]
    names = {arm.name for arm in better if not arm.losses}
    better.sort(
        key=lambda arm: (-len(names & {*arm.primary.leads}), -abs(arm.primary.difference or 0))
    )
    if progress.too_soon:
        so_far = f" So far, {better[0].name} is better on {goal}." if better else ""
        return "wait", None, f"Wait: {progress.too_soon}.{so_far}"
    candidates = [arm for arm in better if not arm.losses]
    for arm in candidates:
        if not (arm.unproven or arm.unripe):
            return "ship", arm.name, _why_ship(arm)
    if candidates:
        return "wait", None, _why_not_yet(candidates[0], progress)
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


def _why_not_yet(arm: _Variant, progress: Progress) -> str:
    opening = f"Wait: {arm.name} is better on {arm.primary.goal_in_words}, but"
    no_more = " The test is over, so judge that risk yourself." if progress.is_final else ""
    if rows := arm.unripe:
        goals = _listed(row.goal_in_words for row in rows)
        why = f" {rows[0].summary}" if rows[0].summary else ""
        return f"{opening} it is too early to judge {goals}.{no_more or why}"
    harms = (f"{row.goal_in_words} worse by over {_share(row.margin)}" for row in arm.unproven)
    return f"{opening} may make {_listed(harms)}.{no_more}"


def _why_ship(winner: _Variant) -> str:
    row = winner.primary
    by = "by" if row.better == "higher" else "which changes by"
    summary = (
        f"Ship {winner.name}: it is better on {row.goal_in_words}, {by} {row.effect} ({row.span})"
    )
    if tolerated := [one.goal_in_words for one in winner.others if one.verdict == "worse"]:
        summary += f". It is worse on {_listed(tolerated)}, but by less than the margin."
    else:
        summary += ", and no other goal is shown to be worse." if winner.others else "."
    if row.lift_map is not None and not row.defies_lift_prior:
        summary += f" Allowing for luck, the most probable lift is {row.lift_map:+,.1%}."
    return summary


def _closest(variants: Sequence[_Variant]) -> str:
    """What is still possible for the variant that leads."""
    row = max((arm.primary for arm in variants), key=_gain)
    if row.relative_low is None or row.relative_high is None or row.relative_low <= -1:
        return f" {row.summary}" if row.summary and not row.early_warning else ""
    return f" The true lift of {row.group['variant']} is somewhere {row.span}."


def _rules_out(row: ExperimentRow, *, gain: bool) -> bool:
    """Whether the interval leaves no room for a gain, or else a harm, as large as the margin."""
    if row.margin is None or row.relative_low is None or row.relative_high is None:
        return False
    is_upward = gain == (row.better == "higher")
    return (row.relative_high if is_upward else -row.relative_low) < row.margin


def _losses(variants: Iterable[_Variant], subject: str | None = None) -> str:
    def on(row: ExperimentRow) -> str:
        span = f"; {row.span}" if row.verdict == "worse" else ""
        return f"{row.goal_in_words} ({row.effect}{span})"

    clauses = (f"{subject or v.name} is worse on {_listed(map(on, v.losses))}" for v in variants)
    return _listed(clauses, "; ", "; ")


def _listed(phrases: Iterable[str], joint: str = ", ", last_joint: str = " and ") -> str:
    *first, last = phrases
    if len(first) > _MOST_LISTED:
        first, last = first[:_MOST_LISTED], f"{len(first) + 1 - _MOST_LISTED} more"
    return joint.join(first) + last_joint + last if first else last


def _share(margin: float | None) -> str:
    return f"{100 * (margin or 0):.6g}%"
