"""The chance that an arm beats the control or is best, and what choosing it may lose."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from stream_bayes.models.experiment.goals import Better
from stream_bayes.models.rate_rows import by_row, nullable
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.compare import Comparison, compare_betas, compare_discrete
from stream_bayes.stats.normal import compare_normals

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
