import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from stream_bayes.stats import posterior
from stream_bayes.stats.compare import compare_betas, compare_discrete
from stream_bayes.stats.priors import BetaPrior

# Computed with mpmath to 12 digits.
REFERENCE = json.loads(Path(__file__).with_name("beta_reference.json").read_text())


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_hard_comparisons_match_the_reference(case):
    def column(name):
        return np.array([arm[name] for arm in case["arms"]], dtype=float)

    prior, k, n = BetaPrior(*case["prior"]), column("successes"), column("trials")
    found = posterior.figures(prior, k, n)
    compared = compare_betas(*posterior.shapes(prior, k, n))
    close = {"abs": 1e-8, "nan_ok": True}
    assert compared.chance_best == pytest.approx(column("p_best"), **close)
    assert compared.expected_loss == pytest.approx(column("expected_loss"), **close)
    assert np.c_[found["low"], found["high"]] == pytest.approx(column("interval95"), **close)
    for name in ("mle", "map", "mean"):
        assert found[name] == pytest.approx(column(name), **close)
    if case["p_b_gt_a"] is not None:
        assert compared.chance_to_beat_first[1] == pytest.approx(case["p_b_gt_a"], **close)


def test_discrete_arms_match_an_enumeration_that_shares_out_ties():
    rates = np.array([0.1, 0.2, 0.5])
    posteriors = np.random.default_rng(1).dirichlet(np.ones(3), size=3)
    best, loss = np.zeros(3), np.zeros(3)
    for points in map(np.array, product(range(3), repeat=3)):
        chance, leaders = posteriors[range(3), points].prod(), points == points.max()
        best += chance * leaders / leaders.sum()
        loss += chance * (rates[points.max()] - rates[points])
    found = compare_discrete(rates, posteriors)
    assert found.chance_best == pytest.approx(best)
    assert found.expected_loss == pytest.approx(loss)
