"""What calibration has learned, by epoch, so that it follows recent events."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from stream_bayes.models.classifier.replica import Sums
from stream_bayes.models.classifier.training import PrequentialScores
from stream_bayes.models.keys import group_key
from stream_bayes.stats import calibration
from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.running import radix_order, running_counts, running_sums

CALIBRATION = "calibration"
"""By epoch, then `temperature` and its place, or `odds`, a bin and a class."""
EPOCH_EVENTS, EPOCHS_KEPT = 500, 16
MILLIONTHS = 1_000_000


class Calibrator:
    """Goes by the epoch under way and those before it that are like the last."""

    def __init__(self, stored: Sums, classes: Sequence[str], tested: int) -> None:
        self._keys, self._tested = [group_key([name]) for name in classes], tested
        places = {key: place for place, key in enumerate(self._keys)}
        self._losses = defaultdict[int, Floats](lambda: np.zeros(len(calibration.TEMPERATURES)))
        self._labels = defaultdict[int, Floats](lambda: np.zeros((len(classes), calibration.BINS)))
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
        return float(calibration.TEMPERATURES[self._recent_losses.argmin()])

    def served(self, odds: Floats) -> Floats:
        """For one event, from its MAP's log odds."""
        served = calibration.tempered(odds, self.temperature)
        if len(odds) != 2:
            return served
        labels = self._recent_labels[:, calibration.odds_bin(odds[1] - odds[0])]
        return calibration.corrected(served, labels)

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
        alike = calibration.alike([self._losses[one] / MILLIONTHS for one in earlier[:EPOCHS_KEPT]])
        used = [epoch, *earlier[:alike]]
        self._recent_losses = np.sum([self._losses[one] for one in used], axis=0)
        self._recent_labels = np.sum([self._labels[one] for one in used], axis=0)

    def _train(self, scores: PrequentialScores, part: slice) -> Floats:
        odds, truths, known = scores.map[:, part], scores.truths[part], scores.known[:, part]
        labelled = scores.labelled[part].astype(np.float64)
        losses = np.rint(calibration.temperature_losses(odds, truths) * MILLIONTHS) * labelled
        best = running_sums(self._recent_losses, losses).argmin(axis=0)
        served = calibration.tempered(odds, calibration.TEMPERATURES[best])
        events = np.flatnonzero(known.sum(axis=0) == 2)
        if len(events):
            two = np.nonzero(known[:, events].T)[1].reshape(-1, 2).T
            bins = calibration.odds_bin(odds[two[1], events] - odds[two[0], events])
            order = radix_order(bins)
            events, two = events[order], two[:, order]
            labels = running_counts(
                self._recent_labels, truths[events], bins[order], labelled[events]
            )
            labels = np.take_along_axis(labels, two, axis=0)
            served[two, events] = calibration.corrected(served[two, events], labels)
        return served


def outdated_epochs(rows: pl.DataFrame, tested: int) -> pl.DataFrame:
    epoch = pl.col("key").str.splitn("\t", 2).struct[0].cast(pl.Int64)
    earlier = epoch.filter(epoch < tested // EPOCH_EVENTS)
    return rows.filter(epoch < earlier.unique().top_k(EPOCHS_KEPT).min())
