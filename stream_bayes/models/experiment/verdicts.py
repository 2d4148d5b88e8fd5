"""Judging arms against their control, in figures and in words."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from stream_bayes.models.experiment.figures import ExperimentRow, Verdict
from stream_bayes.models.experiment.goals import Better
from stream_bayes.models.rate_rows import by_row, nullable, rate_figures
from stream_bayes.report import NO_VALUE, Group
from stream_bayes.settings import MICROSECONDS, format_duration
from stream_bayes.stats import evidence
from stream_bayes.stats.compare import Comparison, compare_betas, compare_discrete
from stream_bayes.stats.priors import BetaPrior, Floats, Prior, arms_prior

_MOST_ARMS_AT_ONCE = 50
_NO_CHANCES = dict.fromkeys(("chance_to_beat_control", "chance_best", "expected_loss"))


class ArmComparison(NamedTuple):
    """The arms of one experiment, goal and segment: the control first, and any strays last."""

    groups: list[Group]
    counts: list[tuple[int, int]]
    """Conversions and users, as they stand."""
    mature: list[tuple[int, int]]
    compared: int
    """How many of the arms are no strays."""
    has_control: bool
    comparisons: int
    """How many of the experiment's comparisons on this goal could each name a winner."""
    blocked: bool = False
    wait: int = 0
    """In microseconds."""
    since: datetime | None = None


def analyze(
    arm_comparisons: Sequence[ArmComparison],
    prior: Prior | None,
    better: Better,
    expected_lift: float,
    goals: int = 1,
) -> list[list[ExperimentRow]]:
    """The rows of each of one goal's contests. Without a prior, each has one fitted to its arms."""
    if not arm_comparisons:
        return []
    sizes = [len(comparison.groups) for comparison in arm_comparisons]
    firsts = np.cumsum([0, *sizes[:-1]])
    control = np.repeat(firsts, sizes)
    threshold = np.repeat(
        [evidence.log_threshold(one.comparisons) for one in arm_comparisons], sizes
    )

    def figures(counts: list[list[tuple[int, int]]]) -> tuple[Floats, Floats, list[dict[str, Any]]]:
        k, n = np.array([arm for arms in counts for arm in arms], dtype=np.float64).T
        return k, n, rate_figures(k, n, prior or _fitted(arm_comparisons, counts))

    k, n, standing = figures([comparison.counts for comparison in arm_comparisons])
    harmful = evidence.is_harmful(
        (k[control], n[control]),
        (k, n),
        expected_lift,
        threshold + np.log(goals),
        better == "higher",
    )
    mature = standing
    if any(comparison.mature != comparison.counts for comparison in arm_comparisons):
        k, n, mature = figures([comparison.mature for comparison in arm_comparisons])
    tested = evidence.msprt((k[control], n[control]), (k, n), expected_lift, threshold)
    columns = nullable(tested._asdict() | {"log_threshold": threshold})
    against = by_row(columns | {"early_warning": harmful.tolist()})
    spans = (slice(first, first + size) for first, size in zip(firsts.tolist(), sizes, strict=True))
    return [
        _rows(comparison, standing[span], mature[span], against[span], better)
        for comparison, span in zip(arm_comparisons, spans, strict=True)
    ]


def _fitted(
    arm_comparisons: Sequence[ArmComparison], counts: list[list[tuple[int, int]]]
) -> BetaPrior:
    shapes = []
    for comparison, arms in zip(arm_comparisons, counts, strict=True):
        prior = arms_prior(*np.array(arms[: comparison.compared], dtype=np.float64).T)
        shapes += [(prior.alpha, prior.beta)] * len(arms)
    alpha, beta = np.array(shapes).T
    return BetaPrior(alpha, beta, fitted=True)


