"""Naive Bayes from counts, and its calibration. Classes run along the first axis.

A `smoothing` of a gives the MAP under a Dirichlet(1 + a·s) prior, where s is the class's size over
the mean class's, so that it favours no small class. 0 gives the MLE.

Its probabilities are overconfident. Temperature scaling divides the evidence by the temperature
with the lowest log loss so far. With two classes, histogram binning follows: the labels of earlier
events with similar odds adjust the result.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from stream_bayes.stats.arrays import Floats, Indices, Mask, running_sums

SMALLEST_PROBABILITY = 1e-15
# Sums taken in different orders differ in their last bits, which must never break a tie.
_DECIMALS = 9
_LOWEST = np.finfo(np.float64).min
MAP, MLE, SERVED = 0, 1, 2
PRIOR = 0
"""The table, and its one entry, that every event opens with. Its counts are the classes' events."""

# From 0.5 to 16. The first wins a tie, so a model starts untempered.
TEMPERATURES = 2 ** (np.array([0, 1, -1, 2, -2, 3, 4, 5, 6, 7, 8]) / 2)
WHOLESALE = 1 / 8
"""The share of all labels past which a lump of corrections outdates what was learned from them."""
BINS = 64
_BINS_PER_UNIT = 4
_PSEUDO_COUNTS = 10
_NATS_OF_A_CHANGE = 20
_EVENTS_OF_A_WIDER_BIN = 2
_OTHERS_DUE = 8
"""A shuffled stream hardly ever goes without so many labels of other classes that were due."""


class TableCounts(NamedTuple):
    """What the prior's and the features' tables held when some events came, or hold for all."""

    totals: Floats
    """Class × table × event: the occurrences of all values."""
    sizes: Floats
    """Table × event: the distinct values."""


class ValueCounts:
    """Some events' occurrences of values, by event and then by table."""

    def __init__(self, counts: Floats, tables: Indices, width: int) -> None:
        """`counts` is class × occurrence, as when its event came. There are `width` tables."""
        self.counts, self.tables, self.seen = counts, tables, counts.sum(axis=0)
        opens = tables == PRIOR
        self.starts, self.events = opens.nonzero()[0], opens.astype(np.intp).cumsum() - 1
        self._width, self._cells = width, self.events * width + tables
        self._lengths = np.bincount(self._cells, minlength=len(self.starts) * width)

    def where(self, kept: NDArray[np.bool_], width: int) -> "ValueCounts":
        return ValueCounts(self.counts.compress(kept, axis=1), self.tables[kept], width)

    def by_table(self, weights: NDArray[Any] | None = None) -> NDArray[Any]:
        """Table × event: how many occurrences there are, or the sum of their weights."""
        sums = self._lengths
        if weights is not None:
            sums = np.bincount(self._cells, weights, len(sums))
        return sums.reshape(-1, self._width).T.copy()

    def spread(self, by_table: Floats) -> Floats:
        """From class × table × event to class × occurrence. Repeating is faster than indexing."""
        if by_table.shape[2] == 1:
            return by_table[..., 0].take(self.tables, axis=1)
        return by_table.swapaxes(1, 2).reshape(len(by_table), -1).repeat(self._lengths, axis=1)


