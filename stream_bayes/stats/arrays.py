"""The types of arrays, and two operations that numpy lacks."""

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
