"""Calibration of naive Bayes' overconfident probabilities.

Temperature scaling divides the log odds by the temperature with the lowest log loss so far. With
two classes, histogram binning follows: the labels of earlier events with similar odds adjust it.
"""

from collections.abc import Sequence

import numpy as np

from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.naive_bayes import log_loss, probabilities

# From 0.5 to 16. The first wins a tie, so a model starts untempered.
TEMPERATURES = 2 ** (np.array([0, 1, -1, 2, -2, 3, 4, 5, 6, 7, 8]) / 2)
BINS = 64
_BINS_PER_UNIT = 4
_PSEUDO_COUNTS = 10
_NATS_OF_A_CHANGE = 20


def tempered(odds: Floats, temperature: Floats | float) -> Floats:
    return probabilities(odds / temperature)


def temperature_losses(odds: Floats, truths: Indices) -> Floats:
    """Temperature × event: the log loss that each would have had."""
    weights = np.exp(odds / TEMPERATURES[:, None, None])
    of_truth = weights[:, truths, np.arange(len(truths))]
    return log_loss(of_truth / np.maximum(weights.sum(axis=1), 1))


def alike(losses: Sequence[Floats]) -> int:
    """How many spans of events, latest first, one temperature suits: a likelihood-ratio test.

    Each has its log loss at every temperature.
    """
    pooled = np.zeros(len(TEMPERATURES))
    for count, own in enumerate(losses):
        if (pooled + own).min() - pooled.min() - own.min() > _NATS_OF_A_CHANGE:
            return count
        pooled += own
    return len(losses)


def odds_bin(odds: Floats) -> Indices:
    """Bins of the log odds between two classes: narrow near even odds, and wider far out."""
    bins = np.floor(_BINS_PER_UNIT * np.arcsinh(odds)) + BINS // 2
    within: Indices = np.minimum(np.maximum(bins, 0), BINS - 1).astype(np.intp)
    return within


def corrected(chances: Floats, labels: Floats) -> Floats:
    """The tempered chances as a prior, and the labels in their bin as the data."""
    shares: Floats = (labels + _PSEUDO_COUNTS * chances) / (labels.sum(axis=0) + _PSEUDO_COUNTS)
    return shares
