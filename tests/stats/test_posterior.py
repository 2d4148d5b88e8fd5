import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import proba
from scipy import optimize, stats

from stream_bayes.stats import posterior
from stream_bayes.stats.priors import BetaPrior

priors = st.builds(BetaPrior, st.floats(1.01, 200), st.floats(1.01, 200))
counts = st.tuples(st.integers(0, 400), st.integers(0, 400)).filter(any)


def figures(prior, successes, failures):
    k, n = np.array([float(successes)]), np.array([float(successes + failures)])
    return {name: values[0] for name, values in posterior.figures(prior, k, n).items()}


def minimum(loss):
    bounds, options = (1e-12, 1 - 1e-12), {"xatol": 1e-10}
    return optimize.minimize_scalar(loss, bounds=bounds, method="bounded", options=options)


@given(priors, counts)
def test_the_mle_minimises_risk_and_the_map_risk_plus_penalty(prior, counts):
    (k, failures), n, found = counts, sum(counts), figures(prior, *counts)

    def risk(rate):
        return -(k * np.log(rate) + failures * np.log1p(-rate)) / n

    penalised = minimum(lambda r: risk(r) - stats.beta.logpdf(r, prior.alpha, prior.beta) / n)
    assert minimum(risk).x == pytest.approx(found["mle"], abs=1e-6)
    assert penalised.x == pytest.approx(found["map"], abs=1e-6)
    assert penalised.fun == pytest.approx(found["empirical_risk"] + found["penalty"], abs=1e-8)


@given(priors, counts)
def test_the_map_is_the_weighted_mean_of_the_priors_mode_and_the_mle(prior, counts):
    found, mode = figures(prior, *counts), proba.Beta(prior.alpha, prior.beta).mode
    weight = found["prior_weight"]
    assert found["map"] == pytest.approx(weight * mode + (1 - weight) * found["mle"])


@given(priors, counts)
def test_prior_conflict_is_twice_the_smaller_beta_binomial_tail(prior, counts):
    law, k = stats.betabinom(sum(counts), prior.alpha, prior.beta), counts[0]
    expected = min(2 * min(law.cdf(k), law.sf(k - 1)), 1)
    assert figures(prior, *counts)["prior_conflict"] == pytest.approx(expected, abs=1e-8)


@given(priors, counts)
def test_trials_to_fade_is_the_fewest_that_bring_the_weight_to_five_percent(prior, counts):
    more = figures(prior, *counts)["trials_to_fade"]
    assert figures(prior, 0, sum(counts) + more)["prior_weight"] <= 0.05 + 1e-9
    assert more == 0 or figures(prior, 0, sum(counts) + more - 1)["prior_weight"] > 0.05
