"""The weighted model's input: each value's log ratios, by all events' counts and by recent ones.

Classes run along the first axis.
"""

from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices, running_counts
from stream_bayes.stats.classifier.naive_bayes import GatheredCounts

PRIOR = 0
"""The table, and the entry, that every event opens with. Its counts are the classes' events."""
_PSEUDO_COUNT = 0.5

EPOCHS = (32, 512)
"""The short memories' epochs, in events. Each is a multiple of the weights' step."""
_SLOTS = 2 * len(EPOCHS)
_MOMENTS = 4  # Values, numbers, the numbers' sum, and their squares' sum.
_LARGEST = 1e100  # Its square must fit a float.
_EVENTS_AT_THE_MEAN = 5
MOST_DEVIATIONS = 4

_Number = TypeVar("_Number", np.int16, np.float64)


class LogRatios(NamedTuple):
    """Some events' occurrences of values, in the order of the events and then of the tables."""

    events: Indices
    tables: Indices
    entries: Indices
    numbers: Floats
    """The middle of a number's bin, and NaN for any other value."""
    scales: Floats
    ratios: Floats
    """Class × occurrence."""
    starts: Indices
    """Where each event starts, and where the last ends."""
    known: NDArray[np.bool_]
    """Class × event."""

    @classmethod
    def of(
        cls,
        events: Indices,
        tables: Indices,
        entries: Indices,
        numbers: Floats,
        ratios: Floats,
        priors: Floats,
        known: NDArray[np.bool_],
    ) -> Self:
        """From occurrences that are in order. It opens each event with its `PRIOR`."""
        count = known.shape[1]
        sizes = np.bincount(events, minlength=count)
        starts = np.zeros(count + 1, np.intp)
        (sizes + 1).cumsum(out=starts[1:])
        firsts, places = starts[:-1], np.arange(1, len(events) + 1) + events

        def opened(values: NDArray[Any], prior: float) -> NDArray[Any]:
            with_priors = np.empty(starts[-1], values.dtype)
            with_priors[firsts] = prior
            with_priors[places] = values
            return with_priors

        scales = value_scale(sizes).repeat(sizes + 1)
        scales[firsts] = 1
        if len(events):
            ratios = ratios.take(opened(np.arange(len(events)), 0), axis=1)
            ratios[:, firsts] = priors
        else:
            ratios = priors
        return cls(
            np.arange(count).repeat(sizes + 1),
            opened(tables, PRIOR),
            opened(entries, PRIOR),
            opened(numbers, np.nan),
            scales,
            ratios,
            starts,
            known,
        )

    def part(self, first: int, last: int) -> "LogRatios":
        own = slice(self.starts[first], self.starts[last])
        return LogRatios(
            self.events[own] - first,
            self.tables[own],
            self.entries[own],
            self.numbers[own],
            self.scales[own],
            self.ratios[:, own],
            self.starts[first : last + 1] - own.start,
            self.known[:, first:last],
        )


class EvidenceBuilder:
    """The weighted model's input: what the counts say of each value of some events."""

    def __init__(self, gathered: GatheredCounts, is_whole: NDArray[np.bool_]) -> None:
        """`is_whole` is true for each table that is a category's or a number's."""
        self._is_whole = is_whole
        self._shares = gathered.classes / gathered.classes.sum(axis=0).clip(1)
        # Column-major, as the short memories' arrays are.
        self._known = np.asfortranarray(gathered.classes > 0)
        self.priors = _prior_ratios(gathered.classes)
        """Class × event."""
        corrections = _size_corrections(gathered.totals, self._known.sum(axis=0))
        self._corrections = corrections.reshape(len(corrections), gathered.sizes.size)

    def ratios(self, counts: Floats, tables: Indices, events: Indices) -> Floats:
        """Class × occurrence, as `counts` is."""
        cells = tables * self._known.shape[1] + events
        ratios = _log_ratios(counts, self._corrections.take(cells, axis=1))
        if self._is_whole.any():
            # Against what the class's share of all events predicts. So a field's mere presence
            # tells, and a rare class's absence tells only where it should have been seen.
            own = np.flatnonzero(self._is_whole[tables])
            expected = counts[:, own].sum(axis=0) * self._shares[:, events[own]]
            ratios[:, own] = np.log((counts[:, own] + _PSEUDO_COUNT) / (expected + _PSEUDO_COUNT))
        return ratios

    def evidence(
        self, counts: Floats, tables: Indices, events: Indices, entries: Indices, numbers: Floats
    ) -> LogRatios:
        """`tables` are numbered from 0, and `entries` as the model knows them."""
        ratios = self.ratios(counts, tables, events)
        return LogRatios.of(events, tables + 1, entries, numbers, ratios, self.priors, self._known)


