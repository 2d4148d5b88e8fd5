"""Judging arms against their control: chances, evidence, the verdict and its sentence."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from stream_bayes.models.experiment.duration import Progress
from stream_bayes.models.experiment.figures import ExperimentRow, Verdict, segment_name
from stream_bayes.models.experiment.measures import Measure
from stream_bayes.models.experiment.settings import Better, Goal
from stream_bayes.models.rate_rows import by_row, nullable
from stream_bayes.report import Group
from stream_bayes.settings import LATEST, MICROSECONDS, format_duration
from stream_bayes.stats.arrays import Floats, ratio
from stream_bayes.stats.compare import Comparison, compare_betas, compare_discrete
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Contrast, MeanPrior, Moments, compare_normals
from stream_bayes.stats.priors import BetaPrior, Prior, arms_prior

_NO_CHANCES = dict.fromkeys(("chance_to_beat_control", "chance_best", "expected_loss"))
_MOST_ARMS_AT_ONCE = 50
_COMPARISONS_TO_POOL = 20

Chances = dict[int, dict[str, Any]]
"""By the arm's place, for those that have any. The control's is 0."""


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
    """In microseconds, or LATEST if it has no end."""
    since: datetime | None = None
    is_primary: bool = True
    is_guardrail: bool = False
    planned_users: int | None = None
    """Only where the rule for a planned size judges."""
    margin: float | None = None
    """The plan's, in place of the goal's."""
    cap: float | None = None
    goals: int = 1
    """How many the plan is judged on."""

    def is_judged(self, place: int) -> bool:
        return self.has_control and 0 < place < self.compared


class GoalArms(NamedTuple):
    """One goal's comparisons. The moments are arm × phase, with all their arms end to end."""

    measure: Measure
    """What the counts follow."""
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

    def per_arm(self, by_comparison: Sequence[Any]) -> Any:
        return np.repeat(by_comparison, [len(own.groups) for own in self.arm_comparisons])

    def against_control(self, moments: Moments) -> Contrast:
        control = self.per_arm([span.start for _, span, _ in self.spans()])
        return self.measure.contrast(moments.at(control), moments)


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
    is_judged = [
        comparison.is_judged(place) and not comparison.blocked
        for comparison in arms.arm_comparisons
        for place in range(len(comparison.groups))
    ]
    usable = np.isfinite(found.log_lift + found.log_lift_variance) & is_judged
    if usable.sum() < _COMPARISONS_TO_POOL:
        return None
    return evidence.fit_lift_scale(found.log_lift[usable], found.log_lift_variance[usable])


def analyze(
    arms: GoalArms,
    goal: Goal,
    prior: Prior | MeanPrior | None = None,
    lift_scale: float | None = None,
    *,
    with_chances: bool = True,
) -> list[list[ExperimentRow]]:
    """Each comparison's rows, as yet without sentences. With no `prior`, it is fitted."""
    everyone, mature = arms.everyone.merged(), arms.mature.merged()
    standing = _own_figures(arms, everyone, prior)
    found = arms.against_control(arms.mature)
    against = _against_control(arms, found, goal, lift_scale or goal.expected_lift)
    rows: list[list[ExperimentRow]] = []
    spreads = nullable({"sd": np.sqrt(arms.measure.level(mature)[1] + 0 * mature.var_y)})["sd"]
    posteriors, is_normal = standing, arms.measure.has_sums or arms.measure.is_keyed
    if with_chances and not is_normal and (everyone.n != mature.n).any():
        posteriors = _own_figures(arms, mature, prior)
    for comparison, span, compared in arms.spans():
        # They take most of the time, and no decision rests on them.
        if not with_chances or comparison.blocked:
            chances = {}
        elif is_normal or arms.mature.n[compared].any(axis=0).sum() > 1:
            chances = _normal_chances(found.at(compared), mature.n[compared], goal.better)
        else:
            chances = _beta_chances(posteriors[compared], goal.better)
        rows.append([])
        for place, at in enumerate(range(span.start, span.stop)):
            is_judged, is_stray = comparison.is_judged(place), place >= comparison.compared
            chance: dict[str, Any] = dict(chances.get(place, _NO_CHANCES))
            if not is_judged or 0 not in chances:
                chance["chance_to_beat_control"] = None
            judged: dict[str, Any] = against[at] if is_judged else dict.fromkeys(against[at])
            row = ExperimentRow(
                group=comparison.groups[place],
                **standing[at],
                **judged,
                **chance,
                measure=arms.measure.rule.measure,
                cap=comparison.cap,
                total=round(float(everyone.sum_y[at]), 6),
                mature_total=round(float(mature.sum_y[at]), 6),
                mature_sd=spreads[at],
                mature_trials=int(mature.n[at]),
                mature_successes=int(mature.successes[at]),
                waiting=int(everyone.n[at] - mature.n[at]),
                wait=comparison.wait / MICROSECONDS if comparison.wait < LATEST else None,
                within=_window(goal, arms.measure.rule.within),
                leads=[],
                since=comparison.since,
                stray=is_stray,
                better=goal.better,
                margin=comparison.margin or goal.margin_share,
                verdict=None,
                summary=None,
            )
            if row.difference is None:
                row.log_evidence = None
            if not is_stray and (place or not comparison.has_control):
                row.verdict = "blocked" if comparison.blocked else _verdict(row)
            if row.verdict == "worse" and comparison.is_primary:
                row.harmful = row.is_past_margin if comparison.is_guardrail else True
            rows[-1].append(row)
        rows[-1][0].compared = next(
            (row.baseline for row in rows[-1] if row.baseline is not None), None
        )
        _rank_winners(rows[-1], arms.measure, arms.mature.at(span))
    return rows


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


