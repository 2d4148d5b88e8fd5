"""Prequential scores (accuracy, log loss, calibration), stored as counts.

A key's `n` is events. Its `total` is a count of right answers, or a sum in millionths.
A prediction that was given with an id is kept with its features, and judged when the label comes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import compress
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.buckets import order_buckets
from stream_bayes.models.classifier import prediction
from stream_bayes.models.classifier.prediction import ABSTAINED, MILLIONTHS, Decider, Prediction
from stream_bayes.models.classifier.replica import (
    BLOCKS,
    CALIBRATION,
    OUTCOMES,
    RANKS,
    RECALLS,
    SCORES,
    ClassifierReplica,
    Sums,
    count_rows,
    negated,
    sums_of,
)
from stream_bayes.models.classifier.training import NO_LABEL, PrequentialScores, PrequentialTrainer
from stream_bayes.stats.arrays import Floats, Indices, radix_order
from stream_bayes.stats.classifier import naive_bayes as nb

SERVED = "$served"
"""The field of a posted event that holds the prediction that was given for it."""
CLASSES_KEPT = 32

ESTIMATORS = ("mle", "map", "served")
BASELINE = "baseline"
LIVE = "live"
JUDGED = (*ESTIMATORS, BASELINE, LIVE)
NAIVE_BAYES_SHARE = "served\tshare"
BLOCK_EVENTS = 100
RECENT_EVENTS = 1_000
WATCHED_EVENTS = 20_000
RELIABILITY_BINS = 10
RECALL_EVENTS, RECALL_BLOCKS, EVER = 8, 64, "ever"
"""A class's recall is kept for so many blocks of its own events, however rare it is."""
_RANKS_PER_UNIT = 32
_UNCOMPARED = 100
_UNDECIDED = -2

_Scored = dict[str, NDArray[Any]]
_Rows = Iterator[tuple[str, int, int]]


def stream_predictions(
    scores: PrequentialScores, classes: Sequence[str], decides_from: int
) -> Iterator[Prediction]:
    """For each event without a label. With fewer than `decides_from` classes, none is decided."""
    chances = np.array([scores.chances[name] for name in ESTIMATORS]).transpose(2, 0, 1)
    for at in np.flatnonzero(scores.signs == 0).tolist():
        known, decision = scores.known[:, at].tolist(), scores.decisions[at]
        mle, map_, served = (
            dict(compress(zip(classes, own, strict=True), known)) for own in chances[at].tolist()
        )
        abstained = bool(decision == ABSTAINED)
        name = classes[decision] if len(served) >= decides_from and not abstained else None
        yield Prediction(name, served, map_, mle if any(mle.values()) else None, [], abstained)


def kept(probabilities: Mapping[str, float]) -> str:
    """The likeliest classes, best first, and the mean probability of the others."""
    likeliest = nlargest(CLASSES_KEPT, probabilities, key=probabilities.__getitem__)
    chances = {name: probabilities[name] for name in likeliest}
    if others := len(probabilities) - len(chances):
        chances[NO_LABEL] = max(1 - sum(chances.values()), 0) / others
    return msgspec.json.encode([(name, float(f"{p:.7g}")) for name, p in chances.items()]).decode()


