"""Prequential scores (accuracy, log loss, calibration), stored as counts.

A key's `n` is events. Its `total` is a count of right answers, or a sum in millionths.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from stream_bayes.models.buckets import order_buckets
from stream_bayes.models.classifier.calibrating import CALIBRATION, MILLIONTHS, Calibrator
from stream_bayes.models.classifier.costs import ABSTAINED, cost_matrix, decisions_of
from stream_bayes.models.classifier.replica import ZERO_SUMS, ClassifierReplica
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.classifier.training import PrequentialScores
from stream_bayes.models.keys import group_key
from stream_bayes.stats import naive_bayes as nb
from stream_bayes.stats.arrays import Floats, Indices

SCORES = "scores"
"""By estimator and `hits` or `loss`, with history."""
BLOCKS = "blocks"
"""The same, and each class's recall, for each block of recent events."""
OUTCOMES = "outcomes"
"""What reliability, decisions and late labels need, keyed by a prefix and its arguments."""

ESTIMATORS = ("mle", "map", "served")
LIVE = "live"
NAIVE_BAYES_SHARE = "served\tshare"
BLOCK_EVENTS = 100
RECENT_EVENTS = 1_000
WATCHED_EVENTS = 20_000
RELIABILITY_BINS = 10
_UNDECIDED = -2


def tested_count(replica: ClassifierReplica) -> int:
    return replica.sums[SCORES].get("served\thits", ZERO_SUMS)[0]


def blocks_of_last(events: int, tested: int) -> range:
    return range(max(tested - events, 0) // BLOCK_EVENTS, -(-tested // BLOCK_EVENTS))


def is_outdated_block(tested: int) -> pl.Expr:
    """Drift is watched for longer than a class's recall."""
    parts = pl.col("key").str.splitn("\t", 3).struct
    recent, watched = (blocks_of_last(n, tested).start for n in (RECENT_EVENTS, WATCHED_EVENTS))
    return parts[0].cast(pl.Int64) < pl.when(parts[1] == "truth").then(recent).otherwise(watched)


def count_rows(rows: Iterable[tuple[str, int, int]]) -> pl.DataFrame:
    schema = {"key": pl.String, "n": pl.Int64, "total": pl.Int64}
    return pl.DataFrame(list(rows), schema=schema, orient="row")


class ScoreAccumulator:
    def __init__(
        self, settings: Classifier, replica: ClassifierReplica, classes: Sequence[str]
    ) -> None:
        self._keys = [group_key([name]) for name in classes]
        self._costs, self._abstain = cost_matrix(settings.costs, classes), settings.abstain
        self._earlier = tested_count(replica)
        self._calibrator = Calibrator(replica.sums[CALIBRATION], classes, self._earlier)
        self._columns: defaultdict[str, list[ArrayLike]] = defaultdict(list)

    def add(self, scores: PrequentialScores) -> None:
        if not len(scores.truths):
            return
        if scores.weighted is None:
            served = self._calibrator.test_then_train(scores)
        else:
            served, shares = scores.weighted
            self._columns[NAIVE_BAYES_SHARE].append(_millionths(shares))
        events = np.arange(len(scores.truths))
        estimates = (nb.probabilities(scores.mle), nb.probabilities(scores.map), served)
        for name, chances in zip(ESTIMATORS, estimates, strict=True):
            of_truth = chances[scores.truths, events]
            hits = (nb.least_risk(chances) == scores.truths) & (of_truth > 0)
            self._columns[f"{name}\thits"].append(hits)
            self._columns[f"{name}\tloss"].append(_millionths(nb.log_loss(of_truth)))
        decisions = decisions_of(served, self._costs, self._abstain, scores.known)
        has_decision = scores.known.any(axis=0) | (decisions == ABSTAINED)
        self._columns["truth"].append(scores.truths)
        self._columns["decision"].append(np.where(has_decision, decisions, _UNDECIDED))
        self._columns["confidence"].append(_millionths(served.max(axis=0)))

    def counts(self, live: Floats | None) -> dict[str, pl.DataFrame]:
        """`live` is what `live.judged` gives for the same events."""
        if not self._columns:
            return {}
        columns = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        nth = self._earlier + 1 + np.arange(len(columns["truth"]))
        scored = [(nth, {name: column for name, column in columns.items() if "\t" in name})]
        if live is not None and (given := ~np.isnan(live[0])).any():
            losses = _millionths(nb.log_loss(live[1, given]))
            scored.append((nth[given], {f"{LIVE}\thits": live[0, given], f"{LIVE}\tloss": losses}))
        blocks = pl.concat(_sums_by((at - 1) // BLOCK_EVENTS, named) for at, named in scored)
        blocks = blocks.select(pl.format("{}\t{}", "nth", "key").alias("key"), "n", "total")
        blocks = pl.concat([blocks, count_rows(self._recent_recalls(nth, columns))])
        return {
            SCORES: pl.concat(_sums_by(order_buckets(at), named) for at, named in scored),
            BLOCKS: blocks.filter(~is_outdated_block(int(nth[-1]))),
            OUTCOMES: count_rows(self._decisions(columns)),
            CALIBRATION: count_rows(self._calibrator.counts()),
        }

    def _recent_recalls(
        self, nth: Indices, columns: dict[str, Indices]
    ) -> Iterable[tuple[str, int, int]]:
        last = slice(-RECENT_EVENTS - BLOCK_EVENTS, None)
        blocks, truths = (nth[last] - 1) // BLOCK_EVENTS, columns["truth"][last]
        right = truths == columns["decision"][last]
        for block in range(blocks[0], blocks[-1] + 1):
            own = blocks == block
            yield from _grouped(f"{block}\ttruth", self._keys, truths[own], right[own])

    def _decisions(self, columns: dict[str, Indices]) -> Iterable[tuple[str, int, int]]:
        truths, decisions = columns["truth"], columns["decision"]
        right, decided = truths == decisions, decisions >= 0
        paid = 1.0 * ~right
        if self._costs is not None:
            paid[decided] = self._costs[truths[decided], decisions[decided]]
        if self._abstain is not None:
            paid[decisions == ABSTAINED] = self._abstain
            yield "abstained", len(truths), int((decisions == ABSTAINED).sum())
        yield "cost", len(truths), int(_millionths(paid).astype(np.int64).sum())
        yield from _grouped("truth", self._keys, truths, right)
        yield from _grouped("decision", self._keys, decisions[decided], right[decided])
        answered = columns["confidence"] > 0
        confidence = columns["confidence"][answered]
        bins = np.minimum(confidence * RELIABILITY_BINS // MILLIONTHS, RELIABILITY_BINS - 1)
        bins, names = bins.astype(np.intp), [str(bin_) for bin_ in range(RELIABILITY_BINS)]
        yield from _grouped("confidence", names, bins, confidence)
        yield from _grouped("confirmed", names, bins, columns["served\thits"][answered])


def _millionths(amounts: Floats) -> Floats:
    return np.rint(amounts * MILLIONTHS)


def _grouped(
    prefix: str, names: Sequence[str], groups: Indices, amounts: ArrayLike
) -> Iterable[tuple[str, int, int]]:
    events, totals = np.bincount(groups), np.bincount(groups, np.asarray(amounts))
    for group in np.flatnonzero(events).tolist():
        yield f"{prefix}\t{names[group]}", int(events[group]), int(totals[group])


def _sums_by(buckets: Indices, columns: Mapping[str, NDArray[Any]]) -> pl.DataFrame:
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
