"""Judging arms against their control."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from stream_bayes.models.experiment.figures import ExperimentRow, Verdict
from stream_bayes.models.experiment.goals import Better, Goal
from stream_bayes.models.experiment.rules import GoalRule, Measure
from stream_bayes.models.rate_rows import by_row, nullable, rate_figures
from stream_bayes.report import Group
from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats import evidence, normal
from stream_bayes.stats.arrays import Floats, ratio
from stream_bayes.stats.compare import Comparison, compare_betas, compare_discrete
from stream_bayes.stats.moments import Contrast, Moments, contrast
from stream_bayes.stats.normal import MeanPrior, compare_normals
from stream_bayes.stats.priors import BetaPrior, Prior, arms_prior

# MERGED: The chance that an arm beats the control or is best, and what choosing it may lose.

NO_CHANCES = dict.fromkeys(("chance_to_beat_control", "chance_best", "expected_loss"))
_MOST_ARMS_AT_ONCE = 50

Chances = dict[int, dict[str, Any]]
"""By the arm's place, for those that have any. The control's is 0."""


def beta_chances(rates: list[dict[str, Any]], better: Better) -> Chances:
    """From the arms' posteriors. Until both outcomes are seen, they would be all prior."""
    places = [place for place, rate in enumerate(rates) if rate["trials"]]
    conversions, users = (sum(rate[name] for rate in rates) for name in ("successes", "trials"))
    if len(places) < 2 or conversions in (0, users):
        return {}
    return _by_place(places, _compare([rates[place] for place in places], better))


def normal_chances(difference: Floats, variance: Floats, users: Floats, better: Better) -> Chances:
    """From each arm's difference to the control, and that difference's variance."""
    others = 1 + np.flatnonzero(np.isfinite(variance[1:]))
    if not len(others):
        return {}
    places = [0, *others.tolist()]
    gain = np.append(0, difference[others] * (1 if better == "higher" else -1))
    # The differences share the control's error, so take that apart from each arm's own.
    shared = (variance[others] * users[others] / (users[0] + users[others])).min()
    own = np.append(shared, variance[others] - shared)
    if len(places) > _MOST_ARMS_AT_ONCE:
        unknown = np.full(len(places), np.nan)
        return _by_place(places, Comparison(ndtr(gain / np.sqrt(own + shared)), unknown, unknown))
    return _by_place(places, compare_normals(gain, own))


def _by_place(places: list[int], found: Comparison) -> Chances:
    rows = by_row(nullable(dict(zip(NO_CHANCES, found, strict=True))))
    return dict(zip(places, rows, strict=True))


def _compare(rates: list[dict[str, Any]], better: Better) -> Comparison:
    unknown: Floats = np.full(len(rates), np.nan)
    if len(rates) > _MOST_ARMS_AT_ONCE:
        # The cost grows with the square of the arms, so each meets the control alone.
        pairs = [_compare([rates[0], rate], better).chance_to_beat_first[1] for rate in rates]
        return Comparison(np.array(pairs), unknown, unknown)
    if "alpha" in rates[0]:
        alpha, beta = np.array([(rate["alpha"], rate["beta"]) for rate in rates]).T
        return compare_betas(alpha, beta) if better == "higher" else compare_betas(beta, alpha)
    if any(rate["posterior"] is None for rate in rates):
        return Comparison(unknown, unknown, unknown)
    points = np.array([point.rate for point in rates[0]["posterior"]])
    chances = np.array([[point.probability for point in rate["posterior"]] for rate in rates])
    if better == "higher":
        return compare_discrete(points, chances)
    return compare_discrete(1 - points[::-1], chances[:, ::-1])


# MERGED: An arm's own figures for a count, a sum or a ratio. They have the names that a rate's
# MERGED: have.

_WHOLE_NUMBERS = ("trials", "successes", "trials_to_fade")