def _window(goal: Goal, counted: int | None) -> str | None:
    """As it was typed, unless the counts still follow another."""
    if counted is None:
        return None
    return goal.within if counted == goal.rule.within else format_duration(counted / MICROSECONDS)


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


def _own_figures(
    arms: GoalArms, whole: Moments, prior: Prior | MeanPrior | None
) -> list[dict[str, Any]]:
    if prior is None:
        priors = [arms_prior(whole.successes[at], whole.n[at]) for _, _, at in arms.spans()]
        alpha, beta = [own.alpha for own in priors], [own.beta for own in priors]
        prior = BetaPrior(arms.per_arm(alpha), arms.per_arm(beta), fitted=True)
    return arms.measure.figures(whole, prior)


def _against_control(
    arms: GoalArms, found: Contrast, goal: Goal, lift_scale: float
) -> list[dict[str, Any]]:
    thresholds = [
        threshold_of(comparison, found.at(span), arms.mature.n[compared].sum(), goal.expected_lift)
        for comparison, span, compared in arms.spans()
    ]
    threshold = np.concatenate(thresholds)
    tested = evidence.msprt(found, goal.expected_lift, threshold)
    versions = [(found, arms.against_control(arms.everyone))]
    if arms.undone:
        versions.append(
            (arms.against_control(arms.undone.mature), arms.against_control(arms.undone.everyone))
        )
        undone = evidence.msprt(versions[1][0], goal.expected_lift, threshold)
        tested = tested._replace(
            difference_low=np.minimum(tested.difference_low, undone.difference_low),
            difference_high=np.maximum(tested.difference_high, undone.difference_high),
        )
    lowest, highest = (limit - found.baseline for limit in arms.measure.limits)
    low, high = np.clip([tested.difference_low, tested.difference_high], lowest, highest)
    columns = tested._asdict() | {
        "log_threshold": threshold,
        "baseline": found.baseline,
        "compared": found.baseline + found.difference,
        "possible_low": low,
        "possible_high": high,
        "relative_low": ratio(low, np.abs(found.baseline)),
        "relative_high": ratio(high, np.abs(found.baseline)),
        "variance_left": found.variance_left * (1 if arms.measure.rule.is_adjusted else np.nan),
    }
    columns |= evidence.lift_posterior(found.log_lift, found.log_lift_variance, lift_scale)
    bars = [evidence.log_threshold(own.comparisons * own.goals) for own in arms.arm_comparisons]

    def is_harmful(among: Contrast) -> Any:
        bar, higher_is_better = arms.per_arm(bars), goal.better == "higher"
        return evidence.is_harmful(among, goal.expected_lift, bar, higher_is_better, margin)

    margin = arms.per_arm(
        [own.is_guardrail * (own.margin or goal.margin_share or 0) for own in arms.arm_comparisons]
    )
    harms = np.all([[*map(is_harmful, both)] for both in versions], axis=0)
    harmful, warned = (
        harms & arms.per_arm([not own.blocked for own in arms.arm_comparisons])
    ).tolist()
    return by_row(nullable(columns) | {"harmful": harmful, "early_warning": warned})


def _verdict(row: ExperimentRow) -> Verdict:
    if row.difference_low is None or row.difference_high is None:
        return "undecided"
    if row.difference_low < 0 < row.difference_high:
        return "undecided"
    return "better" if (row.difference_high > 0) == (row.better == "higher") else "worse"


def _beta_chances(rates: list[dict[str, Any]], better: Better) -> Chances:
    """From the arms' posteriors. Until both outcomes are seen, they would be all prior."""
    places = [place for place, rate in enumerate(rates) if rate["trials"]]
    conversions, users = (sum(rate[name] for rate in rates) for name in ("successes", "trials"))
    if len(places) < 2 or conversions in (0, users):
        return {}
    return _by_place(places, _compare([rates[place] for place in places], better))


def _normal_chances(found: Contrast, users: Floats, better: Better) -> Chances:
    difference, variance = found.difference, found.variance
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
    rows = by_row(nullable(dict(zip(_NO_CHANCES, found, strict=True))))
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
