"""The buckets that history is kept in.

Time buckets are 2ᵏ seconds wide and at most a 64th of their age, so a year takes about 1,300.
Each lies inside one wider bucket, so coarsening later gives what bucketing late would have.
"""

import numpy as np
from numpy.typing import NDArray

from stream_bayes.settings import MICROSECONDS

Integers = NDArray[np.int64]

_BUCKETS_PER_WIDTH = 64
_LEVELS = np.arange(36, 0, -1)
_WINDOW_SLACK = 0.02
_SIGNIFICANT_BITS = 4


def coarser_spans(newest: int) -> list[tuple[int, int]]:
    """(edge, width) in seconds, oldest first: before each edge, buckets are that wide."""
    edges = ((newest // MICROSECONDS >> _LEVELS) - _BUCKETS_PER_WIDTH) << _LEVELS
    return list(zip(edges.tolist(), (1 << _LEVELS).tolist(), strict=True))


def time_buckets(times: Integers, newest: int) -> Integers:
    """The second at which each time's bucket starts. The arguments are in microseconds."""
    edges, widths = np.array([*coarser_spans(newest), (0, 1)]).T
    seconds = times // MICROSECONDS
    starts: Integers = seconds & -widths[np.searchsorted(edges[:-1], seconds, side="right")]
    return starts


def order_buckets(nth: Integers) -> Integers:
    """Where each ordinal's bucket starts: one each up to 16, then eight to a doubling."""
    dropped = np.maximum(np.frexp(nth)[1] - _SIGNIFICANT_BITS, 0)
    starts: Integers = nth >> dropped << dropped
    return starts


def window_start(end: int, length: int) -> int:
    """The edge, within 2% of `length` before the window's exact start, that no bucket spans."""
    slack = max(int(length * _WINDOW_SLACK) // MICROSECONDS, 1)
    width = (1 << (slack.bit_length() - 1)) * MICROSECONDS
    return (end - length) // width * width
