"""Judging arms against their control: chances, evidence, the verdict and its sentence."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from stream_bayes.models.experiment.figures import ExperimentRow, Verdict, segment_name
from stream_bayes.models.experiment.maturity import Progress
from stream_bayes.models.experiment.measures import Measure
from stream_bayes.models.experiment.settings import Better, Goal
from stream_bayes.models.rate_rows import by_row, nullable
from stream_bayes.report import Group
from stream_bayes.settings import format_duration
from stream_bayes.stats.arrays import Floats, ratio
from stream_bayes.stats.compare import compare_betas, compare_discrete
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Contrast, MeanPrior, Moments, compare_normals
from stream_bayes.stats.priors import BetaPrior, Prior, arms_prior

_CHANCES = "chance_to_beat_control", "chance_best", "expected_loss"
_MOST_ARMS_AT_ONCE = 50
_COMPARISONS_TO_POOL = 20


class ArmComparison(NamedTuple):
    """The arms of one experiment, goal and segment: the control first, and any strays last."""

    groups: list[Group]
    compared: int
    """How many of the arms are no strays."""
    has_control: bool
    comparisons: int
    """How many of the experiment's comparisons on this goal could each name a winner."""
    blocked: bool = False
    is_primary: bool = True
    is_guardrail: bool = False
    planned_users: int | None = None
    """Only where the rule for a planned size judges."""
    margin: float | None = None
    """The plan's, in place of the goal's."""
    goals: int = 1
    """How many the plan is judged on."""
    lowest: float = 0
    """The lowest level that an arm can have."""
    wait: float | None = 0
    within: str | None = None
    since: datetime | None = None
    cap: float | None = None

    def is_judged(self, place: int) -> bool:
        return self.has_control and 0 < place < self.compared

    def threshold(self, found: Contrast, users: Floats, expected_lift: float) -> Floats:
        """The log evidence that decides, with that many mature users in all the compared arms."""
        if self.planned_users is None:
            return np.full_like(found.difference, evidence.log_threshold(self.comparisons))
        share = users / self.planned_users
        return evidence.planned_threshold(found, expected_lift, share, self.comparisons)


@dataclass
class GoalArms:
    """One goal's comparisons. The moments are arm × phase, with all their arms end to end."""

    measure: Measure
    arm_comparisons: Sequence[ArmComparison]
    everyone: Moments
    mature: Moments
    undone: "GoalArms | None" = None
    """The same with the dirt undone, if there is any. A verdict must hold for both."""

    def spans(self) -> Iterator[tuple[ArmComparison, slice, slice]]:
        """Each comparison, with the places of its arms, and of those that are no strays."""
        start = 0
        for comparison in self.arm_comparisons:
            end = start + len(comparison.groups)
            yield comparison, slice(start, end), slice(start, start + comparison.compared)
            start = end

    def per_arm(self, value_of: Callable[[ArmComparison], Any]) -> Any:
        return np.array([value_of(own) for own in self.arm_comparisons for _ in own.groups])

    def against_control(self, moments: Moments) -> Contrast:
        control = [span.start for own, span, _ in self.spans() for _ in own.groups]
        return self.measure.contrast(moments.at(np.array(control, int)), moments)

    @cached_property
    def found(self) -> Contrast:
        return self.against_control(self.mature)

    @cached_property
    def is_judged(self) -> list[bool]:
        return [own.is_judged(at) for own in self.arm_comparisons for at in range(len(own.groups))]

    def tested(self, expected_lift: float) -> dict[str, Floats]:
        """The mature users' evidence, and their always-valid interval."""
        thresholds = [
            own.threshold(self.found.at(span), self.mature.n[compared].sum((0, -1)), expected_lift)
            for own, span, compared in self.spans()
        ]
        threshold = np.concatenate(thresholds)
        tested = evidence.msprt(self.found, expected_lift, threshold)
        clean = (
            evidence.msprt(self.undone.found, expected_lift, threshold) if self.undone else tested
        )
        return tested._asdict() | {
            "difference_low": np.minimum(tested.difference_low, clean.difference_low),
            "difference_high": np.maximum(tested.difference_high, clean.difference_high),
            "log_threshold": threshold,
        }

    def lift_scale(self) -> float | None:
        """The lift's prior, fitted to a goal's experiments. None while they are too few."""
        lift, variance = self.found.log_lift, self.found.log_lift_variance
        usable = np.isfinite(lift + variance) & self.is_judged & ~self.per_arm(lambda c: c.blocked)
        if usable.sum() < _COMPARISONS_TO_POOL:
            return None
        return evidence.fit_lift_scale(lift[usable], variance[usable])

    def figures(self, whole: Moments, prior: Prior | MeanPrior | None) -> list[dict[str, Any]]:
        """Each arm's own. With no `prior`, one is fitted to each comparison."""
        if prior is None:
            fitted = (arms_prior(whole.successes[at], whole.n[at]) for _, _, at in self.spans())
            sizes = [len(own.groups) for own in self.arm_comparisons]
            alpha, beta = np.repeat([(one.alpha, one.beta) for one in fitted], sizes, axis=0).T
            prior = BetaPrior(alpha, beta, fitted=True)
        return self.measure.figures(whole, prior, self.per_arm(lambda own: own.lowest))