def mean_columns(arms: Moments, measure: Measure, prior: MeanPrior) -> dict[str, list[Any]]:
    mle, variance = arms.measured(measure)
    found = normal.estimates(prior, mle, variance, arms.n)
    if measure == "count":
        found = found._replace(low=np.maximum(found.low, 0))
    influence = normal.influence(prior, variance, arms.n, found)
    counts = {"trials": arms.n, "successes": arms.successes}
    columns = nullable(counts | found._asdict() | influence._asdict())
    return columns | {name: [*map(int, columns[name])] for name in _WHOLE_NUMBERS}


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
    wait: int = 0
    """In microseconds."""
    since: datetime | None = None
    is_primary: bool = True
    planned_users: int | None = None
    """Only where the rule for a planned size judges."""

    def is_judged(self, place: int) -> bool:
        return self.has_control and 0 < place < self.compared


class GoalArms(NamedTuple):
    """One goal's comparisons. The moments are arm × phase, with all their arms end to end."""

    rule: GoalRule
    """What the counts follow."""
    arm_comparisons: Sequence[ArmComparison]
    everyone: Moments
    mature: Moments

    def spans(self) -> list[slice]:
        ends = np.cumsum([0, *(len(one.groups) for one in self.arm_comparisons)]).tolist()
        return [*map(slice, ends, ends[1:])]

    def per_arm(self, by_comparison: Sequence[Any]) -> Any:
        return np.repeat(by_comparison, [len(one.groups) for one in self.arm_comparisons])

    def against_control(self, moments: Moments) -> Contrast:
        control = self.per_arm([span.start for span in self.spans()])
        return contrast(moments.at(control), moments, self.rule.measure)


def threshold_of(
    comparison: ArmComparison, found: Contrast, users: Floats, expected_lift: float
) -> Floats:
    """The log evidence that decides, with that many mature users in all the compared arms."""
    if comparison.planned_users is None:
        return np.full_like(found.difference, evidence.log_threshold(comparison.comparisons))
    z = evidence.bound(users, comparison.planned_users, comparison.comparisons)
    return evidence.threshold_at(z, found, expected_lift)


def pooled_lift_scale(arms: GoalArms) -> float | None:
    """The lift's prior, fitted to a goal's experiments. None while they are too few."""
    found = arms.against_control(arms.mature)
    usable = np.isfinite(found.log_lift + found.log_lift_variance) & [
        one.is_judged(place) and not one.blocked
        for one in arms.arm_comparisons
        for place in range(len(one.groups))
    ]
    if usable.sum() < _COMPARISONS_TO_POOL:
        return None
    return normal.fit_lift_scale(found.log_lift[usable], found.log_lift_variance[usable])


def analyze(
    arms: GoalArms,
    goal: Goal,
    prior: Prior | None = None,
    goals: int = 1,
    lift_scale: float | None = None,
    *,
    with_chances: bool = True,
) -> list[list[ExperimentRow]]:
    """Each comparison's rows, as yet without sentences. `prior` is for a rate."""
    everyone, mature = arms.everyone.merged(), arms.mature.merged()
    standing = _own_figures(arms, everyone, goal, prior)
    found = arms.against_control(arms.mature)
    against = _against_control(arms, found, goal, goals, lift_scale or goal.expected_lift)
    rows: list[list[ExperimentRow]] = []
    spreads = nullable({"sd": np.sqrt(mature.measured(arms.rule.measure)[1])})["sd"]
    posteriors = standing
    if with_chances and not arms.rule.has_sums and (everyone.n != mature.n).any():
        posteriors = _own_figures(arms, mature, goal, prior)
    for comparison, span in zip(arms.arm_comparisons, arms.spans(), strict=True):
        compared = slice(span.start, span.start + comparison.compared)
        if not with_chances:  # They take most of the time, and no decision rests on them.
            chances = {}
        elif arms.rule.has_sums or arms.mature.n[compared].any(axis=0).sum() > 1:
            chances = normal_chances(
                found.difference[compared],
                found.variance[compared],
                mature.n[compared],
                goal.better,
            )
        else:
            chances = beta_chances(posteriors[compared], goal.better)
        rows.append([])
        for place, at in enumerate(range(span.start, span.stop)):
            is_judged, is_stray = comparison.is_judged(place), place >= comparison.compared
            chance: dict[str, Any] = dict(chances.get(place, NO_CHANCES))
            if not is_judged or 0 not in chances:
                chance["chance_to_beat_control"] = None
            judged: dict[str, Any] = against[at] if is_judged else dict.fromkeys(against[at])
            row = ExperimentRow(
                group=comparison.groups[place],
                **standing[at],
                **judged,
                **chance,
                measure=arms.rule.measure,
                total=round(float(everyone.sum_y[at]), 6),
                mature_total=round(float(mature.sum_y[at]), 6),
                mature_sd=spreads[at],
                mature_trials=int(mature.n[at]),
                mature_successes=int(mature.successes[at]),
                waiting=int(everyone.n[at] - mature.n[at]),
                wait=comparison.wait / MICROSECONDS,
                since=comparison.since,
                stray=is_stray,
                better=goal.better,
                margin=goal.margin_share,
                verdict=None,
                summary=None,
            )
            if row.difference is None:
                row.log_evidence = None
            if not is_stray and (place or not comparison.has_control):
                row.verdict = "blocked" if comparison.blocked else _verdict(row)
            if row.verdict == "worse" and comparison.is_primary:
                row.harmful = True
            rows[-1].append(row)
    return rows