class _Additions(NamedTuple):
    """For each occurrence, its event's class, and 1 or, without a label, 0."""

    classes: Indices
    counts: Indices


class RecentCounts:
    """Two short memories. Each has a slot for the epoch under way, and one for that before it."""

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
        np.add.at(self._moments[:, slot], (tables, classes), moments_of(numbers) * counts[:, None])
        self._touched[slot].append(entries)

    def terms(self, evidence: LogRatios, added: _Additions | None = None) -> Floats:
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
            gained = moments_of(evidence.numbers) * added.counts[:, None]
            np.add.at(steps, (events + 1, places, added.classes), gained)
            moments = moments + steps[:-1].cumsum(axis=0).T[:, :, None]
        moments = moments * known[:, None, None]
        corrections = _size_corrections(moments[0], known.sum(axis=0))
        ratios = _log_ratios(counts, corrections[:, :, places, events])
        priors = evidence.starts[:-1]
        ratios[..., priors] = _prior_ratios(counts[..., priors])
        lines = np.zeros_like(ratios)
        if len(own := np.flatnonzero(~np.isnan(evidence.numbers))):
            of_numbers = moments[1:, :, :, places[own], events[own]]
            lines[..., own] = _gaussian(evidence.numbers[own], *of_numbers) / evidence.scales[own]
        return np.concatenate([ratios, lines], axis=1).swapaxes(0, 1)

    def learn(
        self, evidence: LogRatios, truths: Indices, labelled: NDArray[np.bool_], earlier: int
    ) -> Floats:
        """Count labelled events of one epoch, which follow `earlier` others. Gives `terms`."""
        added = _Additions(truths[evidence.events], labelled[evidence.events].astype(np.intp))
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


def value_scale(values: Indices | int) -> Floats:
    """1 / √(values in the event), so that a long text is not surer for its length alone."""
    return np.maximum(values, 1) ** -0.5


def _size_corrections(totals: Floats, classes: Floats | int) -> Floats:
    """What brings each class's counts to the size of the mean class. Classes come first."""
    corrections: Floats = (totals.sum(axis=0) / np.maximum(classes, 1) + 1) / (totals + 1)
    return corrections


def _log_ratios(counts: Floats, corrections: Floats) -> Floats:
    """Only differences between classes matter, so a value that none has seen says nothing."""
    ratios = counts * corrections
    ratios += _PSEUDO_COUNT
    return np.log(ratios, out=ratios)


def _prior_ratios(class_counts: Floats) -> Floats:
    return np.log(class_counts + 1)


def _gaussian(numbers: Floats, counts: Floats, sums: Floats, squares: Floats) -> Floats:
    """Gaussian naive Bayes, with one variance for all classes: that of the longer memory."""
    everyone = counts.sum(axis=0).clip(1)
    mean, square = sums.sum(axis=0) / everyone, squares[:, -1].sum(axis=0) / everyone[-1]
    spread = np.sqrt(np.maximum(square - mean[-1] ** 2, 1e-4 * square) + 1e-100)
    shifts = (sums - counts * mean) / (counts + _EVENTS_AT_THE_MEAN) / spread
    deviations = (numbers.clip(-_LARGEST, _LARGEST) - mean) / spread
    terms: Floats = shifts * (deviations.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS) - shifts / 2)
    return terms


def _earlier(evidence: LogRatios, added: _Additions) -> Floats:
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


def moments_of(numbers: Floats) -> Floats:
    is_number = ~np.isnan(numbers)
    numbers = np.where(is_number, numbers, 0).clip(-_LARGEST, _LARGEST)
    return np.array([np.ones(numbers.shape), is_number, numbers, numbers**2]).T


def _by_memory(slots: NDArray[_Number]) -> NDArray[_Number]:
    return slots[:, 0::2] + slots[:, 1::2]


def _grown(array: NDArray[_Number], rows: int, classes: int) -> NDArray[_Number]:
    if rows <= len(array) and classes == array.shape[2]:
        return array
    rows = len(array) if rows <= len(array) else max(rows, 2 * len(array))
    grown = np.zeros((rows, _SLOTS, classes, *array.shape[3:]), array.dtype)
    grown[: len(array), :, : array.shape[2]] = array
    return grown