def analyze(
    arms: GoalArms,
    goal: Goal,
    prior: Prior | MeanPrior | None = None,
    lift_scale: float | None = None,
    *,
    with_chances: bool = True,
) -> list[list[ExperimentRow]]:
    """Each comparison's rows, as yet without sentences."""
    everyone, mature = arms.everyone.merged(), arms.mature.merged()
    standing, chances = arms.figures(everyone, prior), np.full((3, len(mature.n)), np.nan)
    if with_chances:  # They take most of the time, and no decision rests on them.
        chances = _chances(arms, goal.better, prior)
    spread = np.sqrt(mature.level(arms.measure.rule.measure)[1] + 0 * mature.var_y)
    columns = nullable(dict(zip(_CHANCES, chances, strict=True)) | {"mature_sd": spread})
    figures = by_row(columns | _against_control(arms, goal, lift_scale or goal.expected_lift))
    found = []
    for comparison, span, _ in arms.spans():
        rows = [
            ExperimentRow(
                group=group,
                **standing[at],
                **figures[at],
                measure=arms.measure.rule.measure,
                cap=comparison.cap,
                total=round(float(everyone.sum_y[at]), 6),
                mature_total=round(float(mature.sum_y[at]), 6),
                mature_trials=int(mature.n[at]),
                mature_successes=int(mature.successes[at]),
                waiting=int(everyone.n[at] - mature.n[at]),
                wait=comparison.wait,
                within=comparison.within,
                leads=[],
                since=comparison.since,
                stray=at - span.start >= comparison.compared,
                better=goal.better,
                margin=comparison.margin or goal.margin_share,
                verdict=None,
                summary=None,
            )
            for at, group in enumerate(comparison.groups, span.start)
        ]
        for row in rows[1 if comparison.has_control else 0 : comparison.compared]:
            row.verdict = "blocked" if comparison.blocked else _verdict(row)
            if row.verdict == "worse" and comparison.is_primary:
                row.harmful = row.is_past_margin if comparison.is_guardrail else True
        rows[0].compared = next((row.baseline for row in rows if row.baseline is not None), None)
        _rank_winners(rows, arms.measure, arms.mature.at(span))
        found.append(rows)
    return found


def verdict_sentence(
    row: ExperimentRow, control: ExperimentRow, small: float, progress: Progress
) -> str:
    """For a reader who is no statistician. Under the lift `small`, an effect hardly matters."""
    arm, base = row.group["variant"], control.group["variant"]
    among = f" for {segment}" if (segment := segment_name(row.group)) else ""
    nobody_converted = not (row.successes or control.successes)
    if row.verdict == "blocked":
        also = ", and nobody has converted" if nobody_converted else ""
        return f"No verdict on {arm}{among}: a check has failed, so a difference may be bias{also}."
    among = row.window + among
    opening = f"Too early to tell {arm} from {base}{among}:"
    if progress.is_over:
        opening = f"The test could not tell {arm} from {base}{among}:"
    if row.harmful and row.verdict == "undecided":
        return f"{arm} does far worse than {base}{among}: {row.effect}."
    if row.early_warning and row.verdict == "undecided":
        opening = f"Early warning on {arm}{among}: it does far worse than {base} so far. As yet,"
    if nobody_converted:
        return f"{opening} nobody has converted."
    if row.difference is None:
        return f"{opening} {_why_no_difference(row, control, progress.ended and not row.within)}"
    return _with_difference(row, base, among, opening, small)