def _own_figures(
    arms: GoalArms, whole: Moments, goal: Goal, prior: Prior | None
) -> list[dict[str, Any]]:
    if arms.rule.measure != "rate":
        return by_row(mean_columns(whole, arms.rule.measure, goal.mean_prior))
    if prior is None:
        fitted = [
            arms_prior(*(column[span][: one.compared] for column in (whole.successes, whole.n)))
            for one, span in zip(arms.arm_comparisons, arms.spans(), strict=True)
        ]
        alpha, beta = zip(*((one.alpha, one.beta) for one in fitted), strict=True)
        prior = BetaPrior(arms.per_arm(alpha), arms.per_arm(beta), fitted=True)
    return rate_figures(whole.successes, whole.n, prior)


def _against_control(
    arms: GoalArms, found: Contrast, goal: Goal, goals: int, lift_scale: float
) -> list[dict[str, Any]]:
    thresholds = []
    for one, span in zip(arms.arm_comparisons, arms.spans(), strict=True):
        own, users = Contrast(*(c[span] for c in found)), arms.mature.n[span][: one.compared].sum()
        thresholds.append(threshold_of(one, own, users, goal.expected_lift))
    threshold = np.concatenate(thresholds)
    tested = evidence.msprt(found, goal.expected_lift, threshold)
    lowest = -found.baseline if arms.rule.measure in ("rate", "count") else -np.inf
    highest = 1 - found.baseline if arms.rule.measure == "rate" else np.inf
    low, high = np.clip([tested.difference_low, tested.difference_high], lowest, highest)
    columns = tested._asdict() | {
        "log_threshold": threshold,
        "possible_low": low,
        "possible_high": high,
        "relative_low": ratio(low, np.abs(found.baseline)),
        "relative_high": ratio(high, np.abs(found.baseline)),
        "variance_left": found.variance_left * (1 if arms.rule.is_adjusted else np.nan),
    }
    columns |= normal.lift_posterior(found.log_lift, found.log_lift_variance, lift_scale)._asdict()
    bar = [evidence.log_threshold(one.comparisons * goals) for one in arms.arm_comparisons]
    harm = {
        name: evidence.is_harmful(
            among, goal.expected_lift, arms.per_arm(bar), goal.better == "higher"
        ).tolist()
        for name, among in (
            ("harmful", found),
            ("early_warning", arms.against_control(arms.everyone)),
        )
    }
    return by_row(nullable(columns) | harm)


def _verdict(row: ExperimentRow) -> Verdict:
    if row.difference_low is None or row.difference_high is None:
        return "undecided"
    if row.difference_low < 0 < row.difference_high:
        return "undecided"
    return "better" if (row.difference_high > 0) == (row.better == "higher") else "worse"
