"""The decision's error rates and power, in few enough tests to be quick.

A bound of 5% has two standard errors to spare, as a rule that keeps it may pass it by luck.
"""

import numpy as np
import pytest

from benchmarks import simulated_tests as simulated
from benchmarks.decisions import RATIO, SPEND, rates
from benchmarks.peeking import users_for_one_look
from stream_bayes.cli.plan import Baseline, size_for

pytestmark = pytest.mark.slow

TESTS = 200
AT_MOST = 0.05 + 2 * (0.05 * 0.95 / TESTS) ** 0.5


@pytest.fixture
def random():
    return np.random.default_rng(1)


def either(*arguments):
    return np.any(simulated.ever_decided(*arguments), axis=0).mean()


@pytest.mark.parametrize("planned_users", [None, 10_000])
def test_three_variants_seldom_ship_by_luck(random, planned_users):
    drawn = rates(random, TESTS, 30_000, [0.1] * 4)
    assert simulated.ever_decided(drawn, planned_users=planned_users)[0].mean() < 0.05


def test_eight_goals_seldom_roll_back_by_luck_but_harm_to_the_last_does(random):
    drawn = rates(random, TESTS, 30_000, [0.1] * 2, goals=8)
    assert simulated.ever_decided(drawn)[1].mean() < 0.05
    harmed = rates(random, 20, 5_000, [0.1] * 2, goals=7) + rates(random, 20, 5_000, [0.1, 0.04])
    assert simulated.ever_decided(harmed)[1].all()


def test_a_ramp_names_a_winner_only_if_its_phases_are_pooled(random):
    drawn = simulated.ramped(random, TESTS, 60_000)
    assert either([drawn]) < AT_MOST
    assert either([drawn.at(np.s_[:, :20]).merged().at((..., None))]) > 0.9


@pytest.mark.parametrize("goal", ["spend", "adjusted", "ratio"])
def test_skewed_spend_seldom_names_a_winner(random, goal):
    appetite = random.gamma(0.3, 1.5, 5_000)
    orders = random.poisson(appetite, (2, 5_000)).astype(float)
    spend, before = orders * random.lognormal(3, 0.8, orders.shape)
    x = {"spend": 0 * spend, "adjusted": before, "ratio": orders[0]}[goal]
    new = simulated.arrivals(random, TESTS, simulated.looks_until(8_000), [0.9, 0.1])
    drawn = simulated.resampled(random, new, spend, x)
    assert either([drawn], RATIO if goal == "ratio" else SPEND) < AT_MOST


def test_a_planned_size_wins_back_most_of_the_power(random):
    one_look = 2 * users_for_one_look(0.05, 0.055)
    drawn = rates(random, 2 * TESTS, one_look, [0.05, 0.055])
    assert simulated.ever_decided(drawn)[0].mean() < 0.6
    assert simulated.ever_decided(drawn, planned_users=one_look)[0].mean() > 0.69


def test_the_size_that_plan_gives_has_the_power_that_it_says(random):
    users = size_for(Baseline(level=0.2), 0.1).planned_users
    drawn = rates(random, 2 * TESTS, users, [0.2, 0.22])
    assert simulated.ever_decided(drawn, planned_users=users)[0].mean() == pytest.approx(
        0.8, abs=0.05
    )