def blocks_of_last(events: int, tested: int) -> range:
    return range(max(tested - events, 0) // BLOCK_EVENTS, -(-tested // BLOCK_EVENTS))


def expiry(totals: Callable[[str], pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The change that drops the outdated blocks and epochs from the tables that `totals` gives."""
    tested = max(totals(SCORES)["n"], default=0)
    recent, watched = (blocks_of_last(n, tested).start for n in (RECENT_EVENTS, WATCHED_EVENTS))
    parts = pl.col("key").str.splitn("\t", 3).struct
    block = parts[0].cast(pl.Int64, strict=False)
    epochs = block.filter(block < tested // prediction.EPOCH_EVENTS).unique()
    conditions = {
        BLOCKS: block < pl.when(parts[1] == "truth").then(recent).otherwise(watched),
        CALIBRATION: block < epochs.top_k(prediction.EPOCHS_KEPT).min(),
        RECALLS: block <= block.max().over(parts[1]) - RECALL_BLOCKS,
    }
    outdated = {table: totals(table).filter(is_old) for table, is_old in conditions.items()}
    return {table: negated(rows) for table, rows in outdated.items() if len(rows)}


def score_counts(
    trainer: PrequentialTrainer, replica: ClassifierReplica
) -> tuple[dict[str, pl.DataFrame], pl.DataFrame | None]:
    """Run the trainer, and count how it did. Also gives each scored event's served log loss."""
    chunks = [_outcomes(scores) for scores in trainer.test_then_train()]
    if not chunks:
        return {}, None
    scored = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    batch, keys = trainer.batch, trainer.class_keys
    examples, nth, signs, truths = (scored[name] for name in ("example", "nth", "sign", "truth"))
    if batch.served is not None and batch.served.null_count() < len(batch.served):
        scored |= _judged(batch.served[examples], batch.labels[examples])
    tested, blocks = replica.tested + int(batch.tested.sum()), (nth - 1) // BLOCK_EVENTS
    recent = np.where(blocks >= blocks_of_last(RECENT_EVENTS, tested).start, signs, 0)
    watched = np.where(blocks >= blocks_of_last(WATCHED_EVENTS, tested).start, signs, 0)
    right = scored["right"] = truths == scored["decision"]
    starts = order_buckets(nth)
    buckets = np.sort(np.unique_values(starts))
    in_bucket = buckets.searchsorted(starts)
    by_bucket, by_block = [], []
    for name, amounts in scored.items():
        if "\t" in name:
            is_judged = ~np.isnan(amounts)
            for at, n, total in _grouped(signs * is_judged, amounts, in_bucket):
                by_bucket.append((name, n, total, int(buckets[at])))
            for block, n, total in _grouped(watched * is_judged, amounts, blocks):
                by_block.append((f"{block}\t{name}", n, total))
    for block, truth, n, hits in _grouped(recent, right, blocks, truths):
        by_block.append((f"{block}\ttruth\t{keys[truth]}", n, hits))
    history = {"key": pl.String, "n": pl.Int64, "total": pl.Int64, "nth": pl.Int64}
    counts = {
        SCORES: pl.DataFrame(by_bucket, history, orient="row"),
        BLOCKS: count_rows(by_block),
        OUTCOMES: count_rows(_decisions(trainer.decider, keys, scored)),
        RANKS: count_rows(_ranks(keys, scored)),
        RECALLS: count_rows(_recalls(keys, scored, replica.sums[RECALLS])),
        CALIBRATION: count_rows(trainer.calibrator.counts()),
    }
    events, losses = batch.events[examples], scored["served\tloss"]
    return counts, pl.DataFrame({"nth": nth, "sign": signs, "event": events, "loss": losses})


def paired_losses(
    own: pl.DataFrame, other: pl.DataFrame, stored: Mapping[str, int]
) -> pl.DataFrame:
    """Sums of one model's log loss less another's, over the events that both have just scored.

    A model's first events, and a class's first, would only say which model is the older.
    """
    pairs = own.join(other, on=["key", "offset", "sign"], nulls_equal=True)
    unknown = _millionths(nb.log_loss(np.zeros(1)))[0]
    pairs = pairs.filter(pl.max_horizontal("loss", "loss_right") < unknown)
    # A correction counts only if its event did.
    firsts = own.filter(pl.col("sign").sum().over("nth") > 0)["nth"].to_numpy()
    if not (since := stored.get("since", 0)) and not len(firsts):
        return count_rows([])
    since = since or max(int(firsts.min()), _UNCOMPARED + 1)
    pairs = pairs.filter(pl.col("nth") >= since)
    signs, gaps = pairs["sign"].to_numpy(), (pairs["loss"] - pairs["loss_right"]).to_numpy()
    rows = [("since", since - stored.get("since", 0), 0), ("gaps", signs.sum(), signs @ gaps)]
    rows.append(("squares", 0, signs @ _millionths((gaps / MILLIONTHS) ** 2)))
    return count_rows((key, int(n), int(total)) for key, n, total in rows)


def _outcomes(scores: PrequentialScores) -> dict[str, NDArray[Any]]:
    """A number for each event, by name. Those with a tab in their name are stored as they are."""
    columns: dict[str, NDArray[Any]] = {}
    if scores.shares is not None:
        columns[NAIVE_BAYES_SHARE] = _millionths(scores.shares)
    truths, events = scores.truths, np.arange(len(scores.truths))
    known = scores.known.sum(axis=0)
    is_of_two = (known > 0) & (known <= 2)
    for name, chances in scores.chances.items():
        of_truth = chances[truths, events]
        columns[f"{name}\thits"] = (nb.first_best(chances) == truths) & (of_truth > 0)
        columns[f"{name}\tloss"] = _millionths(nb.log_loss(of_truth))
        ranks = columns[f"{name} rank"] = np.full(len(events), np.nan)
        if is_of_two.any():
            of_other = (chances * (np.arange(len(chances))[:, None] != truths)).sum(axis=0)
            ranks[:] = np.where(is_of_two, _rank(of_truth, of_other), np.nan)
    has_decision = (known > 0) | (scores.decisions == ABSTAINED)
    return columns | {
        "example": scores.examples,
        "truth": truths,
        "sign": scores.signs.astype(np.int64),
        "nth": scores.nth,
        "decision": np.where(has_decision, scores.decisions, _UNDECIDED),
        "confidence": _millionths(scores.chances["served"].max(axis=0)),
    }


def _rank(of_truth: Floats, of_other: Floats) -> Floats:
    """Bins of the log odds. The other class's bin for the same odds is the negative."""
    odds = np.log(of_truth + 1e-300) - np.log(of_other + 1e-300)
    bins: Floats = np.rint(_RANKS_PER_UNIT * np.arcsinh(odds))
    return bins


def _ranks(keys: Sequence[str], scored: _Scored) -> _Rows:
    for name in JUDGED:
        if (ranks := scored.get(f"{name} rank")) is not None:
            signs = scored["sign"] * ~np.isnan(ranks)
            for rank, truth, n, _ in _grouped(signs, signs, ranks, scored["truth"]):
                yield f"{name}\t{rank}\t{keys[truth]}", n, 0


def _recalls(keys: Sequence[str], scored: _Scored, stored: Sums) -> _Rows:
    """A corrected event is one more of its new class, since that is when it became known."""
    learned = np.flatnonzero(scored["sign"] > 0)
    learned = learned[radix_order(scored["truth"][learned])]
    truths, right, ones = scored["truth"][learned], scored["right"][learned], np.ones_like(learned)
    earlier = sums_of(stored, [f"{EVER}\t{key}" for key in keys])[0].astype(np.intp)
    nth = earlier[truths] + np.arange(len(truths)) - truths.searchsorted(truths)
    newest = (earlier + np.bincount(truths, minlength=len(keys)) - 1) // RECALL_EVENTS
    ages = newest[truths] - nth // RECALL_EVENTS
    for truth, n, hits in _grouped(ones, right, truths):
        yield f"{EVER}\t{keys[truth]}", n, hits
    for age, truth, n, hits in _grouped(ones * (ages < RECALL_BLOCKS), right, ages, truths):
        yield f"{newest[truth] - age}\t{keys[truth]}", n, hits


def _decisions(decider: Decider, keys: Sequence[str], scored: _Scored) -> _Rows:
    truths, decisions, signs = scored["truth"], scored["decision"], scored["sign"]
    paid, decided, events = 1.0 * (truths != decisions), decisions >= 0, int(signs.sum())
    if decider.costs is not None:
        paid[decided] = decider.costs[truths[decided], decisions[decided]]
    if decider.abstain is not None:
        paid[decisions == ABSTAINED] = decider.abstain
        yield "abstained", events, int(signs @ (decisions == ABSTAINED))
    yield "cost", events, int(signs @ _millionths(paid))
    right = scored["right"]
    for truth, n, hits in _grouped(signs, right, truths):
        yield f"truth\t{keys[truth]}", n, hits
    for decision, n, hits in _grouped(signs * decided, right, decisions):
        yield f"decision\t{keys[decision]}", n, hits
    for truth, decision, n, _ in _grouped(signs * (decided & ~right), right, truths, decisions):
        yield f"confusion\t{keys[truth]}\t{keys[decision]}", n, 0
    confidence, is_hit = scored["confidence"], scored["served\thits"]
    bins = np.minimum(confidence * RELIABILITY_BINS // MILLIONTHS, RELIABILITY_BINS - 1)
    for bin_, hit, n, total in _grouped(signs * (confidence > 0), confidence, bins, is_hit):
        yield f"confidence\t{bin_}", n, total
        yield f"confirmed\t{bin_}", n, n * hit


def _millionths(amounts: Floats) -> Indices:
    return np.rint(amounts * MILLIONTHS).astype(np.intp)


def _grouped(signs: Indices, amounts: NDArray[Any], *by: NDArray[Any]) -> list[list[int]]:
    """For each combination of some whole numbers, each of a small range: them, `n` and `total`."""
    if not len(own := np.flatnonzero(signs != 0)):
        return []
    if len(own) < len(signs):
        signs, amounts, by = signs[own], amounts[own], tuple(column[own] for column in by)
    lowest = [int(column.min()) for column in by]
    shape = [int(column.max()) - low + 1 for column, low in zip(by, lowest, strict=True)]
    cells = np.zeros(len(own), np.intp)
    for column, low, size in zip(by, lowest, shape, strict=True):
        cells = cells * size + column.astype(np.intp, copy=False) - low
    sums = np.array([np.bincount(cells, signs), np.bincount(cells, signs * amounts)], np.int64)
    cells = np.flatnonzero(sums.any(axis=0))
    values = np.transpose(np.unravel_index(cells, shape)) + lowest
    return list(np.hstack([values, sums.T[cells]]).tolist())


def _judged(served: pl.Series, labels: pl.Series) -> _Scored:
    """The `_outcomes` of the predictions that were given. They are NaN for other events."""
    hits, of_truth, of_other = judged = np.full((3, len(served)), np.nan)
    for place, (text, label) in enumerate(zip(served, labels, strict=True)):
        if text is not None:
            chances = dict(msgspec.json.decode(text))
            is_hit = next(iter(chances), None) == label
            is_of_two, own = len(chances) <= 2, chances.pop(label, chances.get(NO_LABEL, 0))
            judged[:, place] = is_hit, own, sum(chances.values()) if is_of_two else np.nan
    losses, ranks = np.rint(nb.log_loss(of_truth) * MILLIONTHS), _rank(of_truth, of_other)
    return {f"{LIVE}\thits": hits, f"{LIVE}\tloss": losses, f"{LIVE} rank": ranks}
