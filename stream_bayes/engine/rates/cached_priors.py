"""A rate's priors, kept so that a lookup need not read every group to fit them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from stream_bayes.errors import StreamBayesError
from stream_bayes.models.rate.pools import GroupPriors

_GROWTH_FOR_A_REFIT, _GROWTH_TOO_STALE, _SECONDS_TOO_STALE = 1.01, 1.05, 60
# Refitting in the background takes about a twentieth of the time, at most.
_PAUSE_PER_SECOND_OF_FITTING, _SHORTEST_PAUSE = 20, 1.0


class Fit(NamedTuple):
    priors: GroupPriors
    cache_key: object
    """Equal for two reads that would give the same fit."""
    events: int


class CachedPriors:
    """Stale while it revalidates. Any number of threads may use it."""

    def __init__(self, fit: Callable[[], Fit]) -> None:
        self._fit = fit
        self._latest: Fit | None = None
        self._current_at = self._refit_at = 0.0
        self._refitting = threading.Lock()
        self.in_use = False

    def keep(self, fit: Fit) -> None:
        self._latest, self._current_at = fit, time.monotonic()

    def get(self, cache_key: object, events: int) -> GroupPriors:
        """It fits while the caller waits only if the last fit is missing or far behind."""
        self.in_use, latest, now = True, self._latest, time.monotonic()
        if latest and latest.cache_key == cache_key:
            self._current_at = now
            return latest.priors
        growth = events / latest.events if latest and latest.events else float("inf")
        is_recent = now - self._current_at < _SECONDS_TOO_STALE
        usable = is_recent and 1 <= growth <= _GROWTH_TOO_STALE
        if not (latest and (usable or self._refitting.locked())):
            return self._refit().priors
        is_due = now >= self._refit_at or growth > _GROWTH_FOR_A_REFIT
        if is_due and self._refitting.acquire(blocking=False):
            threading.Thread(target=self._refit_in_background, name="refit").start()
        return latest.priors

    def _refit(self) -> Fit:
        started = time.monotonic()
        self.keep(fit := self._fit())
        pause = (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_FITTING
        self._refit_at = time.monotonic() + max(pause, _SHORTEST_PAUSE)
        return fit

    def _refit_in_background(self) -> None:
        try:
            with suppress(StreamBayesError):  # The next lookup meets the same trouble, and says so.
                self._refit()
        finally:
            self._refitting.release()