class Scorer:
    """The MAP and the MLE. The last `paired` features are scored through their pairs."""

    def __init__(
        self, held: TableCounts, smoothing: float, paired: int = 0, even: bool = False
    ) -> None:
        """With `even`, every class gets the same smoothing, whatever its size."""
        self._held, self._paired, self._independent = held, paired, len(held.sizes) - paired
        totals, known = held.totals, held.totals[:, PRIOR] > 0
        self._pseudo_counts = np.full(totals.shape, float(smoothing))
        if not even:
            mean = totals.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
            totals = np.where(totals > 0, totals, mean)
            self._pseudo_counts *= np.maximum(totals, 1e-9) / np.maximum(mean, 1e-9)
        by_estimator = [_log_total(totals, held.sizes, a) for a in (self._pseudo_counts, 0)]
        self._log_totals = np.stack(by_estimator, axis=1)
        # Each class has one pseudo-count of events. Their total is the same for all.
        self._pseudo_counts[:, PRIOR], self._log_totals[:, :, PRIOR] = known, 0

    def odds(self, values: ValueCounts) -> Floats:
        """Class × estimator × event: the `log_odds`."""
        tables, joint = self._independent, np.zeros((len(values.counts), 2, len(values.starts)))
        if self._paired:
            smoothing = self._pseudo_counts[:, tables:].mean(axis=1, keepdims=True)
            joint[:, MAP] = self._through_pairs(values, smoothing)
            joint[:, MLE] = self._through_pairs(values, 0 * smoothing)
            values = values.where(values.tables < tables, tables)
        smoothed, plain = values.spread(self._pseudo_counts[:, :tables]), values.counts.copy()
        smoothed += plain
        seen = values.by_table()
        # A value that none has seen is skipped by giving each class a count of 1, whose log is 0.
        if len(unseen := ((values.seen == 0) & (values.tables != PRIOR)).nonzero()[0]):
            smoothed[:, unseen] = plain[:, unseen] = 1
            np.subtract.at(seen, (values.tables[unseen], values.events[unseen]), 1)
        joint[:, MAP] += summed_logs(smoothed, values.starts)
        joint[:, MLE] += summed_logs(plain, values.starts)
        return log_odds(joint - (self._log_totals[:, :, :tables] * seen).sum(axis=2))

    def terms(self, counts: Floats, tables: Indices) -> Floats:
        """Class × estimator × occurrence, where the counts stand still: ln P(value | class).

        It is 0 for a value that none has seen. Without pairs, an event's add up to its `odds`.
        """
        terms = counts[:, None].repeat(2, axis=1)
        terms[:, MAP] += self._pseudo_counts[..., 0].take(tables, axis=1)
        terms = log_count(terms) - self._log_totals[..., 0].take(tables, axis=2)
        return np.where(counts.any(axis=0), terms, 0)

    def _through_pairs(self, values: ValueCounts, smoothing: Floats) -> Floats:
        """AODE: ln of the sum, over parents i, of P(xᵢ | class) · Πⱼ P(xⱼ | xᵢ, class)."""
        first, paired = self._independent, self._paired
        totals, sizes = self._held.totals[:, first:], self._held.sizes[first:]
        by_table = np.zeros((len(totals), paired + math.comb(paired, 2), len(values.starts)))
        own = values.tables >= first
        by_table[:, values.tables[own] - first, values.events[own]] = values.counts[:, own]
        singles, pairs = by_table[:, :paired], by_table[:, paired:]
        known = singles.sum(axis=0) > 0
        places, others = _pair_places(paired)
        given = log_count(pairs + smoothing)[:, places]
        given -= _log_total(singles[:, :, None], sizes[others], smoothing[:, None])
        by_parent = log_count(singles + smoothing) - _log_total(totals, sizes, smoothing)
        by_parent += given.sum(axis=2, where=known[others])
        summed = np.logaddexp.reduce(np.where(known, by_parent, -np.inf), axis=1)
        return np.where(known.any(axis=0), summed, 0)


@np.errstate(divide="ignore")
def log_count(counts: Floats) -> Floats:
    """A count of zero gives −∞, which rules the class out."""
    return np.log(counts)


def summed_logs(counts: Floats, starts: Indices) -> Floats:
    """Class × event: the counts' logs, summed from each event's start to the next one's.

    Where they fit a float, it takes the logs of products, which is twice as fast.

    >>> np.exp(summed_logs(np.array([[2.0, 3, 5]]), np.array([0, 2]))).round(9)
    array([[6., 5.]])
    """
    try:
        with np.errstate(over="raise", under="raise", divide="ignore"):
            return np.log(np.multiply.reduceat(counts, starts, axis=1))
    except FloatingPointError:
        return np.add.reduceat(log_count(counts), starts, axis=1)


def class_shares(events: Floats) -> Floats:
    """The MAP of P(class)."""
    smoothed = events + (events > 0)
    shares: Floats = smoothed / np.maximum(smoothed.sum(axis=0), 1)
    return shares


def blended(by_width: Floats) -> Floats:
    """A number's counts, from those of its bins: width × class × number, the widest first.

    Each bin's class shares are shrunk towards those of the wider bin around it. The prior is worth
    so many events of each class, so a rare class goes by wider bins than a common one.
    """
    sizes, shares = by_width.sum(axis=1), np.zeros(by_width.shape[1:])
    for counts, size in zip(by_width, sizes, strict=True):
        refined = shares * (counts + _EVENTS_OF_A_WIDER_BIN)
        refined /= size * shares + _EVENTS_OF_A_WIDER_BIN
        # A class that the wider bin lacks, having been counted for less long, starts here.
        shares = np.where(shares > 0, refined, counts / size.clip(1))
        shares /= shares.sum(axis=0).clip(SMALLEST_PROBABILITY)
    return np.asarray((shares * sizes.max(axis=0)).round(_DECIMALS))


def nearest(seen: Sequence[int], bin_: int) -> int | None:
    """Of the bins that have been seen, in order.

    >>> nearest([1, 5, 9], 6), nearest([1, 5, 9], 20)
    (5, 9)
    """
    place = bisect_left(seen, bin_)
    around = seen[max(place - 1, 0) : place + 1]
    return min(around, key=lambda other: abs(other - bin_), default=None)


def log_odds(log_joint: Floats) -> Floats:
    """Each class against the most probable: 0 for that, and −∞ throughout if all are ruled out."""
    best = np.maximum(log_joint.max(axis=0), _LOWEST)
    odds: Floats = (log_joint - best).round(_DECIMALS)
    return odds