def _rows(
    comparison: ArmComparison,
    standing: list[dict[str, Any]],
    mature: list[dict[str, Any]],
    against: list[dict[str, Any]],
    better: Better,
) -> list[ExperimentRow]:
    rows: list[ExperimentRow] = []
    chances = _chances(mature[: comparison.compared], better)
    for place, (conversions, users) in enumerate(comparison.mature):
        is_control, is_stray = comparison.has_control and not place, place >= comparison.compared
        is_judged = comparison.has_control and not (is_control or is_stray)
        chance = dict(chances.get(place, _NO_CHANCES))
        if not is_judged or 0 not in chances:
            chance["chance_to_beat_control"] = None
        row = ExperimentRow(
            group=comparison.groups[place],
            **standing[place],
            **(against[place] if is_judged else dict.fromkeys(against[place])),
            **chance,
            mature_trials=users,
            mature_successes=conversions,
            waiting=standing[place]["trials"] - users,
            wait=comparison.wait / MICROSECONDS,
            since=comparison.since,
            stray=is_stray,
            better=better,
            verdict=None,
            summary=None,
        )
        if row.difference is None:
            row.log_evidence = None
        if not (is_control or is_stray):
            row.verdict = "blocked" if comparison.blocked else _verdict(row)
            row.summary = _summary(row, rows[0]) if comparison.has_control else None
        rows.append(row)
    return rows


def _chances(rates: list[dict[str, Any]], better: Better) -> dict[int, dict[str, Any]]:
    """By place, for the arms with users. Until both outcomes are seen, they'd be all prior."""
    places = [place for place, rate in enumerate(rates) if rate["trials"]]
    conversions, users = (sum(rate[name] for rate in rates) for name in ("successes", "trials"))
    if len(places) < 2 or conversions in (0, users):
        return {}
    found = _compare([rates[place] for place in places], better)
    return dict(
        zip(places, by_row(nullable(dict(zip(_NO_CHANCES, found, strict=True)))), strict=True)
    )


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


def _verdict(row: ExperimentRow) -> Verdict:
    if row.difference is None or (row.log_evidence or 0) < (row.log_threshold or math.inf):
        return "undecided"
    return "better" if (row.difference > 0) == (row.better == "higher") else "worse"


def _summary(row: ExperimentRow, control: ExperimentRow) -> str:
    arm, base = row.group["variant"], control.group["variant"]
    segment = ", ".join(
        f"{field} {NO_VALUE if value is None else value}"
        for field, value in row.group.items()
        if field not in row.own_labels
    )
    among = f" for {segment}" if segment else ""
    nobody_converted = not (row.successes or control.successes)
    if row.verdict == "blocked":
        also = ", and nobody has converted" * nobody_converted
        return (
            f"No verdict on {arm}{among}: the split is broken, so any difference may be bias{also}."
        )
    opening = f"Too early to tell {arm} from {base}{among}:"
    if row.early_warning and row.verdict == "undecided":
        opening = f"Early warning on {arm}{among}: it does far worse than {base} so far. As yet,"
    if nobody_converted:
        return f"{opening} nobody has converted."
    if row.difference is None and row.trials and control.trials:
        who = (
            "one arm has no mature user"
            if row.mature_trials or control.mature_trials
            else "nobody is mature"
        )
        return (
            f"{opening} {who}, since a user waits {format_duration(row.wait)} after exposure. "
            "If the events are complete up to a later time, give it as `as_of` (--as-of TIME)."
        )
    if row.difference is None:
        empty = base if row.trials else arm
        return f"{opening} {empty} has no users, so nobody has converted there."
    if row.difference_low is None or row.difference_high is None:
        return f"{opening} the mature users all have the same outcome."
    if row.difference_high - row.difference_low > 1 and row.verdict == "undecided":
        return f"{opening} there are too few {'mature ' * bool(row.waiting)}users."
    low, high = (_points(max(min(end, 1), -1)) for end in (row.difference_low, row.difference_high))
    if row.verdict == "undecided":
        return f"{opening} the difference may be anywhere from {low} to {high} percentage points."
    lift = "" if row.lift is None else f", or {row.lift:+.1%}"
    return (
        f"{arm} is {row.verdict} than {base}{among}: {_points(row.difference)} percentage points"
        f"{lift}. The true difference is from {low} to {high}. This holds however often you look."
    )


def _points(difference: float) -> str:
    points = 100 * difference
    return f"{points:+.2f}" if abs(points) >= 0.1 else f"{points:+.2g}"
