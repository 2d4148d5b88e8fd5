"""How many users and days an experiment needs: a power analysis for the planned-size rule."""

import math
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from stream_bayes.buckets import DAY
from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.decisions import Arrivals
from stream_bayes.models.experiment.figures import ExperimentRow, ExperimentStatus
from stream_bayes.models.experiment.measures import MEASURES
from stream_bayes.models.experiment.report import ExperimentReport
from stream_bayes.report import Curve, Group
from stream_bayes.settings import MICROSECONDS, parse_duration
from stream_bayes.stats.experiment import evidence

_MOST_USERS = 10**12
_FEWEST_CONVERSIONS = 10


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a test before it runs."""

    level: float
    """The control's rate, mean or ratio."""
    sd: float | None = None
    """One user's standard deviation. A rate's follows from its level."""
    variance_left: float = 1
    shares: Sequence[float] = (0.5, 0.5)
    """Of the users, with the control's first."""
    users_a_day: float | None = None
    wait_days: float = 0
    min_days: float = 0


class SampleSize(msgspec.Struct, kw_only=True):
    planned_users: int
    days: int | None
    """Until the last of those users is mature."""
    lift: float
    power: float = evidence.POWER
    baseline: Baseline


def size_for(baseline: Baseline, lift: float) -> SampleSize:
    """The size at which each variant has 80% power for that relative lift.

    >>> size = size_for(Baseline(level=0.05, users_a_day=5_000, wait_days=7), lift=0.1)
    >>> size.planned_users, size.days
    (71257, 22)
    """
    control, variant = baseline.shares[0], min(baseline.shares[1:])
    difference = abs(baseline.level) * lift
    if not difference:
        raise ConfigError("lift: no test can find a difference of 0.")
    if baseline.sd is not None:
        variance = baseline.sd**2 * (1 / control + 1 / variant)
    elif 0 <= (lifted := baseline.level + difference) <= 1:
        rates, shares = np.array([baseline.level, lifted]), np.array([control, variant])
        pooled = np.average(rates, weights=shares)
        # The verdict takes the larger of the pooled and the unpooled variance.
        variance = max((p * (1 - p) / shares).sum() for p in (pooled, rates))
    else:
        raise ConfigError(f"lift: it would take a rate of {baseline.level:.4g} to {lifted:.4g}.")
    variance *= baseline.variance_left
    if variance > _MOST_USERS * difference**2 / 25:
        raise ConfigError("lift: it is too small for any test to find.")
    users = max(evidence.users_needed(difference, variance, len(baseline.shares) - 1), 2)
    days = None
    if baseline.users_a_day:
        days = math.ceil(max(users / baseline.users_a_day + baseline.wait_days, baseline.min_days))
    return SampleSize(planned_users=users, days=days, lift=lift, baseline=baseline)


def measured_baseline(
    report: ExperimentReport,
    status: ExperimentStatus,
    history: Callable[[Sequence[Group]], list[Curve]],
) -> Baseline | None:
    """From the primary goal's counts so far. None while the control has too few to go by."""
    arms = [*_primary_arms(report, status)]
    if len(arms) < 2 or arms[0].group["variant"] != status.control:
        return None
    control = arms[0]
    if control.mature_successes < _FEWEST_CONVERSIONS or not control.mature_sd:
        return None
    if not (level := MEASURES[control.measure].level_in(control)):
        return None
    split = status.phases[-1].shares if status.phases else status.shares
    shares = [share for arm in arms if (share := split[str(arm.group["variant"])][0])]
    plan = report.settings["plans"].get(status.experiment, report.settings)
    min_duration = parse_duration(plan["min_duration"]) if "min_duration" in plan else 0
    return Baseline(
        level=level,
        sd=None if control.is_share and not status.clusters else control.mature_sd,
        variance_left=max((arm.variance_left for arm in arms if arm.variance_left), default=1),
        shares=shares if len(shares) > 1 else [1 / len(arms)] * len(arms),
        users_a_day=_users_a_day(history([arm.group for arm in arms])),
        wait_days=(control.wait or 0) / DAY,
        min_days=min_duration / MICROSECONDS / DAY,
    )


def _primary_arms(report: ExperimentReport, status: ExperimentStatus) -> Iterator[ExperimentRow]:
    for row in report.overall or report.rows:
        is_primary = row.group["goal"] == status.primary
        if is_primary and row.group["experiment"] == status.experiment and not row.stray:
            yield row


def _users_a_day(curves: Sequence[Curve]) -> float | None:
    """Over the last week in which the arms had exposures."""
    timed = [curve.columns for curve in curves if curve.columns.get("time")]
    if not timed:
        return None
    times = np.concatenate([columns["time"] for columns in timed])
    new = np.concatenate([np.diff(columns["trials"], prepend=0) for columns in timed])
    order = times.argsort()
    return Arrivals(times[order], new[order].cumsum()).per_day(int(times.max()))
