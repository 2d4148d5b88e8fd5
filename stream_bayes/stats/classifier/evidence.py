"""What each of an event's values says about each class: by all counts, and by recent ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices, Mask, grown, running_counts
from stream_bayes.stats.classifier.naive_bayes import PRIOR, ValueCounts

_PSEUDO_COUNT = 0.5
_NUMBERS_SCALE = 0.7  # A number also speaks through its straight line.

EPOCHS = (32, 512)
"""The short memories' epochs, in events. Each is a multiple of the weights' step."""
_SLOTS = 2 * len(EPOCHS)
_MOMENTS = 4  # Values, numbers, the numbers' sum, and their squares' sum.
_LARGEST = 1e100  # Its square must fit a float.
_EVENTS_AT_THE_MEAN = 5
MOST_DEVIATIONS = 4


class ValueEvidence(NamedTuple):
    """Some events' occurrences of values, by event and then by table."""

    events: Indices
    tables: Indices
    entries: Indices
    centres: Floats
    """The middle of a number's bin, and NaN for any other value."""
    scales: Floats
    terms: Floats
    """Class × occurrence: the log ratios, times the scales."""
    starts: Indices
    """Of the events."""
    known: Mask
    """Class × event."""

    def part(self, first: int, last: int) -> "ValueEvidence":
        own = slice(*self.events.searchsorted((first, last)))
        return ValueEvidence(
            self.events[own] - first,
            self.tables[own],
            self.entries[own],
            self.centres[own],
            self.scales[own],
            self.terms[:, own],
            self.starts[first:last] - own.start,
            self.known[:, first:last],
        )


class EvidenceBuilder:
    def __init__(self, totals: Floats, is_whole: Mask) -> None:
        """`is_whole` is true for each table that is a category's or a number's."""
        events, self._is_whole, self._has_whole = totals[:, PRIOR], is_whole, is_whole.any()
        self._shares, self._known = events / np.maximum(events.sum(axis=0), 1), events > 0
        self._corrections = _size_corrections(totals, self._known.sum(axis=0))
        self._corrections[:, is_whole] = 1

    def evidence(self, values: ValueCounts, entries: Indices, centres: Floats) -> ValueEvidence:
        counts, tables, events = values.counts, values.tables, values.events
        # Over √(values in the event), so that a long text is not surer for its length alone.
        lengths = np.bincount(events)
        scales = (np.maximum(lengths - 1, 1) ** -0.5).repeat(lengths)
        scales[values.starts] = 1
        # Only differences between classes matter, so a value that none has seen says nothing.
        terms = values.spread(self._corrections)
        terms *= counts
        terms += _PSEUDO_COUNT
        if self._has_whole:
            # Against what the class's share of all events predicts. So a field's mere presence
            # tells, and a rare class's absence tells only where it should have been seen.
            own = self._is_whole[tables].nonzero()[0]
            expected = values.seen[own] * self._shares.take(events[own], axis=1, mode="clip")
            terms[:, own] /= expected + _PSEUDO_COUNT
            scales[~np.isnan(centres)] *= _NUMBERS_SCALE
        np.log(terms, out=terms)
        terms *= scales
        return ValueEvidence(
            events, tables, entries, centres, scales, terms, values.starts, self._known
        )


