"""The buckets that history is kept in.

Time buckets grow wider with age. They nest, so merging them later gives what bucketing late would
have. An event right on an edge is kept apart, with a width of 0, so that "up to and including
midnight" is a sum over buckets too.
"""

import numpy as np
from numpy.typing import NDArray

from stream_bayes.settings import MICROSECONDS

Integers = NDArray[np.int64]

MINUTE, HOUR, DAY = 60, 3_600, 86_400
# By width, the age from which it is used, in seconds. Up to 35 days, that is 50 widths or more.
_AGES = {DAY: 35 * DAY, HOUR: 50 * HOUR, 5 * MINUTE: 5 * HOUR, MINUTE: HOUR, 5: 5 * MINUTE}
WIDTHS = (*_AGES, 1, 0)
_SIGNIFICANT_BITS = 4


def coarser_spans(newest: int) -> list[tuple[int, int]]:
    """(edge, width) in seconds, oldest first: before each edge, buckets are that wide."""
    return [
        ((newest // MICROSECONDS - age) // width * width, width) for width, age in _AGES.items()
    ]


def widths_at(seconds: Integers, newest: int) -> Integers:
    edges, widths = np.array([*coarser_spans(newest), (0, 1)]).T
    found: Integers = widths[np.searchsorted(edges[:-1], seconds, side="right")]
    return found


def time_buckets(times: Integers, newest: int) -> tuple[Integers, Integers]:
    """The start and the width of each time's bucket, in seconds. Times are in microseconds."""
    seconds = times // MICROSECONDS
    widths = widths_at(seconds, newest)
    starts = seconds - seconds % widths
    return starts, np.where(starts * MICROSECONDS == times, 0, widths)


def bucket_around(time: int, newest: int) -> tuple[int, int]:
    """The last edge at or before a time, and the first one after it, in seconds."""
    second = time // MICROSECONDS
    width = int(widths_at(np.array([second]), newest)[0])
    return second - second % width, second - second % width + width


def order_buckets(nth: Integers) -> Integers:
    """Where each ordinal's bucket starts: one each up to 16, then eight to a doubling."""
    dropped = np.maximum(np.frexp(nth)[1] - _SIGNIFICANT_BITS, 0)
    starts: Integers = nth >> dropped << dropped
    return starts
