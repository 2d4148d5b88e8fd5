"""Judging arms against their control, in figures and in words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_bayes.models.experiment.figures import ExperimentRow, Split, Verdict
from stream_bayes.models.experiment.plan import Better, Weights
from stream_bayes.models.rate_rows import by_row, nullable, rate_figures
from stream_bayes.report import NO_VALUE, Group
from stream_bayes.stats import evidence
from stream_bayes.stats.compare import Comparison, compare_betas, compare_discrete
from stream_bayes.stats.priors import Floats, Prior

_MOST_ARMS_AT_ONCE = 50


class Contest(NamedTuple):
    """The arms of one experiment, goal and segment. The control, if there is one, is first."""

    groups: list[Group]
    counts: list[tuple[int, int]]
    """Conversions and users."""
    has_control: bool
    comparisons: int
    """How many of the experiment's comparisons on this goal could each name a winner."""
    blocked: bool


def check_split(
    experiment: str, users: Mapping[str, int], excluded: int, planned: Weights | None
) -> Split:
    weights = planned or dict.fromkeys(users, 1 / len(users))
    log_evidence = evidence.split_log_evidence(
        np.array([users[variant] for variant in weights], dtype=np.float64),
        np.array([*weights.values()]),
    )
    everyone = sum(users.values())
    return Split(
        experiment=experiment,
        users=everyone,
        excluded=excluded,
        split_log_evidence=log_evidence,
        split_mismatch=bool(log_evidence >= evidence.SPLIT_ALARM),
        shares={
            variant: (weights.get(variant), count / everyone if everyone else None)
            for variant, count in users.items()
        },
    )


def judge(
    contests: Sequence[Contest], prior: Prior, better: Better, expected_lift: float
) -> list[list[ExperimentRow]]:
    """The rows of each of one goal's contests."""
    if not contests:
        return []
    k, n = np.array([arm for contest in contests for arm in contest.counts], dtype=np.float64).T
    sizes = [len(contest.groups) for contest in contests]
    firsts = np.cumsum([0, *sizes[:-1]])
    control = np.repeat(firsts, sizes)
    threshold = np.repeat([evidence.log_threshold(one.comparisons) for one in contests], sizes)
    weighed = evidence.weigh((k[control], n[control]), (k, n), expected_lift, threshold)
    against = by_row(nullable(weighed._asdict() | {"log_threshold": threshold}))
    rates = rate_figures(k, n, prior)
    return [
        _rows(contest, rates[first : first + size], against[first : first + size], better)
        for contest, first, size in zip(contests, firsts.tolist(), sizes, strict=True)
    ]


def _rows(
    contest: Contest, rates: list[dict[str, Any]], against: list[dict[str, Any]], better: Better
) -> list[ExperimentRow]:
    rows: list[ExperimentRow] = []
    chances = by_row(nullable(_compare(rates, better)._asdict()))
    for group, rate, weighed, chance in zip(contest.groups, rates, against, chances, strict=True):
        compared = weighed | {"chance_to_beat_control": chance.pop("chance_to_beat_first")}
        is_control = contest.has_control and not rows
        if is_control or not contest.has_control:
            compared = dict.fromkeys(compared)
        row = ExperimentRow(
            group=group, **rate, **compared, **chance, better=better, verdict=None, summary=None
        )
        if not is_control:
            row.verdict = "blocked" if contest.blocked else _verdict(row)
            row.summary = _summary(row, rows[0]) if contest.has_control else None
        rows.append(row)
    return rows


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
    if row.verdict == "blocked":
        return f"No verdict on {arm}{among}: the split is broken, so any difference may be bias."
    if row.difference is None or row.difference_low is None or row.difference_high is None:
        return f"Too early to tell {arm} from {base}{among}: there is nothing to go by yet."
    if row.difference_high - row.difference_low > 1 and row.verdict == "undecided":
        return f"Too early to tell {arm} from {base}{among}: there are too few users."
    low, high = (_points(max(min(end, 1), -1)) for end in (row.difference_low, row.difference_high))
    if row.verdict == "undecided":
        return (
            f"Too early to tell {arm} from {base}{among}: the difference may be "
            f"anywhere from {low} to {high} percentage points."
        )
    lift = "" if row.lift is None else f", or {row.lift:+.1%}"
    return (
        f"{arm} is {row.verdict} than {base}{among}: {_points(row.difference)} percentage points"
        f"{lift}. The true difference is from {low} to {high}. This holds however often you look."
    )


def _points(difference: float) -> str:
    points = 100 * difference
    return f"{points:+.2f}" if abs(points) >= 0.1 else f"{points:+.2g}"
