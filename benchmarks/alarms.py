"""Alarms: how often they are false, and how soon they come."""

import numpy as np

from benchmarks.figures import heading, row, verdict
from stream_bayes.stats.alarms import LOW, PAST_WINDOWS, Scan, judge

_WINDOW, _TICK = 300, 10
"""In seconds: the window, and how often it is looked at as it slides."""
_TICKS = _WINDOW // _TICK
_DAY = 86_400 // _WINDOW
_GROUP_DAYS, _OUTAGES = 3_000, 2_000


def run(bench):
    heading("Simulated, with 5-minute windows", "Trials a minute", "Case", "Result", "Target")
    for trials, wobble in ((20, 0), (100, 0), (1_000, 0), (1_000, 0.005)):
        days = bench.size(_GROUP_DAYS)
        found = false_alarms(trials, days, wobble)
        case = f"steady at 95%, ± {wobble:.1%} by the window" if wobble else "steady at 95%"
        result = f"{found} false alarms in {days:,} group-days"
        row(f"{trials:,}", case, result, verdict(found, "at most", days / 300))
    for trials, target in ((1_000, 2), (100, 5), (20, None)):
        middle, late = np.quantile(minutes_to_find(trials, bench.size(_OUTAGES)), [0.5, 0.99])
        result = f"found in {middle:.1f} minutes; 99% within {late:.1f}"
        row(
            f"{trials:,}",
            "95% falls to 80%",
            result,
            verdict(late, "at most", target) if target else "",
        )


def false_alarms(trials, group_days, wobble=0.0, seed=1):
    """A group-day each, after a full past."""
    random = np.random.default_rng(seed)
    shape = (group_days, PAST_WINDOWS + 1 + _DAY)
    rates = np.clip(random.normal(0.95, wobble, shape), 0, 1)
    looks = _looks(random, trials, lambda window: rates[:, window, None], shape)
    raised, last = 0, np.full(group_days, -2)
    for window, kinds in enumerate(looks):
        in_alarm = kinds.any(axis=1)
        raised += int((in_alarm & (last < window - 1)).sum())
        last[in_alarm] = window
    return raised


def minutes_to_find(trials, outages, seed=2):
    """From a fall at a random moment within a window. One that is missed takes an hour."""
    random = np.random.default_rng(seed)
    starts = random.integers(0, _TICKS, outages)

    def rates(window):
        ticks = (window - PAST_WINDOWS - 1) * _TICKS + np.arange(_TICKS)
        return np.where(ticks >= starts[:, None], 0.8, 0.95)

    low = np.hstack([*_looks(random, trials, rates, (outages, PAST_WINDOWS + 13))]) == LOW
    return np.where(low.any(axis=1), (low.argmax(axis=1) + 1 - starts) * _TICK / 60, 60)


def _looks(random, trials, rates, shape):
    """For each window after the past, the kind of alarm that each group has at each tick."""
    groups, windows = shape
    counts, scan, before = np.zeros((2, *shape)), Scan(groups), None
    for window in range(windows):
        n = random.poisson(trials * _TICK / 60, (groups, _TICKS))
        so_far = np.cumsum([random.binomial(n, rates(window)), n], axis=2, dtype=float)
        if window > PAST_WINDOWS:
            scan.advance(counts, window)
            usual = scan.usual().at(np.repeat(np.arange(groups), _TICKS))
            sliding = so_far + before[:, :, -1:] - before
            yield judge(usual, *sliding.reshape(2, -1))[0].reshape(groups, _TICKS)
        counts[:, :, window], before = so_far[:, :, -1], so_far
