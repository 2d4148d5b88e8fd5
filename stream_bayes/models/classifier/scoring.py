"""Prequential scores (accuracy, log loss, calibration), stored as counts.

A key's `n` is events. Its `total` is a count of right answers, or a sum in millionths.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from stream_bayes.models.buckets import order_buckets
from stream_bayes.models.classifier.costs import Costs, cost_matrix
from stream_bayes.models.classifier.replica import ClassifierReplica, Sums
from stream_bayes.models.classifier.training import PrequentialScores
from stream_bayes.models.keys import group_key
from stream_bayes.stats import calibration
from stream_bayes.stats import naive_bayes as nb
from stream_bayes.stats.priors import Floats
from stream_bayes.stats.running import Indices, radix_order, running_counts, running_sums

SCORES = "scores"
"""By estimator and `hits` or `loss`, with history."""
BLOCKS = "blocks"
"""The same, for each block of events."""
OUTCOMES = "outcomes"
"""What calibration, decisions and late labels need, keyed by a prefix and its arguments."""

ESTIMATORS = ("mle", "map", "served")
MILLIONTHS = 1_000_000
BLOCK_EVENTS = 100
RELIABILITY_BINS = 10
ZERO_SUMS = (0, 0)


def tested_count(replica: ClassifierReplica) -> int:
    return replica.sums[SCORES].get("served\thits", ZERO_SUMS)[0]


def temperature_losses(outcomes: Sums) -> Floats:
    places = range(len(calibration.TEMPERATURES))
    return np.array([outcomes.get(f"temperature\t{at}", ZERO_SUMS)[1] for at in places], np.float64)


def best_temperature(outcomes: Sums) -> float:
    return float(calibration.TEMPERATURES[temperature_losses(outcomes).argmin()])


def labels_by_odds(outcomes: Sums, classes: Sequence[str]) -> Floats:
    """Class × bin: the labels that events turned out to have while there were two classes."""
    labels = np.zeros((len(classes), calibration.BINS))
    places = {group_key([name]): place for place, name in enumerate(classes)}
    for key, (n, _) in outcomes.items():
        if key.startswith("odds\t"):
            _, bin_, name = key.split("\t")
            if name in places:
                labels[places[name], int(bin_)] = n
    return labels


def score_counts(
    chunks: Iterable[PrequentialScores],
    replica: ClassifierReplica,
    classes: Sequence[str],
    costs: Costs,
) -> dict[str, pl.DataFrame]:
    scoring = _ScoreAccumulator(replica.sums[OUTCOMES], classes, costs)
    for scores in chunks:
        if len(scores.truths):
            scoring.add(scores)
    return scoring.counts(tested_count(replica))


def count_rows(rows: Sequence[tuple[str, int, int]]) -> pl.DataFrame:
    schema = {"key": pl.String, "n": pl.Int64, "total": pl.Int64}
    return pl.DataFrame(rows, schema=schema, orient="row")


class _ScoreAccumulator:
    def __init__(self, outcomes: Sums, classes: Sequence[str], costs: Costs) -> None:
        self._keys = [group_key([name]) for name in classes]
        self._costs = cost_matrix(costs, classes)
        self._stored_losses = temperature_losses(outcomes)
        self._stored_labels = labels_by_odds(outcomes, classes)
        self._losses, self._labels = self._stored_losses.copy(), self._stored_labels.copy()
        self._columns: defaultdict[str, list[ArrayLike]] = defaultdict(list)

    def add(self, scores: PrequentialScores) -> None:
        events, served = np.arange(len(scores.truths)), self._served(scores)
        estimates = (nb.probabilities(scores.mle), nb.probabilities(scores.map), served)
        for name, chances in zip(ESTIMATORS, estimates, strict=True):
            of_truth = chances[scores.truths, events]
            hits = (nb.least_risk(chances) == scores.truths) & (of_truth > 0)
            self._columns[f"{name}\thits"].append(hits)
            self._columns[f"{name}\tloss"].append(_millionths(nb.log_loss(of_truth)))
        decisions = nb.least_risk(served, self._costs, scores.known)
        self._columns["truth"].append(scores.truths)
        self._columns["decision"].append(np.where(scores.known.any(axis=0), decisions, -1))
        self._columns["confidence"].append(_millionths(served.max(axis=0)))

    def counts(self, earlier: int) -> dict[str, pl.DataFrame]:
        if not self._columns:
            return {}
        columns = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        nth = earlier + 1 + np.arange(len(columns["truth"]))
        by_name = {name: column for name, column in columns.items() if "\t" in name}
        blocks = _sums_by((nth - 1) // BLOCK_EVENTS, by_name)
        return {
            SCORES: _sums_by(order_buckets(nth), by_name),
            BLOCKS: blocks.select(pl.format("{}\t{}", "nth", "key").alias("key"), "n", "total"),
            OUTCOMES: count_rows([*self._calibration(len(nth)), *self._decisions(columns)]),
        }

    def _served(self, scores: PrequentialScores) -> Floats:
        losses = _millionths(calibration.temperature_losses(scores.map, scores.truths))
        best = running_sums(self._losses, losses).argmin(axis=0)
        served = calibration.tempered(scores.map, calibration.TEMPERATURES[best])
        events = np.flatnonzero(scores.known.sum(axis=0) == 2)
        if len(events):
            two = np.nonzero(scores.known[:, events].T)[1].reshape(-1, 2).T
            bins = calibration.odds_bin(scores.map[two[1], events] - scores.map[two[0], events])
            order = radix_order(bins)
            events, two, ones = events[order], two[:, order], np.ones(len(order))
            labels = running_counts(self._labels, scores.truths[events], bins[order], ones)
            labels = np.take_along_axis(labels, two, axis=0)
            served[two, events] = calibration.corrected(served[two, events], labels)
        return served

    def _calibration(self, events: int) -> Iterable[tuple[str, int, int]]:
        for place, loss in enumerate(self._losses - self._stored_losses):
            yield f"temperature\t{place}", events, int(loss)
        labels = self._labels - self._stored_labels
        for place, bin_ in np.argwhere(labels).tolist():
            yield f"odds\t{bin_}\t{self._keys[place]}", int(labels[place, bin_]), 0

    def _decisions(self, columns: dict[str, Indices]) -> Iterable[tuple[str, int, int]]:
        truths, decisions = columns["truth"], columns["decision"]
        right, decided = truths == decisions, decisions >= 0
        paid = 1.0 * ~right
        if self._costs is not None:
            paid[decided] = self._costs[truths[decided], decisions[decided]]
        yield "cost", len(truths), int(_millionths(paid).astype(np.int64).sum())
        yield from _grouped("truth", self._keys, truths, right)
        yield from _grouped("decision", self._keys, decisions[decided], right[decided])
        confidence = columns["confidence"][decided]
        bins = np.minimum(confidence * RELIABILITY_BINS // MILLIONTHS, RELIABILITY_BINS - 1)
        bins, names = bins.astype(np.intp), [str(bin_) for bin_ in range(RELIABILITY_BINS)]
        yield from _grouped("confidence", names, bins, confidence)
        yield from _grouped("confirmed", names, bins, columns["served\thits"][decided])


def _millionths(amounts: Floats) -> Floats:
    return np.rint(amounts * MILLIONTHS)


def _grouped(
    prefix: str, names: Sequence[str], groups: Indices, amounts: ArrayLike
) -> Iterable[tuple[str, int, int]]:
    events, totals = np.bincount(groups), np.bincount(groups, np.asarray(amounts))
    for group in np.flatnonzero(events).tolist():
        yield f"{prefix}\t{names[group]}", int(events[group]), int(totals[group])


def _sums_by(buckets: Indices, columns: dict[str, Indices]) -> pl.DataFrame:
    """Each column's sum in each bucket, which is given as `nth`. The buckets ascend."""
    starts = np.flatnonzero(np.diff(buckets, prepend=-1))
    sums = [np.add.reduceat(column.astype(np.int64), starts) for column in columns.values()]
    return pl.DataFrame(
        {
            "key": [name for name in columns for _ in starts],
            "n": np.tile(np.diff(starts, append=len(buckets)), len(columns)),
            "total": np.concatenate(sums),
            "nth": np.tile(buckets[starts], len(columns)),
        }
    )
