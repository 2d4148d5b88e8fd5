"""The time now, in microseconds. Tests give the engine a clock of their own."""

import time
from collections.abc import Callable

Clock = Callable[[], int]

_SKEW = 10_000_000
"""How far the clocks of two machines may differ, with neither taken for wrong."""


def microseconds_now() -> int:
    return time.time_ns() // 1_000


def is_ahead(stored: int, now: int) -> bool:
    """Whether a stored time is so far in the future that a wrong clock must have left it."""
    return stored > now + _SKEW


def not_ahead(stored: int, now: int) -> int:
    return now if is_ahead(stored, now) else stored
