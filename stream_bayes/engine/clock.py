"""The time now, in microseconds. Tests give the engine a clock of their own."""

import time
from collections.abc import Callable

Clock = Callable[[], int]


def microseconds_now() -> int:
    return time.time_ns() // 1_000
