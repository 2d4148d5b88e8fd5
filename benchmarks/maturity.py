"""Seeded tests, read every hour for three weeks, whose arms differ in delay or by a ramp."""

from typing import NamedTuple

import numpy as np

from benchmarks.figures import heading, row
from stream_bayes import Experiment
from stream_bayes.buckets import DAY, HOUR, MINUTE, bucket_around
from stream_bayes.models.experiment.maturity import wait_of
from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Moments, contrast

DAYS, USERS_A_DAY = 21, 1_000
LOOKS = np.arange(HOUR, DAYS * DAY + 1, HOUR)
_THRESHOLD = evidence.log_threshold(1)


class Arm(NamedTuple):
    """Times are whole seconds."""

    exposed: np.ndarray
    converters: np.ndarray
    """The exposure times of those who convert."""
    delays: np.ndarray


def exponential(mean):
    return lambda random, size: random.exponential(mean, size)


def uniform(low, high):
    return lambda random, size: random.uniform(low, high, size)


def lognormal(median, sigma):
    return lambda random, size: random.lognormal(np.log(median), sigma, size)


def pareto(scale):
    return lambda random, size: scale * random.pareto(0.5, size)


def some_after(share, late, prompt):
    return lambda random, size: np.where(random.random(size) < share, late, prompt(random, size))


SAME_RATE = {
    "Short: 10 minutes against 1": (exponential(10 * MINUTE), exponential(MINUTE)),
    "Long: 2 days against 12 hours": (exponential(2 * DAY), exponential(12 * HOUR)),
    "Long: days 1 to 6 against the first 12 hours": (uniform(DAY, 6 * DAY), uniform(0, 12 * HOUR)),
    "Heavy-tailed: log-normal, 6 hours against 30 minutes": (
        lognormal(6 * HOUR, 2),
        lognormal(30 * MINUTE, 2),
    ),
    "Heavy-tailed: Pareto with no mean, 20 minutes against 2": (
        pareto(20 * MINUTE),
        pareto(2 * MINUTE),
    ),
}
PAST_THE_WAIT = {
    "4 days against 1": (exponential(4 * DAY), exponential(DAY)),
    "7 days against 1": (exponential(7 * DAY), exponential(DAY)),
    "Log-normal, 1 day against 2 hours": (lognormal(DAY, 2), lognormal(2 * HOUR, 2)),
    "A minute, but a fifth of one arm after 3 days": (
        some_after(0.2, 3 * DAY, exponential(MINUTE)),
        exponential(MINUTE),
    ),
}
"""Delays that outlast a week, or that show only late."""
LIFTED = {"Clicks within minutes": exponential(2 * MINUTE), "Orders within days": exponential(DAY)}


def run(bench):
    tests, random = bench.size(400), np.random.default_rng(5)
    winners("whose arms both convert 10%", SAME_RATE, tests, random)
    winners("whose delays are long", PAST_THE_WAIT, tests, np.random.default_rng(6))
    heading(
        "The median day of the verdict, for 10% against 14%",
        "Delays",
        "On everyone",
        "On mature users",
    )
    for name, delay in LIFTED.items():
        runs = [[draw_arm(random, rate, delay) for rate in (0.1, 0.14)] for _ in range(tests)]
        row(
            name,
            *(
                f"{np.median([_day(rule(arms)) for arms in runs]):.1f}"
                for rule in (on_everyone, on_mature)
            ),
        )
    heading(
        f"Ramps, in {tests:,} A/A tests", "Traffic", "A winner, unchecked", "Blocked", "A winner"
    )
    for name, before, after in (
        ("90/10 at 5%, then 50/50 at 8%", (0.1, 0.05), (0.5, 0.08)),
        ("50/50 at 5%, then 45/55 at 8%", (0.5, 0.05), (0.55, 0.08)),
        ("50/50 throughout", (0.5, 0.05), (0.5, 0.08)),
    ):
        shares = np.mean([ramped(random, before, after) for _ in range(tests)], axis=0)
        row(name, *(f"{share:.1%}" for share in shares))


def winners(title, cases, tests, random):
    heading(
        f"Winners in {tests:,} tests {title}",
        *("Delays", "On everyone", "On mature users", "The same, `within` 7 days"),
    )
    rules = (on_everyone, on_mature, lambda arms: on_mature(arms, 7 * DAY))
    for name, delays in cases.items():
        runs = [[draw_arm(random, 0.1, delay) for delay in delays] for _ in range(tests)]
        row(
            name,
            *(f"{np.mean([decided(rule(arms)).any() for arms in runs]):.1%}" for rule in rules),
        )


def draw_arm(random, rate, delay):
    exposed = np.sort(random.integers(0, DAYS * DAY, DAYS * USERS_A_DAY // 2))
    converters = exposed[random.random(len(exposed)) < rate]
    return Arm(
        exposed, converters, np.ceil(delay(random, len(converters))).clip(1, 1e9).astype(int)
    )


def on_everyone(arms):
    """Arm × (conversions, users) × look."""
    sides = [(np.sort(arm.converters + arm.delays), arm.exposed) for arm in arms]
    return np.array([[np.searchsorted(times, LOOKS, "right") for times in side] for side in sides])


def on_mature(arms, within=None):
    """The same, under the product's own wait and buckets."""
    counts = np.zeros((len(arms), 2, len(LOOKS)), dtype=int)
    powers = [np.ceil(np.log2(arm.delays)).astype(int) for arm in arms]
    for look, now in enumerate(LOOKS):
        seen = [
            (arm.converters + arm.delays <= now) & (arm.delays <= (within or now)) for arm in arms
        ]
        delays = [
            {2**power: n for power, n in enumerate(np.bincount(own[mask]).tolist()) if n}
            for own, mask in zip(powers, seen, strict=True)
        ]
        wait = wait_of(delays, within and within * MICROSECONDS)
        cutoff, _ = bucket_around(now * MICROSECONDS - wait, now * MICROSECONDS)
        for place, (arm, mask) in enumerate(zip(arms, seen, strict=True)):
            mature = (
                (arm.converters[mask] <= cutoff).sum(),
                np.searchsorted(arm.exposed, cutoff, "right"),
            )
            counts[place, :, look] = mature
    return counts


def decided(counts):
    found = contrast(*(Moments.of_rate(*side[..., None]) for side in counts))
    return evidence.msprt(found, Experiment.expected_lift, _THRESHOLD).log_evidence >= _THRESHOLD


def ramped(random, before, after):
    """Each side is the variant's share and the base rate. They change within the eighth day."""
    share, rate = np.where(random.integers(7 * DAY, 8 * DAY) >= LOOKS[:, None], before, after).T
    arrivals = random.poisson(4 * USERS_A_DAY / 24, len(LOOKS))
    variant = random.binomial(arrivals, share)
    users = np.array([arrivals - variant, variant])
    winner = decided(np.stack([random.binomial(users, rate), users], axis=1).cumsum(axis=2))
    by_day = (
        np.add.reduceat(users[:, : n + 1], range(0, n + 1, 24), axis=1) for n in range(len(LOOKS))
    )
    blocked = (
        np.array([evidence.ramp_log_evidence(days.T)[0] for days in by_day]) >= evidence.SPLIT_ALARM
    )
    return winner.any(), blocked.any(), (winner & ~blocked).any()


def _day(counts):
    return LOOKS[looks[0]] / DAY if len(looks := np.flatnonzero(decided(counts))) else np.inf
