"""GrowthBook's sequential test, from its own `gbstats`, on simulated sums."""

import sys

import numpy as np

from benchmarks.peers.installing import gbstats_folder

DEFAULT_TUNING = 5_000
_LEAST_TOTAL = 150
"""By default, GrowthBook shows no result until one arm's total has reached this."""


def _add_to_path():
    if (folder := str(gbstats_folder())) not in sys.path:
        sys.path.append(folder)


def split_p_values(users):
    """Of an even split, for users as arm × test × look."""
    _add_to_path()
    from gbstats.utils import check_srm

    return np.apply_along_axis(lambda arms: float(check_srm([*arms], [1] * len(arms))), 0, users)


def verdicts(control, arm, measure, tuning=DEFAULT_TUNING):
    """For each test, whether the interval was ever above zero, and whether ever below.

    The moments are test × look. gbstats takes one look at a time, so it judges those that come
    closest to a verdict, by its own variance and bound.
    """
    _add_to_path()
    from gbstats.frequentist import tests
    from gbstats.models.statistics import ProportionStatistic, SampleMeanStatistic

    config = tests.SequentialConfig(sequential_tuning_parameter=tuning)

    def statistic(side):
        n, total = int(side.n), float(side.sum_y)
        if measure == "rate":
            return ProportionStatistic(n=n, sum=total)
        squares = float(n * (side.var_y + side.mean_y**2))
        return SampleMeanStatistic(n=n, sum=total, sum_squares=squares)

    def bound(users):
        half = ProportionStatistic(n=max(int(users) // 2, 2), sum=1)
        test = tests.SequentialTwoSidedTTest(half, half, config)
        return test.confidence_interval[1] / np.sqrt(test.variance)

    bounds = np.array([*map(bound, (control.n + arm.n).mean(axis=0))])
    with np.errstate(all="ignore"):
        sides = (column for one in (control, arm) for column in (one.var_y, one.mean_y, one.n))
        variance = tests.frequentist_variance(*sides, relative=True)
        lead = (arm.mean_y / control.mean_y - 1) / np.sqrt(variance) / bounds
    is_shown = np.maximum(control.sum_y, arm.sum_y) >= _LEAST_TOTAL
    lead = np.where(is_shown & (control.var_y > 0) & (arm.var_y > 0), lead, 0)

    def is_decided(at, sign):
        if not lead[at]:
            return False
        pair = statistic(control.at(at)), statistic(arm.at(at))
        interval = tests.SequentialTwoSidedTTest(*pair, config).compute_result().ci
        return all(sign * end > 0 for end in interval)

    return tuple(
        np.array([is_decided(at, sign) for at in enumerate((sign * lead).argmax(axis=1))])
        for sign in (1, -1)
    )
