"""Prequential scores (accuracy, log loss, calibration), stored as counts.

A key's `n` is events. Its `total` is a count of right answers, or a sum in millionths.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from stream_bayes.buckets import order_buckets
from stream_bayes.errors import did_you_mean
from stream_bayes.models.classifier.replica import ZERO_SUMS, ClassifierReplica, Sums
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.classifier.training import PrequentialScores
from stream_bayes.models.keys import group_key
from stream_bayes.stats import naive_bayes
from stream_bayes.stats import naive_bayes as nb
from stream_bayes.stats.arrays import Floats, Indices, radix_order, running_counts, running_sums
from stream_bayes.stats.naive_bayes import least_risk

# MERGED: Misclassification costs.

Costs = Mapping[str, Mapping[str, float]]
"""By truth, then by decision."""
ABSTAINED = -1


def cost_matrix(costs: Costs, classes: Sequence[str]) -> Floats | None:
    """Truth × decision, or None when every mistake costs the same."""
    if not costs:
        return None
    matrix = 1 - np.eye(len(classes))
    place = {name: index for index, name in enumerate(classes)}
    for truth in costs.keys() & place.keys():
        for decision in costs[truth].keys() & place.keys():
            matrix[place[truth], place[decision]] = costs[truth][decision]
    return matrix


def decisions_of(
    chances: Floats,
    costs: Floats | None,
    abstain: float | None,
    known: NDArray[np.bool_] | bool = True,
) -> Indices:
    """The class of least expected cost, or ABSTAINED where asking a person costs less."""
    decisions = least_risk(chances, costs, known)
    if abstain is None:
        return decisions
    risks = 1 - chances if costs is None else costs.T @ chances
    least = np.where(known, risks, np.inf).min(axis=0).round(9)
    return np.where(abstain < least, ABSTAINED, decisions)


def cost_warnings(costs: Costs, classes: Sequence[str]) -> list[str]:
    named = {name for truth, row in costs.items() for name in (truth, *row)}
    return [
        f'costs names "{name}", which no event has had as its label.{did_you_mean(name, classes)}'
        for name in sorted(named.difference(classes))
        if classes
    ]


# MERGED: A prediction that was given with an id, kept with its features until the label comes.

SERVED = "$served"
"""The field of a posted event that holds it."""
CLASSES_KEPT = 32
_OTHERS = ""  # No class has this name.


def kept(probabilities: Mapping[str, float], classes: int) -> str:
    """The likeliest classes, best first, and the mean probability of the others."""
    likeliest = nlargest(CLASSES_KEPT, probabilities, key=probabilities.__getitem__)
    chances = {name: probabilities[name] for name in likeliest}
    if classes > len(chances):
        chances[_OTHERS] = max(1 - sum(chances.values()), 0) / (classes - len(chances))
    return msgspec.json.encode([(name, float(f"{p:.7g}")) for name, p in chances.items()]).decode()


def judged(served: pl.Series, labels: pl.Series) -> Floats:
    """Whether each was right, and the probability that it gave its label. NaN if there was none."""
    found = np.full((2, len(served)), np.nan)
    given = served.is_not_null().arg_true()
    for at, text, label in zip(given, served[given], labels[given], strict=True):
        chances = dict(msgspec.json.decode(text))
        found[:, at] = (
            next(iter(chances), None) == label,
            chances.get(label, chances.get(_OTHERS, 0)),
        )
    return found


# MERGED: What calibration has learned, by epoch, so that it follows recent events.

CALIBRATION = "calibration"
"""By epoch, then `temperature` and its place, or `odds`, a bin and a class."""
EPOCH_EVENTS, EPOCHS_KEPT = 500, 16
MILLIONTHS = 1_000_000


class Calibrator:
    """Goes by the epoch under way and those before it that are like the last."""

    def __init__(self, stored: Sums, classes: Sequence[str], tested: int) -> None:
        self._keys, self._tested = [group_key([name]) for name in classes], tested
        places = {key: place for place, key in enumerate(self._keys)}
        self._losses = defaultdict[int, Floats](lambda: np.zeros(len(naive_bayes.TEMPERATURES)))
        self._labels = defaultdict[int, Floats](lambda: np.zeros((len(classes), naive_bayes.BINS)))
        for key, (n, total) in stored.items():
            epoch, kind, place, *name = key.split("\t")
            if kind == "temperature":
                self._losses[int(epoch)][int(place)] = total
            elif name[0] in places:
                self._labels[int(epoch)][places[name[0]], int(place)] = n
        self._added: dict[int, tuple[int, Floats, Floats]] = {}
        self._open_epoch()

    @property
    def temperature(self) -> float:
        return float(naive_bayes.TEMPERATURES[self._recent_losses.argmin()])

    def served(self, odds: Floats) -> Floats:
        """For one event, from its MAP's log odds."""
        served = naive_bayes.tempered(odds, self.temperature)
        if len(odds) != 2:
            return served
        labels = self._recent_labels[:, naive_bayes.odds_bin(odds[1] - odds[0])]
        return naive_bayes.corrected(served, labels)

    def test_then_train(self, scores: PrequentialScores) -> Floats:
        """Class × event: what each would have been served, before its label was seen."""
        parts, labelled = [], scores.labelled
        closing = labelled[:-1].nonzero()[0][(-self._tested - 1) % EPOCH_EVENTS :: EPOCH_EVENTS]
        for start, end in pairwise([0, *(closing + 1).tolist(), len(labelled)]):
            count = int(np.count_nonzero(labelled[start:end]))
            losses, labels = self._recent_losses.copy(), self._recent_labels.copy()
            parts.append(self._train(scores, slice(start, end)))
            epoch = self._tested // EPOCH_EVENTS
            losses, labels = self._recent_losses - losses, self._recent_labels - labels
            self._losses[epoch] += losses
            self._labels[epoch] += labels
            events, more_losses, more_labels = self._added.get(epoch, (0, 0, 0))
            self._added[epoch] = events + count, losses + more_losses, labels + more_labels
            self._tested += count
            if self._tested % EPOCH_EVENTS == 0:
                self._open_epoch()
        return np.concatenate(parts, axis=1)

    def counts(self) -> Iterator[tuple[str, int, int]]:
        for epoch, (events, losses, labels) in self._added.items():
            for place, loss in enumerate(losses):
                yield f"{epoch}\ttemperature\t{place}", events, int(loss)
            for place, bin_ in np.argwhere(labels).tolist():
                yield f"{epoch}\todds\t{bin_}\t{self._keys[place]}", int(labels[place, bin_]), 0

    def _open_epoch(self) -> None:
        # With several workers, some epochs have no events.
        epoch = self._tested // EPOCH_EVENTS
        earlier = sorted((one for one in self._losses if one < epoch), reverse=True)
        for old in earlier[EPOCHS_KEPT:]:
            for kept in (self._losses, self._labels, self._added):
                kept.pop(old, None)
        alike = naive_bayes.alike([self._losses[one] / MILLIONTHS for one in earlier[:EPOCHS_KEPT]])
        used = [epoch, *earlier[:alike]]
        self._recent_losses = np.sum([self._losses[one] for one in used], axis=0)
        self._recent_labels = np.sum([self._labels[one] for one in used], axis=0)

    def _train(self, scores: PrequentialScores, part: slice) -> Floats:
        odds, truths, known = scores.map[:, part], scores.truths[part], scores.known[:, part]
        labelled = scores.labelled[part].astype(np.float64)
        losses = np.rint(naive_bayes.temperature_losses(odds, truths) * MILLIONTHS) * labelled
        best = running_sums(self._recent_losses, losses).argmin(axis=0)
        served = naive_bayes.tempered(odds, naive_bayes.TEMPERATURES[best])
        events = np.flatnonzero(known.sum(axis=0) == 2)
        if len(events):
            two = np.nonzero(known[:, events].T)[1].reshape(-1, 2).T
            bins = naive_bayes.odds_bin(odds[two[1], events] - odds[two[0], events])
            order = radix_order(bins)
            events, two = events[order], two[:, order]
            labels = running_counts(
                self._recent_labels, truths[events], bins[order], labelled[events]
            )
            labels = np.take_along_axis(labels, two, axis=0)
            served[two, events] = naive_bayes.corrected(served[two, events], labels)
        return served


def outdated_epochs(rows: pl.DataFrame, tested: int) -> pl.DataFrame:
    epoch = pl.col("key").str.splitn("\t", 2).struct[0].cast(pl.Int64)
    earlier = epoch.filter(epoch < tested // EPOCH_EVENTS)
    return rows.filter(epoch < earlier.unique().top_k(EPOCHS_KEPT).min())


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