def beside_other_segments(row: ExperimentRow, segments: Sequence[ExperimentRow]) -> str:
    """A verdict in one segment and none in another does not show that the two differ."""
    if row.relative_low is None or row.relative_high is None or len(segments) < 2:
        return ""
    apart = [
        segment_name(other.group)
        for other in segments
        if other.relative_low is not None and other.relative_high is not None
        if other.verdict != "blocked"
        if other.relative_low > row.relative_high or other.relative_high < row.relative_low
    ]
    if not apart:
        return " The other segments may have the same lift: none is shown to differ."
    more = f" and {len(apart) - 3} more" if len(apart) > 3 else ""
    return f" Its lift differs from that for {'; '.join(apart[:3])}{more}."


def _rank_winners(rows: Sequence[ExperimentRow], measure: Measure, mature: Moments) -> None:
    """Two winners' differences from the control may be from different phases."""
    winners = [place for place, row in enumerate(rows) if row.verdict == "better"]
    for place in winners if len(winners) > 1 else ():
        row = rows[place]
        ahead = measure.contrast(mature.at(winners), mature.at([place])).difference
        for other, lead in zip((rows[at] for at in winners), ahead, strict=True):
            shared = lead if np.isfinite(lead) else (row.difference or 0) - (other.difference or 0)
            if shared * (1 if row.better == "higher" else -1) > 0:
                row.leads.append(str(other.group["variant"]))


def _against_control(arms: GoalArms, goal: Goal, lift_scale: float) -> dict[str, list[Any]]:
    """They are None for an arm that is not judged."""
    found, columns = arms.found, arms.tested(goal.expected_lift)
    limits = arms.per_arm(lambda own: own.lowest), 1 if arms.measure.is_share else np.inf
    interval = [columns["difference_low"], columns["difference_high"]]
    low, high = np.clip(interval, *(limit - found.baseline for limit in limits))
    columns |= {
        "log_evidence": np.where(np.isnan(found.difference), np.nan, columns["log_evidence"]),
        "baseline": found.baseline,
        "compared": found.baseline + found.difference,
        "possible_low": low,
        "possible_high": high,
        "relative_low": ratio(low, np.abs(found.baseline)),
        "relative_high": ratio(high, np.abs(found.baseline)),
        "variance_left": found.variance_left * (1 if arms.measure.rule.is_adjusted else np.nan),
    }
    columns |= evidence.lift_posterior(found.log_lift, found.log_lift_variance, lift_scale)
    judged = nullable({name: np.where(arms.is_judged, columns[name], np.nan) for name in columns})

    bar = arms.per_arm(lambda own: evidence.log_threshold(own.comparisons * own.goals))
    margin = arms.per_arm(lambda own: own.is_guardrail * (own.margin or goal.margin_share or 0))
    harms = ~arms.per_arm(lambda own: own.blocked)
    for version in filter(None, (arms, arms.undone)):
        harms = harms & [
            evidence.is_harmful(among, goal.expected_lift, bar, goal.better == "higher", margin)
            for among in (version.found, version.against_control(version.everyone))
        ]
    harmful, warned = np.where(arms.is_judged, harms, np.array(None)).tolist()
    return judged | {"harmful": harmful, "early_warning": warned}


def _verdict(row: ExperimentRow) -> Verdict:
    low, high = row.difference_low, row.difference_high
    if low is None or high is None or low < 0 < high:
        return "undecided"
    return "better" if (high > 0) == (row.better == "higher") else "worse"


def _chances(arms: GoalArms, better: Better, prior: Prior | MeanPrior | None) -> Floats:
    """Each of _CHANCES for each arm, from the mature users."""
    mature, is_normal = arms.mature.merged(), arms.measure.has_sums or arms.measure.is_keyed
    rates = [] if is_normal else arms.figures(mature, prior)
    chances = np.full((3, len(mature.n)), np.nan)
    for comparison, span, compared in arms.spans():
        users, successes = mature.n[compared], mature.successes[compared].sum()
        if comparison.blocked:
            continue
        if is_normal or arms.mature.n[compared].any(axis=0).sum() > 1:
            has_variance = np.isfinite(arms.found.variance[compared][1:])
            if len(at := span.start + np.flatnonzero([True, *has_variance])) > 1:
                chances[:, at] = _normal_chances(arms.found.at(at), mature.n[at], better)
        # Until both outcomes are seen, they would be all prior.
        elif len(at := span.start + np.flatnonzero(users)) > 1 and 0 < successes < users.sum():
            chances[:, at] = _beta_chances([rates[place] for place in at], better)
            if not users[0]:
                chances[0, at] = np.nan
    chances[0, np.logical_not(arms.is_judged)] = np.nan
    return chances


