"""From naive Bayes' odds to an answer: calibration, and the decision that costs least."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.errors import did_you_mean
from stream_bayes.models.classifier.replica import CALIBRATION, ClassifierReplica
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.keys import group_key
from stream_bayes.stats.arrays import Floats, Indices, radix_order, running_counts, running_sums
from stream_bayes.stats.classifier import naive_bayes as nb

ABSTAINED = -1
EPOCH_EVENTS, EPOCHS_KEPT = 500, 16
MILLIONTHS = 1_000_000


class Decider:
    def __init__(self, settings: Classifier, classes: Sequence[str]) -> None:
        self.abstain = settings.abstain
        self.costs: Floats | None = None
        """Truth × decision, or None when every mistake costs the same."""
        if given := settings.costs:
            self.costs = 1 - np.eye(len(classes))
            place = {name: index for index, name in enumerate(classes)}
            for truth in given.keys() & place.keys():
                for decision in given[truth].keys() & place.keys():
                    self.costs[place[truth], place[decision]] = given[truth][decision]

    def decide(self, chances: Floats, known: NDArray[np.bool_] | bool = True) -> Indices:
        """The class of least expected cost, or ABSTAINED where asking a person costs less."""
        decisions = nb.least_risk(chances, self.costs, known)
        if self.abstain is None:
            return decisions
        least = np.where(known, self.risks(chances), np.inf).min(axis=0).round(9)
        return np.where(self.abstain < least, ABSTAINED, decisions)

    def risks(self, chances: Floats) -> Floats:
        """Each decision's expected cost."""
        return 1 - chances if self.costs is None else self.costs.T @ chances


class Calibrator:
    """Learns by epoch, and goes by the one under way and those before it that are like the last."""

    def __init__(self, replica: ClassifierReplica, classes: Sequence[str]) -> None:
        self._keys, self._tested = [group_key([name]) for name in classes], replica.tested
        places = {key: place for place, key in enumerate(self._keys)}
        self._losses = defaultdict[int, Floats](lambda: np.zeros(len(nb.TEMPERATURES)))
        self._labels = defaultdict[int, Floats](lambda: np.zeros((len(classes), nb.BINS)))
        for key, (n, total) in replica.sums[CALIBRATION].items():
            epoch, kind, place, *name = key.split("\t")
            if kind == "temperature":
                self._losses[int(epoch)][int(place)] = total
            elif name[0] in places:
                self._labels[int(epoch)][places[name[0]], int(place)] = n
        self._added: dict[int, tuple[int, Floats, Floats]] = {}
        self._open_epoch()

    @property
    def temperature(self) -> float:
        return float(nb.TEMPERATURES[self._recent_losses.argmin()])

    def served(self, odds: Floats, log_prior: Floats) -> Floats:
        """For one event, from its MAP's log odds."""
        served = nb.tempered(odds, log_prior, self.temperature)
        if len(odds) != 2:
            return served
        labels = self._recent_labels[:, nb.odds_bin(odds[1] - odds[0])]
        return nb.corrected(served, labels)

    def test_then_train(
        self,
        odds: Floats,
        log_prior: Floats,
        truths: Indices,
        signs: Floats,
        labelled: NDArray[np.bool_],
    ) -> Floats:
        """Class × event: what each would have been served, before its label was seen.

        A correction has a sign, but is not `labelled`.
        """
        parts = []
        closing = labelled[:-1].nonzero()[0][(-self._tested - 1) % EPOCH_EVENTS :: EPOCH_EVENTS]
        for start, end in pairwise([0, *(closing + 1).tolist(), len(labelled)]):
            own = slice(start, end)
            count = int(np.count_nonzero(labelled[own]))
            losses, labels = self._recent_losses.copy(), self._recent_labels.copy()
            parts.append(self._train(odds[:, own], log_prior[:, own], truths[own], signs[own]))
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
        earlier = sorted((past for past in self._losses if past < epoch), reverse=True)
        for old in earlier[EPOCHS_KEPT:]:
            for by_epoch in (self._losses, self._labels, self._added):
                by_epoch.pop(old, None)
        alike = nb.alike([self._losses[past] / MILLIONTHS for past in earlier[:EPOCHS_KEPT]])
        used = [epoch, *earlier[:alike]]
        self._recent_losses = np.sum([self._losses[kept] for kept in used], axis=0)
        self._recent_labels = np.sum([self._labels[kept] for kept in used], axis=0)

    def _train(self, odds: Floats, log_prior: Floats, truths: Indices, signs: Floats) -> Floats:
        losses = np.rint(nb.temperature_losses(odds, log_prior, truths) * MILLIONTHS) * signs
        best = running_sums(self._recent_losses, losses).argmin(axis=0)
        served, known = nb.tempered(odds, log_prior, nb.TEMPERATURES[best]), np.isfinite(log_prior)
        events = np.flatnonzero(known.sum(axis=0) == 2)
        if len(events):
            two = np.nonzero(known[:, events].T)[1].reshape(-1, 2).T
            bins = nb.odds_bin(odds[two[1], events] - odds[two[0], events])
            order = radix_order(bins)
            events, two = events[order], two[:, order]
            labels = running_counts(self._recent_labels, truths[events], bins[order], signs[events])
            labels = np.take_along_axis(labels, two, axis=0)
            served[two, events] = nb.corrected(served[two, events], labels)
        return served


def outdated_epochs(rows: pl.DataFrame, tested: int) -> pl.DataFrame:
    epoch = pl.col("key").str.splitn("\t", 2).struct[0].cast(pl.Int64)
    earlier = epoch.filter(epoch < tested // EPOCH_EVENTS)
    return rows.filter(epoch < earlier.unique().top_k(EPOCHS_KEPT).min())


def cost_warnings(costs: Mapping[str, Mapping[str, float]], classes: Sequence[str]) -> list[str]:
    named = {name for truth, row in costs.items() for name in (truth, *row)}
    return [
        f'costs names "{name}", which no event has had as its label.{did_you_mean(name, classes)}'
        for name in sorted(named.difference(classes))
        if classes
    ]
