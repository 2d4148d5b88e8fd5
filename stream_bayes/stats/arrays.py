"""The types of arrays, and the operations that numpy lacks."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Indices = NDArray[np.intp]


def ratio(top: Floats, bottom: Floats) -> Floats:
    """NaN where the bottom is 0."""
    quotient: Floats = np.divide(top, bottom, out=np.full_like(top, np.nan), where=bottom != 0)
    return quotient


def distinct_rows(*columns: Floats | Indices) -> tuple[Indices, Indices]:
    """A place for each distinct row of the columns, and every row's place among those."""
    if len(columns[0]) < 2:
        return np.arange(len(columns[0])), np.arange(len(columns[0]))
    order = np.lexsort(columns)
    is_new = np.zeros(len(order), dtype=np.bool_)
    is_new[0] = True
    for column in columns:
        is_new[1:] |= np.diff(column[order]) != 0
    places = np.empty_like(order)
    places[order] = np.cumsum(is_new) - 1
    return order[is_new], places


def radix_order(keys: Indices) -> Indices:
    """A stable argsort of keys from 0 up. numpy sorts 16-bit digits in linear time."""
    shifts = range(0, max(int(keys.max(initial=0)).bit_length(), 1), 16)
    order: Indices = np.lexsort([(keys >> shift).astype(np.uint16) for shift in shifts])
    return order


def running_counts(table: Floats, classes: Indices, values: Indices, signs: Floats) -> Floats:
    """Add occurrences to a table of class × value, and give class × occurrence: the counts of
    each one's value just before it (exclusive prefix sums). They come by value, then by event."""
    opens = np.diff(values, prepend=-1) != 0
    starts, runs = np.flatnonzero(opens), np.cumsum(opens) - 1
    stored = table[:, values[starts]]
    gained = np.bincount(classes * len(starts) + runs, signs, stored.size).reshape(stored.shape)
    table[:, values[starts]] = after = stored + gained
    # One cumulative sum does it: a step after each occurrence, and a jump between values.
    # Integers add up five times as fast as floats.
    steps = np.zeros((len(table), len(values) + 1), np.int64)
    steps[classes, np.arange(1, len(values) + 1)] = signs
    stored[:, 1:] -= after[:, :-1]
    steps[:, starts] += stored.astype(np.int64)
    return np.cumsum(steps, axis=1, out=steps)[:, :-1].astype(np.float64)


def running_sums(totals: Floats, steps: Floats) -> Floats:
    """Add steps, along their last axis, to totals, and give the totals just before each step."""
    before: Floats = np.cumsum(steps, axis=-1) - steps + totals[..., None]
    totals += steps.sum(axis=-1)
    return before
