"""Counts of recent events only, for a classifier that must follow concept drift.

Each of two memories holds the epoch under way and the one before it, so it has two slots.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.log_ratios import Evidence, log_ratios, size_corrections
from stream_bayes.stats.running import running_counts

EPOCHS = (32, 512)
"""Their lengths in events. Each is a multiple of the weights' step."""
_SLOTS = 2 * len(EPOCHS)
_MOMENTS = 4  # Values, numbers, the numbers' sum, and their squares' sum.
_LARGEST = 1e100  # Its square must fit a float.
_EVENTS_AT_THE_MEAN = 5
_MOST_DEVIATIONS = 4

_Number = TypeVar("_Number", np.int16, np.float64)


class _Added(NamedTuple):
    """For each occurrence, its event's class, and 1 or, without a label, 0."""

    classes: Indices
    counts: Indices


class RecentCounts:
    def __init__(self) -> None:
        self.counts: NDArray[np.int16] = np.zeros((0, _SLOTS, 0), np.int16)
        """Entry × slot × class."""
        self._moments: Floats = np.zeros((0, _SLOTS, 0, _MOMENTS))
        """Table × slot × class × moment."""
        self._touched: list[list[Indices]] = [[] for _ in range(_SLOTS)]

    def make_room(self, tables: int, entries: int, classes: int) -> None:
        self.counts = _grown(self.counts, entries, classes)
        self._moments = _grown(self._moments, tables, classes)

    def add(
        self,
        slot: int,
        tables: Indices,
        entries: Indices,
        numbers: Floats,
        classes: Indices,
        counts: Indices,
    ) -> None:
        np.add.at(self.counts[:, slot], (entries, classes), counts.astype(np.int16))
        np.add.at(self._moments[:, slot], (tables, classes), _moments_of(numbers) * counts[:, None])
        self._touched[slot].append(entries)

    def terms(self, evidence: Evidence, added: _Added | None = None) -> Floats:
        """Kind × class × occurrence: each memory's log ratios, then each one's Gaussian terms.

        With what they have `added`, every event also sees the ones before it.
        """
        events, known = evidence.events, evidence.known
        tables, places = np.unique(evidence.tables, return_inverse=True)
        # Class × memory × occurrence, and moment × class × memory × table × event.
        counts = _by_memory(self.counts[evidence.entries]).T.astype(np.float64)
        moments = _by_memory(self._moments[tables]).T[..., None]
        if added and known.shape[1] > 1:
            counts += _earlier(evidence, added)[:, None]
            steps = np.zeros((known.shape[1] + 1, len(tables), len(known), _MOMENTS))
            gained = _moments_of(evidence.numbers) * added.counts[:, None]
            np.add.at(steps, (events + 1, places, added.classes), gained)
            moments = moments + steps[:-1].cumsum(axis=0).T[:, :, None]
        moments = moments * known[:, None, None]
        corrections = size_corrections(moments[0], known.sum(axis=0))
        ratios = log_ratios(counts, corrections[:, :, places, events])
        priors = evidence.starts[:-1]
        ratios[..., priors] = np.log(counts[..., priors] + 1)
        lines = np.zeros_like(ratios)
        if len(own := np.flatnonzero(~np.isnan(evidence.numbers))):
            of_numbers = moments[1:, :, :, places[own], events[own]]
            lines[..., own] = _gaussian(evidence.numbers[own], *of_numbers) / evidence.scales[own]
        return np.concatenate([ratios, lines], axis=1).swapaxes(0, 1)

    def learn(
        self, evidence: Evidence, truths: Indices, labelled: NDArray[np.bool_], earlier: int
    ) -> Floats:
        """Count labelled events of one epoch, which follow `earlier` others. Gives `terms`."""
        added = _Added(truths[evidence.events], labelled[evidence.events].astype(np.intp))
        terms, count = self.terms(evidence, added), int(np.count_nonzero(labelled))
        for memory, length in enumerate(EPOCHS if count else ()):
            slot = 2 * memory + earlier // length % 2
            self.add(slot, evidence.tables, evidence.entries, evidence.numbers, *added)
            if (earlier + count) % length == 0:
                self._clear(slot ^ 1)
        return terms

    def _clear(self, slot: int) -> None:
        for entries in self._touched[slot]:
            self.counts[entries, slot] = 0
        self._moments[:, slot], self._touched[slot] = 0, []


def _gaussian(numbers: Floats, counts: Floats, sums: Floats, squares: Floats) -> Floats:
    """Gaussian naive Bayes, with one variance for all classes: that of the longer memory."""
    everyone = counts.sum(axis=0).clip(1)
    mean, square = sums.sum(axis=0) / everyone, squares[:, -1].sum(axis=0) / everyone[-1]
    spread = np.sqrt(np.maximum(square - mean[-1] ** 2, 1e-4 * square) + 1e-100)
    shifts = (sums - counts * mean) / (counts + _EVENTS_AT_THE_MEAN) / spread
    deviations = (numbers.clip(-_LARGEST, _LARGEST) - mean) / spread
    terms: Floats = shifts * (deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) - shifts / 2)
    return terms


def _earlier(evidence: Evidence, added: _Added) -> Floats:
    """Class × occurrence: how often its value came in the events before it."""
    places = np.unique(evidence.entries, return_inverse=True)[1]
    order, counts = places.argsort(kind="stable"), np.empty(evidence.ratios.shape)
    counts[:, order] = running_counts(
        np.zeros(counts.shape),
        added.classes[order],
        places[order],
        added.counts[order].astype(np.float64),
    )
    return counts


def _moments_of(numbers: Floats) -> Floats:
    is_number = ~np.isnan(numbers)
    numbers = np.where(is_number, numbers, 0).clip(-_LARGEST, _LARGEST)
    return np.array([np.ones(len(numbers)), is_number, numbers, numbers**2]).T


def _by_memory(slots: NDArray[_Number]) -> NDArray[_Number]:
    return slots[:, 0::2] + slots[:, 1::2]


def _grown(array: NDArray[_Number], rows: int, classes: int) -> NDArray[_Number]:
    if rows <= len(array) and classes == array.shape[2]:
        return array
    rows = len(array) if rows <= len(array) else max(rows, 2 * len(array))
    grown = np.zeros((rows, _SLOTS, classes, *array.shape[3:]), array.dtype)
    grown[: len(array), :, : array.shape[2]] = array
    return grown
