"""The buckets that history is kept in.

Time buckets grow wider with age. They nest, so merging them later gives what bucketing late would
have. An event right on an edge is kept apart, with a width of 0, so that "up to and including
midnight" is a sum over buckets too.
"""

import numpy as np

from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.arrays import Integers

MINUTE, HOUR, DAY = 60, 3_600, 86_400
# By width, the age from which it is used, in seconds. Up to 35 days, that is 50 widths or more.
_AGES = {DAY: 35 * DAY, HOUR: 50 * HOUR, 5 * MINUTE: 5 * HOUR, MINUTE: HOUR, 5: 5 * MINUTE}
WIDTHS = (*_AGES, 1, 0)
_SIGNIFICANT_BITS = 4


def coarser_spans(newest: int, fine: tuple[int, int] | None = None) -> list[tuple[int, int]]:
    """(edge, width) in seconds, oldest first: before each edge, buckets are that wide.

    `fine` is a second, and a width that buckets from then on must not pass.
    """
    spans = []
    for width, age in _AGES.items():
        edge = newest // MICROSECONDS - age
        edge = min(edge, fine[0]) if fine and width > fine[1] else edge
        spans.append((edge // width * width, width))
    return spans


def widest_within(length: int) -> int:
    """The widest buckets of which windows of so many seconds are made."""
    return next(width for width in WIDTHS if length % width == 0)


def widths_at(seconds: Integers, newest: int) -> Integers:
    edges, widths = np.array([*coarser_spans(newest), (0, 1)]).T
    found: Integers = widths[np.searchsorted(edges[:-1], seconds, side="right")]
    return found


def time_buckets(times: Integers, newest: int, widest: int = DAY) -> tuple[Integers, Integers]:
    """The start and the width of each time's bucket, in seconds. Times are in microseconds."""
    seconds = times // MICROSECONDS
    widths = np.minimum(widths_at(seconds, newest), widest)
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
