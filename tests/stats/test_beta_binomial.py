import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit

from stream_bayes.stats import posterior
from stream_bayes.stats.priors import BetaPrior, fit_shapes


def test_pools_of_every_shape_are_fitted_at_least_as_well_as_by_scipy():
    random = np.random.default_rng(0)
    pools = np.repeat(np.arange(25), random.integers(1, 60, 25))
    mean, size = expit(random.normal(-2, 2, 25))[pools], np.exp(random.uniform(-1, 8, 25))[pools]
    n = np.ceil(random.random(len(pools)) * np.exp(random.uniform(0, 10, 25))[pools])
    k = random.binomial(n.astype(int), random.beta(mean * size, (1 - mean) * size)).astype(float)

    def loss(point, own):
        shapes = expit([point[0], -point[0]]) * np.exp(point[1])
        return -stats.betabinom.logpmf(k[own], n[own], *shapes).sum()

    for pool, (a, b) in enumerate(zip(*fit_shapes(k, n, pools), strict=True)):
        trials = n[pools == pool].sum()
        rate = (k[pools == pool].sum() + 0.5) / (trials + 1)
        cap = min(max(1_000, 100 / min(rate, 1 - rate)), max(trials, 2))
        bounds = [(-14, 14), np.log([0.1, cap])]
        best = optimize.minimize(loss, [-2, 3], args=(pools == pool,), bounds=bounds)
        assert loss(np.log([a / b, a + b]), pools == pool) <= best.fun + 1e-6


def test_the_conflict_is_scipys_and_the_rough_one_at_most_twice_that():
    random = np.random.default_rng(1)
    a, b = np.exp(random.uniform(-6, 6, (2, 600)))
    n = np.ceil(np.exp(random.uniform(0, 7.5, 600)))
    k = np.rint(n * random.beta(0.4, 0.4, 600))
    expected = []
    for hits, *shapes in zip(k.astype(int), n, a, b, strict=True):
        chances = stats.betabinom.pmf(np.arange(shapes[0] + 1), *shapes)
        expected.append(min(2 * chances[: hits + 1].sum(), 2 * chances[hits:].sum(), 1))
    exact = posterior.figures(BetaPrior(a, b), k, n)["prior_conflict"]
    rough = posterior.screened_conflict(BetaPrior(a, b), k, n, exact_at=0)
    assert exact == pytest.approx(expected, rel=1e-4, abs=1e-12)
    small = (rough < 0.05) & (exact > 1e-12)
    assert small.sum() > 100
    assert 0.99 < (rough / exact)[small].min() <= (rough / exact)[small].max() < 2
    assert rough[exact < 0.0005].max() < 0.01
