"""Alarms: how often they are false, and how soon they come."""

import numpy as np

from benchmarks import holidays, traffic
from benchmarks.figures import heading, row, verdict
from stream_bayes.stats.alarms import LOW, Scan

_WINDOW, _TICK = 300, 10
"""In seconds: the window, and how often it is looked at as it slides."""
_TICKS = _WINDOW // _TICK
_DAY = 86_400 // _WINDOW
_GROUP_DAYS, _OUTAGES, _SEEDS, _PAST = 3_000, 2_000, 5, 101
_DAYS_OFF = 20


def run(bench):
    seeds = range(1, bench.size(_SEEDS) + 1)
    rules = {"Ours": ours, "A tuned threshold": threshold, "Last week": last_week}
    for title, shapes in (("Ordinary rhythms", traffic.SHAPES), ("Harder ones", traffic.HARDER)):
        days = len(traffic.groups(shapes)) * 7 * (traffic.WEEKS - 2)
        heading(
            f"{title}, by seed", "Rule", f"False or repeated in {days} group-days", *traffic.FAULTS
        )
        for name, rule in rules.items():
            false, minutes = zip(*(scored(rule, shapes, seed) for seed in seeds), strict=True)
            found = (
                f"{_each(one[kind] for one in minutes)} of {2 * len(traffic.groups(shapes))}, in "
                f"{np.median([late for one in minutes for late in one[kind]] or [np.nan]):.0f} min"
                for kind in traffic.FAULTS
            )
            row(name, _each(false), *found)
    days = bench.size(_DAYS_OFF)
    heading(f"Days with a volume alarm, of {days * len(holidays.SHOPS)}", "", *holidays.CASES)
    found = [holidays.alarmed(shop, seed, days) for seed, shop in enumerate(holidays.SHOPS)]
    row("Three groups", *(str(sum(one[case] for one in found)) for case in holidays.CASES))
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


def _each(lists):
    return ", ".join(str(len(one)) for one in lists)


def scored(rule, shapes, seed):
    groups = traffic.groups(shapes)
    k, n = np.array([traffic.counts(seed, group) for group in groups]).transpose(1, 2, 0)
    return traffic.score(dict(zip(groups, rule(k, n), strict=True)), seed)


def ours(k, n):
    """For each group, the windows in which its alarms began."""
    scan = Scan(_WINDOW)
    scan.resize(*n.shape)
    scan.k[: len(n)], scan.n[: len(n)] = k, n
    scan.judge(0, len(n))
    return [[one.start for one in scan.episodes if one.series == at] for at in range(n.shape[1])]


def threshold(k, n):
    """Prometheus's `rate < X`, or `trials < Y`, over 15 minutes. For each group, X is a point and
    Y a half under the worst of the first two weeks."""
    rate, trials = _over_15_minutes(k, n)
    tuning = slice(3, traffic.LEARNING)
    is_low = rate < np.nanmin(rate[tuning], axis=0) - 0.01
    return _starts(is_low | (trials < trials[tuning].min(axis=0) / 2))


def last_week(k, n):
    """The same against `offset 1w`: a fall that is a point over the second week's worst, or under
    a third of the trials."""
    rate, trials = _over_15_minutes(k, n)
    fall = np.roll(rate, traffic.WEEK, axis=0) - rate
    worst = np.nanmax(fall[traffic.WEEK : traffic.LEARNING], axis=0)
    return _starts((fall > worst + 0.01) | (trials < np.roll(trials, traffic.WEEK, axis=0) / 3))


def _over_15_minutes(k, n):
    k, n = (sum(np.roll(one, back, axis=0) for back in range(3)) for one in (k, n))
    return k / np.where(n > 0, n, np.nan), n


def _starts(is_on):
    """With `keep_firing_for: 30m`."""
    was_on = np.any([np.roll(is_on, back, axis=0) for back in range(1, 8)], axis=0)
    return [np.flatnonzero(one).tolist() for one in (is_on & ~was_on).T]


def false_alarms(trials, group_days, wobble=0.0, seed=1):
    """A group-day each, after a full past."""
    random = np.random.default_rng(seed)
    shape = (group_days, _PAST + _DAY)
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
        ticks = (window - _PAST) * _TICKS + np.arange(_TICKS)
        return np.where(ticks >= starts[:, None], 0.8, 0.95)

    low = np.hstack([*_looks(random, trials, rates, (outages, _PAST + 12))]) == LOW
    return np.where(low.any(axis=1), (low.argmax(axis=1) + 1 - starts) * _TICK / 60, 60)


def _looks(random, trials, rates, shape):
    """For each window after the past, the kind of alarm that each group has at each tick."""
    groups, windows = shape
    scan, before, each = Scan(_WINDOW), None, np.arange(groups)
    scan.resize(windows, groups)
    for window in range(windows):
        n = random.poisson(trials * _TICK / 60, (groups, _TICKS))
        so_far = np.cumsum([random.binomial(n, rates(window)), n], axis=2, dtype=float)
        if window >= _PAST:
            scan.judge(scan.whole, window)
            sliding = so_far + before[:, :, -1:] - before
            kinds = scan.sliding(each.repeat(_TICKS), *sliding.reshape(2, -1), 0.5)[1]
            kinds = kinds.reshape(groups, _TICKS)
            for group, alarm in scan.on.items():
                kinds[group] = alarm.kind
            yield kinds
        (scan.k[window], scan.n[window]), before = so_far[:, :, -1], so_far
