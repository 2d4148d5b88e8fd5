"""Judging a classifier from counts: drift, by river's ADWIN, a class's fall, and ranking."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from stream_bayes.stats.arrays import Floats

Blocks = tuple[tuple[int, int], ...]
"""Events and errors, oldest first."""

# Every span of every class is looked at, at every report: about one in a million by chance.
_NATS_OF_A_FALL, _LEAST_FALL, _LATEST_EVENTS = 12, 0.1, 8
_ALPHA, _TUNED_EVENTS = 0.05, 1_000


@lru_cache(maxsize=16)
def latest_rise(blocks: Blocks) -> tuple[int | None, int | None]:
    """How many events ago the errors last rose, and how many ago they fell again, if they did."""
    if not _may_have_risen(blocks):
        return None, None
    from river.drift import ADWIN  # It takes seconds to import.

    # A block's order is not kept, so its errors are spread evenly.
    losses = np.concatenate([np.diff(np.arange(n + 1) * errors // n) for n, errors in blocks])
    detector, rose, fell, level = ADWIN(), None, None, 0.0
    for ago, loss in zip(range(len(losses) - 1, -1, -1), losses.tolist(), strict=True):
        detector.update(loss)
        if detector.drift_detected:
            if detector.estimation > level:
                rose, fell = ago, None
            elif rose is not None and fell is None:
                fell = ago
        level = detector.estimation
    return rose, fell


def recall_fall(blocks: Floats, ever: Floats) -> tuple[float, float, int] | None:
    """The recall before, the recall since, and the events since, by a G-test of each span.

    `ever` is a class's events and hits, and `blocks` the same for its last blocks, newest first.
    """
    late = blocks.cumsum(axis=1)
    earlier = ever[:, None] - late

    def log_likelihood(events: Floats, hits: Floats) -> Floats:
        misses = events - hits
        return np.asarray(xlogy(hits, hits) + xlogy(misses, misses) - xlogy(events, events))

    before, since = earlier[1] / earlier[0].clip(1), late[1] / late[0].clip(1)
    nats = log_likelihood(*late) + log_likelihood(*earlier) - log_likelihood(*ever)
    nats[before - since < _LEAST_FALL] = 0
    span = nats.argmax()
    latest = int(np.argmax(late[0] >= min(max(late[0, span] / 4, _LATEST_EVENTS), late[0, span])))
    is_back = since[latest] > (before[span] + since[span]) / 2
    if nats[span] < _NATS_OF_A_FALL or is_back:
        return None
    return float(before[span]), float(since[span]), int(late[0, span])


def ranking(positives: Floats, negatives: Floats) -> tuple[float, float]:
    """The AUC and the average precision, from counts by bin of the score, highest first.

    >>> ranking(np.array([1.0, 0, 1]), np.array([0.0, 2, 0]))
    (0.5, 0.75)
    """
    found, flagged = positives.cumsum(), (positives + negatives).cumsum()
    auc = negatives @ (found - positives / 2) / (found[-1] * negatives.sum())
    return float(auc), float(positives @ (found / flagged.clip(1)) / found[-1])


def always_valid_margin(events: int, total: float, squares: float) -> float:
    """Of a mean: Robbins' normal mixture, at 95% however often one looks."""
    variance = max(squares / events - (total / events) ** 2, 0) / max(events - 1, 1)
    g = 8 * events / _TUNED_EVENTS
    return float(np.sqrt(variance * (1 + 1 / g) * (np.log1p(g) - 2 * np.log(_ALPHA))))


def naive_bayes_shares(scores: Floats, plain: Floats, known: NDArray[np.bool_]) -> Floats:
    """For each event, how much of its scores is `plain` naive Bayes, and not what was learned.

    Each part is measured by its mean absolute deviation over the classes.
    """
    weights = 1.0 * known
    parts = np.array([plain, scores - plain]) * weights
    parts -= parts.sum(axis=1, keepdims=True) / np.maximum(weights.sum(axis=0), 1)
    prior, learned = (abs(parts) * weights).sum(axis=1)
    return np.where(learned > 1e-9, prior / (prior + learned + 1e-300), 1)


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
