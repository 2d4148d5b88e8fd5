"""The sequential test for an experiment of a planned size, and that size. See docs/maths.md."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy.special import ndtr

from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.evidence import FALSE_WINNER_RATE

POWER = 0.8
_NODES, _WEIGHTS = legendre.leggauss(96)


def bound(users: Floats, planned_users: float | Floats, comparisons: int) -> Floats:
    """The |z| that decides. It is lowest at the planned size, and NaN with no users."""
    share = np.where(users > 0, users, np.nan) / planned_users
    z: Floats = critical_value(comparisons) * np.sqrt(np.maximum(share, 1 / share))
    return z


@cache
def critical_value(comparisons: int) -> float:
    """The bound at the planned size, such that any comparison ever crosses in 5% of A/A tests."""

    def chance_of_crossing(c: float) -> float:
        z = c * (_NODES + 1) / 2
        # Given z at the planned size, the chance of a crossing before it. After it is the same.
        q = np.minimum(1, np.exp(-2 * c * (c - z)) + np.exp(-2 * c * (c + z)))
        density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        return float(2 * ndtr(-c) + c * (density * (2 * q - q**2)) @ _WEIGHTS)

    return _root(lambda c: FALSE_WINNER_RATE / max(comparisons, 1) - chance_of_crossing(c))


def users_needed(difference: float, variance: float, comparisons: int) -> int:
    """The planned size at which the verdict has 80% power. `variance` is V times the users."""
    c = critical_value(comparisons)
    # The chance that a Brownian motion with this drift has reached c by time 1.
    drift = _root(lambda z: ndtr(z - c) + math.exp(2 * z * c) * ndtr(-z - c) - POWER)
    return math.ceil(variance * (drift / difference) ** 2)


def _root(rising: Callable[[float], float], low: float = 1, high: float = 10) -> float:
    """By bisection, since scipy.optimize takes longer to import than a report to compute."""
    while high - low > 1e-12:
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high
