"""Prequential scores (accuracy, log loss, calibration), stored as counts.

A key's `n` is events. Its `total` is a count of right answers, or a sum in millionths.
A prediction that was given with an id is kept with its features, and judged when the label comes.
"""

from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from stream_bayes.buckets import order_buckets
from stream_bayes.models.classifier.replica import BLOCKS, CALIBRATION, OUTCOMES, SCORES
from stream_bayes.models.classifier.serving import ABSTAINED, MILLIONTHS, Decider
from stream_bayes.models.classifier.training import PrequentialScores, PrequentialTrainer
from stream_bayes.models.keys import group_key
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.classifier import naive_bayes as nb

SERVED = "$served"
"""The field of a posted event that holds the prediction that was given for it."""
CLASSES_KEPT = 32
_OTHERS = ""  # No class has this name.

ESTIMATORS = ("mle", "map", "served")
LIVE = "live"
NAIVE_BAYES_SHARE = "served\tshare"
BLOCK_EVENTS = 100
RECENT_EVENTS = 1_000
WATCHED_EVENTS = 20_000
RELIABILITY_BINS = 10
_UNDECIDED = -2


def kept(probabilities: Mapping[str, float], classes: int) -> str:
    """The likeliest classes, best first, and the mean probability of the others."""
    likeliest = nlargest(CLASSES_KEPT, probabilities, key=probabilities.__getitem__)
    chances = {name: probabilities[name] for name in likeliest}
    if classes > len(chances):
        chances[_OTHERS] = max(1 - sum(chances.values()), 0) / (classes - len(chances))
    return msgspec.json.encode([(name, float(f"{p:.7g}")) for name, p in chances.items()]).decode()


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


def score_counts(trainer: PrequentialTrainer, earlier: int) -> dict[str, pl.DataFrame]:
    """Run the trainer, and count how it did. `earlier` events were tested before."""
    chunks = [_outcomes(scores) for scores in trainer.test_then_train()]
    if not chunks:
        return {}
    columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    nth = earlier + 1 + np.arange(len(columns["truth"]))
    scored = [(nth, {name: column for name, column in columns.items() if "\t" in name})]
    batch, keys = trainer.batch, [group_key([name]) for name in trainer.classes]
    if batch.served is not None:
        given = batch.served.is_not_null().to_numpy() & batch.tested
        if given.any():
            hits, of_truth = _judged(batch.served.filter(given), batch.labels.filter(given))
            live = {f"{LIVE}\thits": hits, f"{LIVE}\tloss": _millionths(nb.log_loss(of_truth))}
            scored.append((nth[given[batch.tested]], live))
    blocks = pl.concat(_sums_by((at - 1) // BLOCK_EVENTS, named) for at, named in scored)
    blocks = blocks.select(pl.format("{}\t{}", "nth", "key").alias("key"), "n", "total")
    blocks = pl.concat([blocks, count_rows(_recent_recalls(nth, keys, columns))])
    return {
        SCORES: pl.concat(_sums_by(order_buckets(at), named) for at, named in scored),
        BLOCKS: blocks.filter(~is_outdated_block(int(nth[-1]))),
        OUTCOMES: count_rows(_decisions(trainer.decider, keys, columns)),
        CALIBRATION: count_rows(trainer.calibrator.counts()),
    }


def _outcomes(scores: PrequentialScores) -> dict[str, NDArray[Any]]:
    """A number for each event, by name. Those with a tab in their name are stored as they are."""
    columns: dict[str, NDArray[Any]] = {}
    if scores.shares is not None:
        columns[NAIVE_BAYES_SHARE] = _millionths(scores.shares)
    for name, chances in zip(ESTIMATORS, (scores.mle, scores.map, scores.served), strict=True):
        of_truth = chances[scores.truths, np.arange(len(scores.truths))]
        columns[f"{name}\thits"] = (nb.least_risk(chances) == scores.truths) & (of_truth > 0)
        columns[f"{name}\tloss"] = _millionths(nb.log_loss(of_truth))
    has_decision = scores.known.any(axis=0) | (scores.decisions == ABSTAINED)
    columns["truth"] = scores.truths
    columns["decision"] = np.where(has_decision, scores.decisions, _UNDECIDED)
    columns["confidence"] = _millionths(scores.served.max(axis=0))
    return columns


def _recent_recalls(
    nth: Indices, keys: Sequence[str], columns: dict[str, Indices]
) -> Iterable[tuple[str, int, int]]:
    last = slice(-RECENT_EVENTS - BLOCK_EVENTS, None)
    blocks, truths = (nth[last] - 1) // BLOCK_EVENTS, columns["truth"][last]
    right = truths == columns["decision"][last]
    for block in range(blocks[0], blocks[-1] + 1):
        own = blocks == block
        yield from _grouped(f"{block}\ttruth", keys, truths[own], right[own])


def _decisions(
    decider: Decider, keys: Sequence[str], columns: dict[str, Indices]
) -> Iterable[tuple[str, int, int]]:
    truths, decisions = columns["truth"], columns["decision"]
    right, decided = truths == decisions, decisions >= 0
    paid = np.where(right, 0.0, 1.0)
    if decider.costs is not None:
        paid[decided] = decider.costs[truths[decided], decisions[decided]]
    if decider.abstain is not None:
        paid[decisions == ABSTAINED] = decider.abstain
        yield "abstained", len(truths), int((decisions == ABSTAINED).sum())
    yield "cost", len(truths), int(_millionths(paid).astype(np.int64).sum())
    yield from _grouped("truth", keys, truths, right)
    yield from _grouped("decision", keys, decisions[decided], right[decided])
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


def _judged(served: pl.Series, labels: pl.Series) -> tuple[NDArray[np.bool_], Floats]:
    """Whether each kept prediction was right, and the probability that it gave its label."""
    hits, of_truth = [], []
    for text, label in zip(served, labels, strict=True):
        chances = dict(msgspec.json.decode(text))
        hits.append(next(iter(chances), None) == label)
        of_truth.append(chances.get(label, chances.get(_OTHERS, 0)))
    return np.array(hits), np.array(of_truth, float)
