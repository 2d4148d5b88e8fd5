"""Six weeks of payments in 5-minute windows, with the rhythms of real traffic and known faults."""

from itertools import product

import numpy as np

DAY, WEEK, WEEKS = 288, 2016, 6
LEARNING = 2 * WEEK
SHAPES = ("steady", "nights", "weekends", "office", "batch", "retries", "wobble", "everything")
HARDER = ("bots", "clocks", "holiday", "growth")
"""Retries with a Pareto tail; nights, weekends and a batch whose clocks change in the fourth
week; a Wednesday that is like a Sunday; and traffic that grows fourfold as its rate creeps up."""
VOLUMES = (200, 2_000, 20_000)
"""Trials in the busiest window."""
FAULTS = {"sudden": 6, "slow": 72, "slight": 72, "volume": 12}
"""Each with its length in windows."""
_GROUPS = list(product(SHAPES + HARDER, VOLUMES))
_HOLIDAY = 16


def groups(shapes):
    return list(product(shapes, VOLUMES))


def faults(seed, group):
    """Each kind twice, on working days after the third week, starting between 9 and 11."""
    random = np.random.default_rng([seed, _GROUPS.index(group), 1])
    days = random.choice([day for day in range(21, 7 * WEEKS) if day % 7 < 5], 8, replace=False)
    starts = [int(day * DAY + random.integers(108, 132)) for day in days]
    return list(zip([*FAULTS] * 2, starts, strict=True))


def counts(seed, group):
    """The successes and the trials of each window, from a Monday's midnight on."""
    shape, volume = group
    random, t = np.random.default_rng([seed, _GROUPS.index(group)]), np.arange(WEEKS * WEEK)
    has = {
        "everything": SHAPES,
        "clocks": ("nights", "weekends", "batch"),
        "holiday": ("nights", "weekends"),
    }.get(shape, (shape,))
    local = t + 12 * (t >= 27 * DAY) * (shape == "clocks") * (-1) ** seed
    hour, weekend = local % DAY / 12, local % WEEK >= 5 * DAY
    weekend |= (shape == "holiday") & (t // DAY == _HOLIDAY)
    daylight = np.sin(np.pi * (hour - 3) / 24) ** 2
    traffic = volume * (0.1 + 0.9 * daylight) * random.lognormal(0, 0.1, 7 * WEEKS).repeat(DAY)
    rate = np.full(len(t), 0.95)
    if "nights" in has:
        rate -= 0.06 * (1 - daylight)
    if "weekends" in has:
        rate, traffic = rate - 0.05 * weekend, traffic * np.where(weekend, 0.6, 1)
    if shape == "office":
        traffic *= ~weekend & (hour >= 8) & (hour < 18)
    if shape == "growth":
        rate, traffic = rate - 0.03 * (1 - t / len(t)), traffic * 4 ** (t / len(t) - 0.5)
    if "batch" in has:  # Subscriptions renew at 02:00, and many cards fail.
        renewing = (hour >= 2) & (hour < 2.33)
        rate, traffic = np.where(renewing, 0.7, rate), traffic + renewing * volume
    if "wobble" in has:
        rate += np.convolve(random.normal(0, 0.003, len(t)), 0.8 ** np.arange(40))[: len(t)]
    for kind, start in faults(seed, group):
        during = slice(start, start + FAULTS[kind])
        if kind == "volume":
            traffic[during] *= 0.15
        else:
            slope = np.linspace(0, 0.2, FAULTS["slow"])
            rate[during] -= {"sudden": 0.2, "slight": 0.04, "slow": slope}[kind]
    tried = random.poisson(traffic)
    paid = random.binomial(tried, rate.clip(0, 1))
    return paid, _retried(random, tried, paid, has)


def _retried(random, tried, paid, has):
    if "retries" in has:  # Whoever is declined tries twice more on average, in vain.
        tried += random.negative_binomial(np.maximum(tried - paid, 1), 1 / 3) * (tried > paid)
    if "bots" in has:  # One in ten of them tries again, and a few go on for hundreds of times.
        windows = np.arange(len(tried)).repeat(random.binomial(tried - paid, 0.1))
        tries = np.ceil(random.pareto(1.5, len(windows))).clip(max=1_000)
        tried += np.bincount(windows, tries, len(tried)).astype(int)
    return tried


def score(starts, seed):
    """Given by group the windows in which its alarms began: those after the first two weeks that
    are false or repeated, and by kind the minutes to each fault's alarm, if it had one."""
    false, minutes = [], {kind: [] for kind in FAULTS}
    for group, own in starts.items():
        left = sorted(start for start in own if start >= LEARNING)
        for kind, start in faults(seed, group):
            if found := [one for one in left if start <= one < start + FAULTS[kind]]:
                minutes[kind].append(5 * (found[0] - start + 1))
                left.remove(found[0])
        false += [(group, start) for start in left]
    return false, minutes
