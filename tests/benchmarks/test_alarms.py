"""The simulation of alarms, small."""

import numpy as np
import pytest

from benchmarks.alarms import false_alarms, minutes_to_find
from stream_bayes.stats.alarms import fit_past

pytestmark = pytest.mark.slow


def test_steady_groups_raise_at_most_one_alarm_in_300_days():
    assert false_alarms(100, 300) <= 1


@pytest.mark.parametrize(("trials", "minutes"), [(1_000, 2), (100, 5)])
def test_a_fall_from_95_to_80_is_found_in_time(trials, minutes):
    found = minutes_to_find(trials, 200)
    assert found.min() > 0
    assert np.quantile(found, 0.99) <= minutes


def test_a_wobbling_rate_keeps_its_own_tails_and_loses_its_outages():
    random = np.random.default_rng(4)
    n = np.full((500, 100), 5_000)
    k = random.binomial(n, random.beta(0.95 * 474, 0.05 * 474, n.shape))
    k[:, 50] = 3_000
    alpha, beta = fit_past(k * 1.0, n * 1.0)
    assert np.mean(1 / (alpha + beta + 1)) == pytest.approx(1 / 475, rel=0.03)
