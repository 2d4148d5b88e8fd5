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
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices

SMALLEST_PROBABILITY = 1e-15
# Sums taken in different orders differ in their last bits, which must never break a tie.
_DECIMALS = 9
_LOWEST = np.finfo(np.float64).min
# A count with its smoothing lies between 1e-18 and 1e16, so a product of this many fits a float.
_MOST_FACTORS = 16
MAP, MLE = 0, 1
"""Their places among the estimators of a `Scorer` with the smoothings a and 0."""

# From 0.5 to 16. The first wins a tie, so a model starts untempered.
TEMPERATURES = 2 ** (np.array([0, 1, -1, 2, -2, 3, 4, 5, 6, 7, 8]) / 2)
BINS = 64
_BINS_PER_UNIT = 4
_PSEUDO_COUNTS = 10
_NATS_OF_A_CHANGE = 20
_EVENTS_OF_A_WIDER_BIN = 2


class GatheredCounts(NamedTuple):
    """What a model had counted when some events came: all that scoring needs beside the values."""

    classes: Floats
    """Class × event: the events of each class."""
    totals: Floats
    """Class × feature × event: the occurrences of all values."""
    sizes: Floats
    """Feature × event: the distinct values."""


class Scorer:
    """An estimator for each smoothing. The last `paired` features are scored through their pairs.

    Its methods take `counts`, of class × occurrence, and each occurrence's table: that of a
    feature or, after those, of a pair.
    """

    def __init__(
        self,
        gathered: GatheredCounts,
        smoothings: Sequence[float],
        paired: int = 0,
        even: bool = False,
    ) -> None:
        """With `even`, every class gets the same smoothing, whatever its size."""
        self._gathered, self._smoothings = gathered, smoothings
        self._paired, self._independent = paired, len(gathered.sizes) - paired
        totals, self._shares = gathered.totals, np.ones(gathered.totals.shape)
        if not even:
            mean = totals.sum(axis=0) / (gathered.classes > 0).sum(axis=0).clip(1)
            np.divide(totals, mean, out=self._shares, where=totals > 0)
            totals = self._shares * mean
        # These arrays have the estimators along their second axis.
        self._pseudo_counts = a = np.array(smoothings)[:, None]
        self._log_prior = _log_prior(gathered.classes[:, None], a)
        pseudo_counts = a[..., None] * self._shares[:, None]
        self._log_totals = _log_total(totals[:, None], gathered.sizes, pseudo_counts)
        self.log_prior: Floats = self._log_prior[:, MAP]
        """Class × event, up to a constant."""

    def score_one(self, counts: Floats, tables: Indices) -> tuple[Floats, Floats]:
        """For one event, less its values that no class has seen.

        Gives the `log_odds`, class × estimator, and ln P(value | class) for each feature's value.
        """
        joint = self._log_prior[..., 0]
        if self._paired:
            joint = joint + self._through_pairs(counts, tables, np.zeros_like(tables))[..., 0]
            single = tables < len(self._gathered.sizes)
            counts, tables = counts[:, single], tables[single]
        log_totals = self._log_totals[..., 0].take(tables, axis=2)
        pseudo_counts = self._pseudo_counts * self._shares[:, None, tables, 0]
        terms = log_count(counts[:, None], pseudo_counts) - log_totals
        independent = terms[..., tables < self._independent] if self._paired else terms
        return log_odds(joint + independent.sum(axis=2)), terms

    def score_each(self, counts: Floats, tables: Indices, events: Indices) -> Floats:
        """Class × estimator × event: `score_one`'s odds, without the cost of a log for each value.

        `events` ascend. Values that no class has seen may be among them.
        """
        joint, count = self._log_prior.copy(), self._log_prior.shape[2]
        if self._paired:
            joint += self._through_pairs(counts, tables, events)
            own = tables < self._independent
            counts, tables, events = counts[:, own], tables[own], events[own]
        unseen, cells = counts.sum(axis=0) == 0, tables * count + events
        # Such a value is skipped by giving each class a count of 1, whose log is 0.
        lookups, ones = np.where(unseen, -1, cells), np.ones((len(counts), 1))
        for estimator, smoothing in enumerate(self._smoothings):
            if smoothing:
                by_cell = smoothing * self._shares.reshape(len(counts), -1)
                smoothed = np.hstack([by_cell, ones]).take(lookups, axis=1)
                smoothed += counts
            else:
                smoothed = counts + unseen
            joint[:, estimator] += summed_logs(smoothed, events, count)
        seen = np.bincount(cells, ~unseen, self._independent * count)
        log_totals = self._log_totals[:, :, : self._independent]
        return log_odds(joint - np.einsum("cefn,fn->cen", log_totals, seen.reshape(-1, count)))

    def _through_pairs(self, counts: Floats, tables: Indices, events: Indices) -> Floats:
        first, paired = self._independent, self._paired
        totals, sizes = self._gathered.totals[:, first:], self._gathered.sizes[first:]
        by_table = np.zeros((len(counts), paired + math.comb(paired, 2), sizes.shape[1]))
        own = tables >= first
        by_table[:, tables[own] - first, events[own]] = counts[:, own]
        singles, pairs = by_table[:, :paired], by_table[:, paired:]
        shares = self._shares[:, first:].mean(axis=1, keepdims=True)
        logs = [
            _log_one_dependence(singles, pairs, totals, sizes, a * shares) for a in self._smoothings
        ]
        return np.array(logs).swapaxes(0, 1)