def probabilities(odds: Floats) -> Floats:
    """From `log_odds`. They sum to 1, or to 0 if every class is ruled out."""
    weights = np.exp(odds)
    shares: Floats = weights / np.maximum(weights.sum(axis=0), 1)
    return shares


def log_loss(chance_of_truth: Floats) -> Floats:
    return -np.log(np.maximum(chance_of_truth, SMALLEST_PROBABILITY))


def first_best(values: Floats) -> Indices:
    """The class with the highest value. Of those that are level, the first."""
    best: Indices = (values >= values.max(axis=0) - 10.0**-_DECIMALS).argmax(axis=0)
    return best


def prior_weight(totals: Floats, values: float, smoothing: float) -> float:
    """The prior's share of a feature's MAP estimates, in a class with the mean total."""
    strength = smoothing * values
    return strength / (strength + float(totals.mean())) if values else 1.0


def naive_parameters(values: Sequence[int], classes: int) -> int:
    """With conditional independence, each feature has its own table in each class."""
    return classes * sum(count - 1 for count in values if count) + max(classes - 1, 0)


def joint_parameters(values: Sequence[int], tokens: int, classes: int) -> int:
    """Without it, each class has one table over every combination of values and set of tokens."""
    combinations = math.prod(count for count in values if count) << tokens
    return classes * (combinations - 1) + max(classes - 1, 0)


def conditional_information(counts: Floats, first: Indices, second: Indices) -> float:
    """I(X; Y | class) in nats. `counts` is class × cell; `first` and `second` are each cell's
    values of X and Y, as numbers."""

    def by_value(values: Indices) -> Floats:
        return np.array([np.bincount(values, own) for own in counts])

    margins = counts, counts.sum(axis=1), by_value(first), by_value(second)
    both, classes, of_first, of_second = (xlogy(one, one).sum() for one in margins)
    nats = (both + classes - of_first - of_second) / max(counts.sum(), 1)
    return max(round(float(nats), _DECIMALS), 0.0)


def in_sorted_run(history: Floats, truths: Indices, labelled: Mask, corrections: Mask) -> Mask:
    """The labels in a class's first run, and those in any run once it is too long for chance.

    They would teach weights and calibration that every event is of this class. `history` is each
    class's labels as first given, and its run under way. A correction ends a run.
    """
    found, events = np.zeros(len(truths), np.bool_), (labelled | corrections).nonzero()[0]
    if not len(events):
        return found
    (labels, run), places = history, np.arange(len(events))
    classes = np.where(labelled, truths, -1)[events]
    is_start = classes != np.append(run.argmax(), classes[:-1])
    lengths = places + 1 - np.maximum.accumulate(np.where(is_start, places, -run.max()))
    is_own = np.arange(len(labels))[:, None] == classes
    before = running_sums(labels, is_own)
    own, everyone = before[classes, places] + 1, before.sum(axis=0) + 1
    run[:] = is_own[:, -1] * lengths[-1]
    found[events] = (lengths >= own) | (lengths * (everyone - own) > _OTHERS_DUE * everyone)
    return found & labelled


def tempered(odds: Floats, prior: Floats, temperature: Floats | float) -> Floats:
    """It flattens the evidence, but not how common each class is."""
    log_prior = np.log(prior + (prior == 0))
    return probabilities(log_odds(log_prior + (odds - log_prior) / temperature))


def temperature_losses(odds: Floats, prior: Floats, truths: Indices) -> Floats:
    """Temperature × event: the log loss that each would have had."""
    chances = tempered(odds[:, None], prior[:, None], TEMPERATURES[:, None])
    return log_loss(chances[truths, :, np.arange(len(truths))].T)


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
    labels = labels.clip(0)  # A correction may outlast the label that it took back.
    shares: Floats = (labels + _PSEUDO_COUNTS * chances) / (labels.sum(axis=0) + _PSEUDO_COUNTS)
    return shares


def _log_total(totals: Floats, values: Floats, smoothing: Floats | float) -> Floats:
    """ln (total + a·V): what a count + a is divided by, in a table of V values.

    A total of zero divides only counts of zero, so its floor changes no chance.
    """
    return np.log(np.maximum(totals + smoothing * values, SMALLEST_PROBABILITY))


@cache
def _pair_places(features: int) -> tuple[Indices, Indices]:
    """For each feature and each other one: their pair's place, and the other's."""
    grid = np.zeros((features, features), dtype=np.intp)
    grid[np.triu_indices(features, 1)] = np.arange(math.comb(features, 2))
    rows, others = np.nonzero(~np.eye(features, dtype=np.bool_))
    return (grid + grid.T)[rows, others].reshape(features, -1), others.reshape(features, -1)
