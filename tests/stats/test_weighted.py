import numpy as np
import pytest

from stream_bayes.stats.classifier.evidence import ValueEvidence
from stream_bayes.stats.classifier.weighted import WeightedModel


def learn(model, truths, ratios):
    """Events of two classes, whose one value has these log ratios."""
    count = len(truths)
    events, tables = np.divmod(np.arange(2 * count), 2)
    terms, known = np.zeros((2, 2 * count)), np.ones((2, count), bool)
    terms[1, 1::2], starts = ratios, np.arange(0, 2 * count, 2)
    evidence = ValueEvidence(
        events, tables, tables, events * np.nan, events * 0 + 1, terms, starts, known
    )
    model.make_room(2, 2, 0, 2)
    formers = np.full(count, -1)
    model.test_then_train(evidence, np.zeros((0, count)), truths, known[0], formers, ~known[0])


@pytest.mark.parametrize(("forgetting", "growth"), [(False, 2), (True, 1)])
def test_a_gains_sum_of_squares_levels_off_only_with_forgetting(forgetting, growth):
    model, random, sums = WeightedModel(forgetting), np.random.default_rng(0), []
    for _ in range(2):
        learn(model, random.integers(2, size=3_200), random.normal(size=3_200))
        sums.append(model.gains.state[1, 0, 2])
    assert sums[1] / sums[0] == pytest.approx(growth, rel=0.2)


@pytest.mark.parametrize("forgetting", [False, True])
def test_only_with_forgetting_a_shared_gain_learns_and_a_weight_fades(forgetting):
    model, truths = WeightedModel(forgetting), np.arange(32) % 2
    model.events = 256
    learn(model, truths, 1.0 - 2 * truths)
    assert (model.gains.state[0, 0, 0] < 0) == forgetting
    before = model.weights.state[0, 1]
    learn(model, truths, 1e-4 * (1.0 - 2 * truths))
    left = 31 / 32 if forgetting else 1
    assert model.weights.state[0, 1] / before == pytest.approx(left, abs=1e-3)