def log_count(counts: Floats, pseudo_counts: Floats | float) -> Floats:
    """A count of zero without smoothing gives −∞, which rules the class out."""
    with np.errstate(divide="ignore"):
        return np.log(counts + pseudo_counts)


def summed_logs(counts: Floats, events: Indices, count: int) -> Floats:
    """Class × event: the counts' logs, summed over each event's occurrences. `events` ascend.

    It takes logs of products, as a log costs ten times as much as a multiplication.

    >>> np.exp(summed_logs(np.array([[2.0, 3, 1]]), np.array([0, 0, 2]), 3)).round(9)
    array([[6., 1., 1.]])
    """
    opens = np.ones(len(events), np.bool_)
    np.not_equal(events[1:], events[:-1], out=opens[1:])
    opens[::_MOST_FACTORS] = True
    starts, classes = np.flatnonzero(opens), len(counts)
    products = np.multiply.reduceat(counts, starts, axis=1)
    logs = np.log(products, out=np.full(products.shape, -np.inf), where=products > 0)
    owners = np.arange(classes)[:, None] * count + events[starts]
    sums = np.bincount(owners.ravel(), logs.ravel(), classes * count)
    return sums.reshape(classes, count).astype(np.float64, copy=False)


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
    counts = (shares * sizes.max(axis=0)).round(_DECIMALS)
    return np.asarray(counts)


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


def least_risk(
    chances: Floats, costs: Floats | None = None, allowed: NDArray[np.bool_] | bool = True
) -> Indices:
    """The class whose expected cost is least. `costs` is truth × decision."""
    risks = -chances if costs is None else np.where(allowed, costs.T @ chances, np.inf)
    best: Indices = risks.round(_DECIMALS).argmin(axis=0)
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
    if not (events := counts.sum()):
        return 0.0
    classes, cells = np.nonzero(counts)
    joint = counts[classes, cells]

    def margin(values: Indices) -> Floats:
        places = np.unique(values[cells] * len(counts) + classes, return_inverse=True)[1]
        sums: Floats = np.bincount(places, joint)[places].astype(np.float64)
        return sums

    lift = joint * counts.sum(axis=1)[classes] / (margin(first) * margin(second))
    return max(round(float(joint @ np.log(lift) / events), _DECIMALS), 0.0)


def tempered(odds: Floats, log_prior: Floats, temperature: Floats | float) -> Floats:
    """It flattens the evidence, but not how common each class is."""
    prior = np.where(np.isfinite(log_prior), log_prior, 0)
    return probabilities(log_odds(prior + (odds - prior) / temperature))


def temperature_losses(odds: Floats, log_prior: Floats, truths: Indices) -> Floats:
    """Temperature × event: the log loss that each would have had."""
    chances = tempered(odds[:, None], log_prior[:, None], TEMPERATURES[:, None])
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


def _log_prior(class_counts: Floats, smoothing: Floats | float) -> Floats:
    """ln P(class), up to a constant. Under a prior, each class has one pseudo-count."""
    return log_count(class_counts, np.sign(class_counts * smoothing))


def _log_one_dependence(
    singles: Floats, pairs: Floats, totals: Floats, values: Floats, smoothing: Floats
) -> Floats:
    """AODE: ln of the sum, over parents i, of P(xᵢ | class) · Πⱼ P(xⱼ | xᵢ, class).

    `singles` and `totals` are class × feature × event, and `values` feature × event. `pairs`
    has a pair of features in place of a feature, in the order of `np.triu_indices`.
    """
    known = singles.sum(axis=0) > 0
    places, others = _pair_places(len(known))
    given = log_count(pairs, smoothing)[:, places]
    given -= _log_total(singles[:, :, None], values[others], smoothing[:, None])
    by_parent = log_count(singles, smoothing) - _log_total(totals, values, smoothing)
    by_parent += given.sum(axis=2, where=known[others])
    summed = np.logaddexp.reduce(np.where(known, by_parent, -np.inf), axis=1)
    return np.where(known.any(axis=0), summed, 0)


@cache
def _pair_places(features: int) -> tuple[Indices, Indices]:
    """For each feature and each other one: their pair's place, and the other's."""
    grid = np.zeros((features, features), dtype=np.intp)
    grid[np.triu_indices(features, 1)] = np.arange(math.comb(features, 2))
    rows, others = np.nonzero(~np.eye(features, dtype=np.bool_))
    return (grid + grid.T)[rows, others].reshape(features, -1), others.reshape(features, -1)