def _normal_chances(found: Contrast, users: Floats, better: Better) -> Sequence[Floats]:
    gain = np.append(0, found.difference[1:] * (1 if better == "higher" else -1))
    # The differences share the control's error, so take that apart from each arm's own.
    shared = (found.variance[1:] * users[1:] / (users[0] + users[1:])).min()
    own = np.append(shared, found.variance[1:] - shared)
    if len(users) > _MOST_ARMS_AT_ONCE:
        return ndtr(gain / np.sqrt(own + shared)), np.nan * users, np.nan * users
    return compare_normals(gain, own)


def _beta_chances(rates: list[dict[str, Any]], better: Better) -> Sequence[Floats]:
    unknown: Floats = np.full(len(rates), np.nan)
    if len(rates) > _MOST_ARMS_AT_ONCE:
        # The cost grows with the square of the arms, so each meets the control alone.
        pairs = [_beta_chances([rates[0], rate], better)[0][1] for rate in rates]
        return np.array(pairs), unknown, unknown
    if "alpha" in rates[0]:
        alpha, beta = np.array([(rate["alpha"], rate["beta"]) for rate in rates]).T
        return compare_betas(alpha, beta) if better == "higher" else compare_betas(beta, alpha)
    if any(rate["posterior"] is None for rate in rates):
        return unknown, unknown, unknown
    points = np.array([point.rate for point in rates[0]["posterior"]])
    chances = np.array([[point.probability for point in rate["posterior"]] for rate in rates])
    if better == "higher":
        return compare_discrete(points, chances)
    return compare_discrete(1 - points[::-1], chances[:, ::-1])


def _with_difference(
    row: ExperimentRow, base: str | None, among: str, opening: str, small: float
) -> str:
    arm = row.group["variant"]
    if row.possible_low is None or row.possible_high is None:
        return f"{opening} {_why_no_interval(row)}"
    span = f"from {row.signed(row.possible_low)} to {row.signed(row.possible_high)}"
    if row.verdict != "undecided":
        return (
            f"{arm} is {row.verdict} than {base}{among}: {row.effect}. "
            f"The true difference is {span}. This holds however often you look."
        )
    if (row.possible_low, row.possible_high) != (row.difference_low, row.difference_high):
        return f"{opening} there are too few {'mature ' if row.waiting else ''}users."
    span += row.unit
    if row.relative_low is not None and row.relative_high is not None:
        largest = max(-row.relative_low, row.relative_high)
        if largest < small and not row.early_warning:
            return (
                f"Any difference between {arm} and {base}{among} is small: {span}, "
                f"which is within {math.ceil(1_000 * largest) / 1_000:.1%} of {base}."
            )
    return f"{opening} the difference may be anywhere {span}."


def _why_no_interval(row: ExperimentRow) -> str:
    if row.variance_left == 0:
        return (
            "what it is adjusted by predicts every outcome exactly. Adjust by something that was "
            "measured before the test."
        )
    if row.mature_sd is None and row.measure != "ratio":
        return "too few clusters make up most of the users."
    # Equal outcomes can leave a difference of a few bits.
    if row.measure == "ratio" and (row.mature_sd or abs(row.lift or 0) > 1e-9):
        return "too few users make up most of what it is divided by."
    return "the mature users all have the same outcome."


def _why_no_difference(row: ExperimentRow, control: ExperimentRow, is_cut_off: bool) -> str:
    if not (row.trials and control.trials):
        empty = (control if row.trials else row).group["variant"]
        return f"{empty} has no users, so nobody has converted there."
    if row.mature_trials and control.mature_trials:
        return {
            "ratio": "one arm has nothing to divide by.",
            "quantile": "too few users have events on both sides of that quantile.",
        }.get(row.measure, "they have mature users in no phase together.")
    arriving = "Set within for the goal, such as 7d, to compare what happens in that time."
    if row.wait is None:
        return (
            f"nobody is mature, since {control.group['variant']} has no conversion yet. {arriving}"
        )
    wait = format_duration(row.wait)
    if is_cut_off:
        return (
            "nobody is mature, since the goal stops counting at the test's end and a user needs "
            f"{wait} before that. Set within for the goal, such as 7d, so that it counts on."
        )
    some = row.mature_trials or control.mature_trials
    found = "one arm has no mature user" if some else "nobody is mature"
    later = "If the events are complete up to a later time, give it with --as-of TIME."
    if row.within:
        return f"{found}, since a user waits {wait} after exposure. {later}"
    return (
        f"{found}, since conversions are still arriving, so a user waits {wait} after exposure. "
        f"{arriving} {later}"
    )
