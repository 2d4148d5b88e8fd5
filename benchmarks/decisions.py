"""How often the decision is wrong, and how often right, when a test is watched all the way."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import simulated_tests as simulated
from benchmarks.figures import heading, number, row, verdict
from benchmarks.peeking import users_for_one_look
from benchmarks.peers import growthbook
from stream_bayes.cli.plan import Baseline, size_for
from stream_bayes.models.experiment.settings import Goal

CDNOW = Path(__file__).parents[2] / "shared" / "data" / "cdnow.csv.gz"
SPEND, RATIO = Goal(sum="any"), Goal(sum="any", per="any")
_USERS, _PLANNED, _LIFT = 200_000, 60_000, 0.1
_TESTS_AT_ONCE = 250
_SPLITS = {"50/50": [0.5, 0.5], "90/10": [0.9, 0.1]}


def run(bench):
    tests = bench.size(2_000)
    _false_decisions(tests)
    _power(tests)
    if CDNOW.exists():
        _false_winners_on_spend(tests)


def customers(path=CDNOW):
    """Each one's `spend` and `orders` in the last quarter of 1997, and spend the one `before`."""
    quarter = pl.col("date").dt.truncate("1q").cast(pl.String)
    last, before = (pl.col("dollars").filter(quarter == f"1997-{m}-01") for m in ("10", "07"))
    purchases = pl.read_csv(path, try_parse_dates=True).group_by("customer", maintain_order=True)
    return purchases.agg(spend=last.sum(), orders=last.len().cast(float), before=before.sum())


def shares_of(tests, simulate, *arguments):
    """`simulate` gives a yes or no for each rule and test. This is each rule's share of yes."""
    random = np.random.default_rng(5)
    sizes = np.diff([*range(0, tests, _TESTS_AT_ONCE), tests])
    return np.hstack([simulate(random, size, *arguments) for size in sizes]).mean(axis=1)


def rates(random, tests, users, by_arm, goals=1):
    looks, even = simulated.looks_until(users), [1 / len(by_arm)] * len(by_arm)
    new = simulated.arrivals(random, tests, looks, even)
    return [simulated.conversions(random, new, by_arm) for _ in range(goals)]


def _by_growthbook(moments, measure="rate", **tuning):
    """Whether any variant was ever better, and whether any was ever worse."""
    arms = moments.merged()
    found = [
        growthbook.verdicts(arms.at(0), arms.at(arm), measure, **tuning)
        for arm in range(1, len(arms.n))
    ]
    return np.any(found, axis=0)


def _false_decisions(tests):
    def simulate(random, tests, arms, goals, wrong):
        drawn = rates(random, tests, _USERS, [0.05] * arms, goals)
        ours = [simulated.ever_decided(drawn, planned_users=size) for size in (None, _PLANNED)]
        theirs = np.any([_by_growthbook(one) for one in drawn], axis=0)
        return [np.array(found)[wrong].any(axis=0) for found in (*ours, theirs)]

    def ramp(random, tests):
        drawn = simulated.ramped(random, tests, _USERS)
        pooled = drawn.merged().apply(lambda column: column[..., None])
        found = [simulated.ever_decided([drawn], planned_users=size) for size in (None, _PLANNED)]
        return [np.any(one, axis=0) for one in (*found, simulated.ever_decided([pooled]))]

    heading(
        f"False decisions in {tests:,} A/A tests",
        *("Test", "Decision", "Ours", "With `planned_users`", "gbstats", "Target"),
    )
    for name, decision, *case in (
        ("A control and a variant", "either", 2, 1, [0, 1]),
        ("A control and two variants", "`ship`", 3, 1, [0]),
        ("A control and three variants", "`ship`", 4, 1, [0]),
        ("Eight goals", "`roll_back`", 2, 8, [1]),
    ):
        shares = shares_of(tests, simulate, *case)
        row(name, decision, *_percent(shares), verdict(100 * shares[:2].max(), "under", 5))
    *shares, pooled = shares_of(tests, ramp)
    row("A declared ramp", "either", *_percent(shares), "–", verdict(100 * max(shares), "under", 5))
    row("The same, with its phases pooled", "either", *_percent([pooled]), "–", "–", "")


def _power(tests):
    def simulate(random, tests, rate, users):
        drawn = rates(random, tests, users, [rate, rate * (1 + _LIFT)])
        ours = [simulated.ever_decided(drawn, planned_users=size) for size in (None, users)]
        theirs = [_by_growthbook(drawn[0], tuning=n) for n in (growthbook.DEFAULT_TUNING, users)]
        return [better for better, _ in (*ours, *theirs)]

    heading(
        f"Power in {tests:,} tests with a lift of {_LIFT:.0%}",
        *("Base rate", "Size", "Users", "Ours", "With `planned_users`"),
        *("gbstats", "gbstats, tuned to the size", "Target"),
    )
    for rate in (0.01, 0.05, 0.3):
        one_look = 2 * users_for_one_look(rate, rate * (1 + _LIFT))
        planned = size_for(Baseline(level=rate), _LIFT).planned_users
        for name, users in (("one look has 80%", one_look), ("from `plan`", planned)):
            shares = shares_of(tests, simulate, rate, users)
            target = verdict(100 * shares[1], "at least", 72) * (users == one_look)
            row(f"{rate:.0%}", name, number(users), *_percent(shares), target)


def _false_winners_on_spend(tests):
    people, looks = customers(), simulated.looks_until(40_000)
    spend, before, orders = (people[name].to_numpy() for name in ("spend", "before", "orders"))

    def simulate(random, tests, goal, x, split):
        drawn = simulated.resampled(
            random, simulated.arrivals(random, tests, looks, split), spend, x
        )
        found = [simulated.ever_decided([drawn], goal, size) for size in (None, 20_000)]
        found += [] if x.any() else [_by_growthbook(drawn, "sum")]
        return [np.any(one, axis=0) for one in found]

    heading(
        f"False winners in {tests:,} A/A tests on CDNOW's customers",
        *("Goal", "Split", "Ours", "With `planned_users`", "gbstats", "Target"),
    )
    for name, goal, x in (
        ("Spend", SPEND, 0 * spend),
        ("Spend, with `adjust`", SPEND, before),
        ("Spend per order", RATIO, orders),
    ):
        for label, split in _SPLITS.items():
            shares = shares_of(tests, simulate, goal, x, split)
            row(
                name,
                label,
                *[*_percent(shares), "–"][:3],
                verdict(100 * shares[:2].max(), "under", 5),
            )


def _percent(shares):
    return [f"{share:.1%}" for share in shares]
