"""What the counts say of each value of an event: the input of weighted naive Bayes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices

PRIOR = 0
"""The table, and the entry, that every event opens with. Its counts are the classes' events."""
_PSEUDO_COUNT = 0.5


def size_corrections(totals: Floats, classes: Floats | int) -> Floats:
    """What brings each class's counts to the size of the mean class. Classes come first."""
    corrections: Floats = (totals.sum(axis=0) / np.maximum(classes, 1) + 1) / (totals + 1)
    return corrections


def log_ratios(counts: Floats, corrections: Floats) -> Floats:
    """Only differences between classes matter, so a value that none has seen says nothing."""
    ratios = counts * corrections
    ratios += _PSEUDO_COUNT
    return np.log(ratios, out=ratios)


class Evidence(NamedTuple):
    """Some events' occurrences of values, in the order of the events and then of the tables."""

    events: Indices
    tables: Indices
    entries: Indices
    numbers: Floats
    """The middle of a number's bin, and NaN for any other value."""
    scales: Floats
    """1 / √(values in the event), so that a long text is not surer for its length alone."""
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
        class_counts: Floats,
    ) -> Self:
        """From occurrences that are in order, and the classes' counts for each event."""
        count = class_counts.shape[1]
        sizes = np.bincount(events, minlength=count)
        starts = np.concatenate([[0], (sizes + 1).cumsum()])
        firsts, places = starts[:-1], np.arange(1, len(events) + 1) + events

        def opened(values: NDArray[Any], prior: float) -> NDArray[Any]:
            with_priors = np.full(starts[-1], prior, values.dtype)
            with_priors[places] = values
            return with_priors

        scales = (np.maximum(sizes, 1) ** -0.5).repeat(sizes + 1)
        scales[firsts], priors = 1, np.log(class_counts + 1)
        ratios = ratios.take(opened(np.arange(len(events)), 0), axis=1) if len(events) else priors
        ratios[:, firsts] = priors
        return cls(
            np.arange(count).repeat(sizes + 1),
            opened(tables, PRIOR),
            opened(entries, PRIOR),
            opened(numbers, np.nan),
            scales,
            ratios,
            starts,
            class_counts > 0,
        )

    def part(self, first: int, last: int) -> "Evidence":
        own = slice(self.starts[first], self.starts[last])
        return Evidence(
            self.events[own] - first,
            self.tables[own],
            self.entries[own],
            self.numbers[own],
            self.scales[own],
            self.ratios[:, own],
            self.starts[first : last + 1] - own.start,
            self.known[:, first:last],
        )
