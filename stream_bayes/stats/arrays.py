"""The types of arrays, and the operations that numpy lacks."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
_WORTH_HASHING = 50


def ratio(top: Floats, bottom: Floats) -> Floats:
    """NaN where the bottom is 0."""
    quotient: Floats = np.divide(top, bottom, out=np.full_like(top, np.nan), where=bottom != 0)
    return quotient


def distinct_rows(*columns: Floats | Indices) -> tuple[Indices, Indices]:
    """A place for each distinct row of the columns, and every row's place among those.

    A few rows all pass for distinct, since finding their repeats would cost more than it saves.
    """
    rows = np.arange(len(columns[0]))
    if len(rows) < _WORTH_HASHING:
        return rows, rows
    frame = pl.DataFrame(columns, orient="col")
    first = pl.col("index").first().over(frame.columns)
    firsts = frame.with_row_index().select(first).to_series().to_numpy()
    return rows[firsts == rows], (np.cumsum(firsts == rows) - 1)[firsts]


def grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Padded with zeros to at least this shape."""
    missing = [(0, max(size - own, 0)) for size, own in zip(shape, array.shape, strict=True)]
    return np.pad(array, missing) if any(more for _, more in missing) else array


def radix_order(keys: Indices) -> Indices:
    """A stable argsort of keys from 0 up. numpy sorts 16-bit digits in linear time."""
    shifts = range(0, max(int(keys.max(initial=0)).bit_length(), 1), 16)
    order: Indices = np.lexsort([(keys >> shift).astype(np.uint16) for shift in shifts])
    return order


def running_counts(
    table: NDArray[np.signedinteger], classes: Indices, values: Indices, signs: Integers
) -> Floats:
    """Add occurrences to a table of value × class, and give class × occurrence: the counts of
    each one's value just before it (exclusive prefix sums)."""
    order, width = radix_order(values), table.shape[1]
    ordered, places = values[order], np.empty_like(order)
    places[order] = np.arange(len(order))
    starts = np.flatnonzero(np.diff(ordered, prepend=-1) != 0)
    jumps = table.take(ordered[starts], axis=0)
    np.add.at(table.reshape(-1), values * width + classes, signs.astype(table.dtype))
    jumps[1:] -= table.take(ordered[starts[:-1]], axis=0)
    # By value, one cumulative sum does it: a jump between values, and a step after each occurrence.
    # Integers add up five times as fast as floats.
    steps = np.zeros((width, len(values) + 1), table.dtype)
    steps[:, starts] = jumps.T
    steps.reshape(-1)[classes * (len(values) + 1) + places + 1] += signs
    return steps.cumsum(1, table.dtype, steps).take(places, axis=1).astype(np.float64)


def running_sums(totals: Floats, steps: Floats) -> Floats:
    """Add steps, along their last axis, to totals, and give the totals just before each step."""
    sums = np.concatenate([totals[..., None], steps], axis=-1).cumsum(axis=-1)
    totals[:] = sums[..., -1]
    return sums[..., :-1].copy()
