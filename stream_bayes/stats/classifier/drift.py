"""Concept drift: river's ADWIN looks for a rise in the error rate, from counts per block."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

Blocks = tuple[tuple[int, int], ...]
"""Events and errors, oldest first."""


class ErrorRise(NamedTuple):
    events_ago: int
    before: float
    """The share of errors until then."""
    lasting: bool
    """Whether no fall has been found since."""


@lru_cache(maxsize=16)
def latest_rise(blocks: Blocks) -> ErrorRise | None:
    if not _may_have_risen(blocks):
        return None
    from river.drift import ADWIN  # It takes seconds to import.

    # A block's order is not kept, so its errors are spread evenly.
    losses = np.concatenate([np.diff(np.arange(n + 1) * errors // n) for n, errors in blocks])
    detector, rise, level = ADWIN(), None, 0.0
    for ago, loss in zip(range(len(losses) - 1, -1, -1), losses.tolist(), strict=True):
        detector.update(loss)
        if detector.drift_detected:
            if detector.estimation > level:
                rise = ErrorRise(ago, rise.before if rise and rise.lasting else level, lasting=True)
            elif rise:
                rise = rise._replace(lasting=False)
        level = detector.estimation
    return rise


def _may_have_risen(blocks: Blocks) -> bool:
    """A cheap filter before ADWIN: does any span's error rate exceed the previous span's?

    Its bound is well under ADWIN's, which is at least 4 standard errors plus 5 / the spans'
    harmonic size.
    """
    if len(blocks) < 2:
        return False
    events, errors = np.cumsum([(0, 0), *blocks], axis=0).T
    cut = np.arange(1, len(blocks))[:, None, None]
    spans = 2 ** np.arange(len(blocks).bit_length() + 1)
    start, end = np.maximum(cut - spans[:, None], 0), np.minimum(cut + spans, len(blocks))
    earlier, later = events[cut] - events[start], events[end] - events[cut]
    rise = (errors[end] - errors[cut]) / later - (errors[cut] - errors[start]) / earlier
    share = (errors[end] - errors[start]) / (earlier + later)
    spread = 1 / earlier + 1 / later
    return bool((rise > 3 * np.sqrt(share * (1 - share) * spread) + 4 * spread).any())