class RecentCounts:
    """Two short memories. Each has a slot for the epoch under way, and one for that before it."""

    def __init__(self) -> None:
        self.counts: NDArray[np.int16] = np.zeros((0, _SLOTS, 0), np.int16)
        """Entry × slot × class."""
        self._moments: Floats = np.zeros((0, _SLOTS, 0, _MOMENTS))
        """Table × slot × class × moment."""
        self._touched: list[list[Indices]] = [[] for _ in range(_SLOTS)]

    def make_room(self, tables: int, entries: int, classes: int) -> None:
        self.counts = grown(self.counts, entries, _SLOTS, classes)
        self._moments = grown(self._moments, tables, _SLOTS, classes, _MOMENTS)

    def add(self, slot: int, values: Sequence[Any], classes: Indices, counts: Indices) -> None:
        tables, entries, centres = values
        np.add.at(self.counts[:, slot], (entries, classes), counts.astype(np.int16))
        np.add.at(self._moments[:, slot], (tables, classes), moments_of(centres) * counts[:, None])
        self._touched[slot].append(entries)

    def terms(self, evidence: ValueEvidence, truths: Indices, labelled: Mask) -> Floats:
        """Kind × class × occurrence: each memory's log ratios, then each one's Gaussian terms.

        Unless the counts stand still, every event also sees the labelled ones before it.
        """
        events, known = evidence.events, evidence.known
        tables, places = np.unique(evidence.tables, return_inverse=True)
        counts: NDArray[Any] = self.counts[evidence.entries]
        moments = self._moments[tables]
        # Class × memory × occurrence, and moment × class × memory × table × event.
        counts = (counts[:, 0::2] + counts[:, 1::2]).T.astype(np.float64)
        moments = (moments[:, 0::2] + moments[:, 1::2]).T[..., None]
        if known.shape[1] == 1:
            events = np.zeros_like(events)
        else:
            classes, added = truths[events], labelled[events].astype(np.int64)
            values = np.unique(evidence.entries, return_inverse=True)[1]
            none = np.zeros((len(values), len(known)), np.int64)
            counts += running_counts(none, classes, values, added)[:, None]
            steps = np.zeros((known.shape[1] + 1, len(tables), len(known), _MOMENTS))
            gained = moments_of(evidence.centres) * added[:, None]
            np.add.at(steps, (events + 1, places, classes), gained)
            moments = moments + steps[:-1].cumsum(axis=0).T[:, :, None]
        moments = moments * known[:, None, None]
        corrections = _size_corrections(moments[0], known.sum(axis=0))[:, :, places, events]
        ratios = np.log(counts * corrections + _PSEUDO_COUNT) * evidence.scales
        lines = np.zeros_like(ratios)
        if len(own := np.flatnonzero(~np.isnan(evidence.centres))):
            of_numbers = moments[1:, :, :, places[own], events[own]]
            lines[..., own] = _gaussian(evidence.centres[own], *of_numbers)
        return np.concatenate([ratios, lines], axis=1).swapaxes(0, 1)

    def learn(self, evidence: ValueEvidence, truths: Indices, labelled: Mask, earlier: int) -> None:
        """Count labelled events of one epoch, which follow `earlier` others."""
        count, events = int(np.count_nonzero(labelled)), evidence.events
        values = evidence.tables, evidence.entries, evidence.centres
        for memory, length in enumerate(EPOCHS if count else ()):
            slot = 2 * memory + earlier // length % 2
            self.add(slot, values, truths[events], labelled[events].astype(np.intp))
            if (earlier + count) % length == 0:
                for entries in self._touched[slot ^ 1]:
                    self.counts[entries, slot ^ 1] = 0
                self._moments[:, slot ^ 1], self._touched[slot ^ 1] = 0, []


def moments_of(numbers: Floats) -> Floats:
    is_number = ~np.isnan(numbers)
    numbers = np.where(is_number, numbers, 0).clip(-_LARGEST, _LARGEST)
    return np.array([np.ones(numbers.shape), is_number, numbers, numbers**2]).T


def _size_corrections(totals: Floats, classes: Floats) -> Floats:
    """Class × … × table × event: what brings a class's counts to the size of the mean class."""
    corrections: Floats = (totals.sum(axis=0) / np.maximum(classes, 1) + 1) / (totals + 1)
    corrections[..., PRIOR, :] = _PSEUDO_COUNT  # Up to a constant, that gives ln(events + 1).
    return corrections


def _gaussian(numbers: Floats, counts: Floats, sums: Floats, squares: Floats) -> Floats:
    """Gaussian naive Bayes, with one variance for all classes: that of the longer memory."""
    everyone = counts.sum(axis=0).clip(1)
    mean, square = sums.sum(axis=0) / everyone, squares[:, -1].sum(axis=0) / everyone[-1]
    spread = np.sqrt(np.maximum(square - mean[-1] ** 2, 1e-4 * square) + 1e-100)
    shifts = (sums - counts * mean) / (counts + _EVENTS_AT_THE_MEAN) / spread
    deviations = (numbers.clip(-_LARGEST, _LARGEST) - mean) / spread
    terms: Floats = shifts * (deviations.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS) - shifts / 2)
    return terms
