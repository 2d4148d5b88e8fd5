"""Exclusive prefix sums: the counts just before each event of a batch, without a loop."""

import numpy as np

from stream_bayes.stats.arrays import Floats, Indices


def radix_order(keys: Indices) -> Indices:
    """A stable argsort of keys from 0 up. numpy sorts 16-bit digits in linear time."""
    shifts = range(0, max(int(keys.max(initial=0)).bit_length(), 1), 16)
    order: Indices = np.lexsort([(keys >> shift).astype(np.uint16) for shift in shifts])
    return order


def running_counts(table: Floats, classes: Indices, values: Indices, signs: Floats) -> Floats:
    """Add occurrences to a table of class × value, and give class × occurrence: the counts of
    each one's value just before it. They come sorted by value, and by event within a value."""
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
