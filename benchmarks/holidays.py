"""Whether a holiday can be told from an outage that leaves as few trials."""

from itertools import product

import numpy as np

from benchmarks.traffic import DAY
from stream_bayes.stats.alarms import VOLUME, Scan

CASES = ("a holiday", "all groups fall", "one group falls", "one falls at midnight", "all stop")
SHOPS = list(product(("flat", "nights", "office"), (0.25, 0.1), (200, 2_000)))
"""The shape of a day, a weekend's share of a weekday's traffic, and the busiest window's trials."""
_SHARES = np.array([0.5, 0.3, 0.2])
_HOUR = DAY // 24


def alarmed(shop, seed, days):
    """For each case, on how many of so many days it raised `volume` or `silent`.

    Each is a weekday after three weeks. A fall is to the weekend's level, for an hour.
    """
    random, (shape, share, trials) = np.random.default_rng(seed), shop
    hour = np.arange(DAY) / _HOUR
    weekday = {
        "flat": np.ones(DAY),
        "nights": 0.1 + 0.9 * np.sin(np.pi * (hour - 3) / 24) ** 2,
        "office": np.where((hour >= 8) & (hour < 18), 1, share),
    }[shape]
    weekend = np.full(DAY, share) if shape == "office" else share * weekday
    weekday, weekend = (trials * one[:, None] * _SHARES for one in (weekday, weekend))
    scan, today = Scan(86_400 // DAY, total=0), 21 + seed % 5
    scan.resize((today + 1) * DAY, 1 + len(_SHARES))

    def count(day, expected):
        n = random.poisson(expected * random.lognormal(0, 0.1))
        for stored, found in ((scan.n, n), (scan.k, random.binomial(n, 0.95))):
            stored[day * DAY : (day + 1) * DAY] = np.column_stack([found.sum(axis=1), found])

    for day in range(today):
        count(day, weekend if day % 7 > 4 else weekday)
    found = dict.fromkeys(CASES, 0)
    for case, _ in product(CASES, range(days)):
        expected = weekend.copy() if case == "a holiday" else weekday.copy()
        start = 0 if "midnight" in case else random.integers(8 * _HOUR + 1, 17 * _HOUR)
        during = slice(start, start + _HOUR), 1 if case.startswith("one") else slice(None)
        if case != "a holiday":
            expected[during] *= 0 if case == "all stop" else share
        count(today, expected)
        scan.judge(min(scan.whole, today * DAY), (today + 1) * DAY)
        found[case] += any(one.kind >= VOLUME and one.start >= today * DAY for one in scan.episodes)
    return found
