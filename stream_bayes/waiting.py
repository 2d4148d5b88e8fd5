"""The clock, pauses between retries, and locks that are not waited for without end."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stream_bayes.errors import UnavailableError

Clock = Callable[[], int]
"""The time now, in microseconds. Tests give the engine a clock of their own."""

_SKEW = 10_000_000
"""How far the clocks of two machines may differ, with neither taken for wrong."""


def microseconds_now() -> int:
    return time.time_ns() // 1_000


def is_ahead(stored: int, now: int) -> bool:
    """Whether a stored time is so far in the future that a wrong clock must have left it."""
    return stored > now + _SKEW


def not_ahead(stored: int, now: int) -> int:
    return now if is_ahead(stored, now) else stored


class Backoff:
    """Pauses that double, with jitter, so that workers don't all try again at once."""

    def __init__(self, first_seconds: float, longest_seconds: float) -> None:
        self._first, self._longest = first_seconds, longest_seconds
        self.reset()

    def reset(self) -> None:
        self.failures, self._pause, self._since = 0, 0.0, 0.0

    def failed(self) -> float:
        """The seconds to pause for."""
        self._since = self._since if self.failures else time.monotonic()
        self.failures += 1
        self._pause = min(max(2 * self._pause, self._first), self._longest)
        return self._pause * random.uniform(0.75, 1)

    @property
    def waited(self) -> float:
        """Seconds since the first of the failures."""
        return time.monotonic() - self._since if self.failures else 0.0


@contextmanager
def holding(
    lock: "threading.Lock | threading.RLock | threading.Semaphore", name: str, seconds: float = 300
) -> Iterator[None]:
    """The default is long enough for a large batch or report, or for loading a replica."""
    if not lock.acquire(timeout=seconds):
        raise UnavailableError(f"{name} is busy")
    try:
        yield
    finally:
        lock.release()
