"""Seeded A/B tests that are watched all the time: how often they name a winner, and how soon."""

import numpy as np

from benchmarks.figures import heading, number, row, verdict
from stream_bayes import Experiment
from stream_bayes.models.experiment.measures import Measure
from stream_bayes.models.experiment.settings import Goal
from stream_bayes.models.experiment.verdicts import ArmComparison, GoalArms, analyze
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Moments, contrast

_ARMS, _RATES = (2, 4), (0.01, 0.05, 0.5)
_USERS_PER_ARM = 1_000_000
_GROWTH_BETWEEN_LOOKS = 1.005
_LIFT, _SURE = 0.1, 0.95
_TESTS_AT_ONCE = 50


def run(bench):
    tests = bench.size(2_000)
    cases = [(arms, rate) for arms in _ARMS for rate in _RATES]
    heading(
        f"False winners in {tests:,} A/A tests",
        *("Arms", "Base rate", "The verdict", "Chance above 95%", "Target"),
    )
    for arms, rate in cases:
        [(by_verdict, by_chance)] = watch(tests, [rate] * arms, [_USERS_PER_ARM], any_winner)
        shares = (f"{by_verdict:.1%}", f"{by_chance:.1%}")
        row(arms, f"{rate:.0%}", *shares, verdict(100 * by_verdict, "under", 5))
    heading(
        f"Power in {tests:,} tests with a lift of {_LIFT:.0%}",
        *("Arms", "Base rate", "N", "Verdict by N", "By 2N", "By 3N", "Chance above 95% by N"),
    )
    for arms, rate in cases:
        rates = [rate] * (arms - 1) + [rate * (1 + _LIFT)]
        users = users_for_one_look(rate, rates[-1])
        found = watch(tests, rates, [users, 2 * users, 3 * users], last_arm_wins)
        shares = [*found[:, 0], found[0, 1]]
        row(arms, f"{rate:.0%}", number(users), *(f"{share:.1%}" for share in shares))


def users_for_one_look(a, b):
    """Per arm, for a two-sided z-test of two arms at the 5% level to have 80% power."""
    return round((1.96 + 0.8416) ** 2 * (a * (1 - a) + b * (1 - b)) / (a - b) ** 2)


def any_winner(leads):
    return np.abs(leads).max(axis=-1)


def last_arm_wins(leads):
    return leads[..., -1]


def watch(tests, rates, horizons, strongest):
    """For each horizon, the share of tests that each rule has stopped by then.

    Judging every look would take hours. So each test is judged at the one look where the rule
    comes closest to stopping it. `strongest` turns the arms' signed leads into that closeness.
    """
    random, arms = np.random.default_rng(3), len(rates)
    looks = _looks([arms * users for users in horizons])
    stopped = np.zeros((len(horizons), 2))
    for done in range(0, tests, _TESTS_AT_ONCE):
        shape = (min(_TESTS_AT_ONCE, tests - done), len(looks))
        users = random.multinomial(np.diff(looks, prepend=0), [1 / arms] * arms, shape)
        k, n = (new.cumsum(axis=1).astype(float) for new in (random.binomial(users, rates), users))
        for rule, (leads, said) in enumerate([(_evidence, _verdict), (_z_score, _chance)]):
            closeness = strongest(leads(k, n))
            for place, horizon in enumerate(horizons):
                at = np.arange(len(k)), closeness[:, looks <= arms * horizon].argmax(axis=1)
                winners = [[said(arm) for arm in rows[1:]] for rows in _judged(k[at], n[at])]
                stopped[place, rule] += (strongest(np.array(winners)) > 0).sum()
    return stopped / tests


def _looks(ends):
    """Users so far: one more at each look, until the growth between looks is more than one."""
    steps = np.arange(np.log(max(ends)) / np.log(_GROWTH_BETWEEN_LOOKS))
    return np.union1d((_GROWTH_BETWEEN_LOOKS**steps).astype(int), ends)


def _evidence(k, n):
    arms = Moments.of_rate(k[..., None], n[..., None])
    found = contrast(arms.at(np.s_[..., :1, :]), arms.at(np.s_[..., 1:, :]))
    tested = evidence.msprt(found, Experiment.expected_lift, threshold=0)
    return np.sign(np.nan_to_num(tested.difference)) * tested.log_evidence.clip(0)


def _z_score(k, n):
    rate = (k.sum(axis=-1, keepdims=True) + 1) / (n.sum(axis=-1, keepdims=True) + 2)
    strength = 1 / np.minimum(rate, 1 - rate)
    size = n + strength
    mean = (k + strength * rate) / size
    variance = mean * (1 - mean) / (size + 1)
    return (mean[..., 1:] - mean[..., :1]) / np.sqrt(variance[..., 1:] + variance[..., :1])


def _verdict(arm):
    return (arm.verdict == "better") - (arm.verdict == "worse")


def _chance(arm):
    chance = 0.5 if arm.chance_to_beat_control is None else arm.chance_to_beat_control
    return (chance > _SURE) - (chance < 1 - _SURE)


def _judged(k, n):
    """The rows that a report would hold for each test."""
    groups = [{"variant": str(arm)} for arm in range(k.shape[1])]
    comparison, goal = ArmComparison(groups, len(groups), True, len(groups) - 1), Goal(when="any")
    arms = Moments.of_rate(k.reshape(-1, 1), n.reshape(-1, 1))
    return analyze(GoalArms(Measure(goal.rule), [comparison] * len(k), arms, arms), goal)
