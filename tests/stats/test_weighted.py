import numpy as np
import pytest

from stream_bayes.stats.classifier.evidence import LogRatios
from stream_bayes.stats.classifier.weighted import SHARED, WeightedModel, gain_slots, weight_slots


def learn(model, truths, ratios):
    """Events of two classes, whose one value has these log ratios."""
    count = len(truths)
    ones, both = np.ones(count, np.intp), np.array([0 * ratios, ratios])
    priors = np.full((2, count), np.log(2))
    evidence = LogRatios.of(np.arange(count), ones, ones, ones * np.nan, both, priors, priors > 0)
    model.make_room(1, 1, 0, 2)
    model.test_then_train(evidence, np.zeros((0, count)), truths, ones > 0, -ones)


@pytest.mark.parametrize(("forgetting", "growth"), [(False, 2), (True, 1)])
def test_a_gains_sum_of_squares_levels_off_only_with_forgetting(forgetting, growth):
    model, random, sums = WeightedModel(forgetting), np.random.default_rng(0), []
    for _ in range(2):
        learn(model, random.integers(2, size=3_200), random.normal(size=3_200))
        sums.append(model.squares[gain_slots(np.array([1]), 1)].item())
    assert sums[1] / sums[0] == pytest.approx(growth, rel=0.2)


@pytest.mark.parametrize("forgetting", [False, True])
def test_only_with_forgetting_a_shared_gain_learns_and_a_weight_fades(forgetting):
    model, truths = WeightedModel(forgetting), np.arange(32) % 2
    model.events = 256
    learn(model, truths, 1.0 - 2 * truths)
    assert (model.moved[gain_slots(np.array([SHARED]), 1)].item() < 0) == forgetting
    before = model.moved[weight_slots(1)]
    learn(model, truths, 1e-4 * (1.0 - 2 * truths))
    left = 31 / 32 if forgetting else 1
    assert model.moved[weight_slots(1)] / before == pytest.approx(left, abs=1e-3)
