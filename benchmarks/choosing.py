"""Seeded bandits under a flat prior: Thompson sampling against always taking the best MLE.

All runs are played at once, in arrays. A test holds these choices equal to `Updater.choose`.
"""

import numpy as np

from benchmarks.figures import heading, row, verdict
from stream_bayes.stats import posterior
from stream_bayes.stats.arrays import ratio
from stream_bayes.stats.priors import parse_prior

WEEK = 168
"""In rounds, of an hour each."""
_PRIOR = parse_prior("flat")


def run(bench):
    runs = bench.size(300)
    heading("Successes lost", "Trials a choice", "Trials", "Best MLE", "`choose`", "Ratio")
    for trials in (1, 20):
        by_draws, by_mle = regrets(runs, rounds=10_000, trials=trials)
        for rounds in (1_000, 3_000, 10_000):
            lost = by_mle[rounds - 1], by_draws[rounds - 1]
            ratio = f"{lost[1] / lost[0]:.2f}, {verdict(lost[1] / lost[0], 'under', 0.5)}"
            row(trials, f"{trials * rounds:,}", *(f"{one:.0f}" for one in lost), ratio)
    heading("The best of 5 arms changes after 3 weeks", "Best arm chosen", "Week 3", "4", "5")
    for name, half_life in (("No `half_life`", np.inf), ("`half_life` 3d", 72)):
        row(name, *(f"{share:.0%}" for share in best_arm_shares(runs, half_life)[2:]))


def regrets(runs, rounds, trials):
    """Among 10 arms from Beta(2, 18), after each round: of Thompson sampling, and of the MLE."""
    rates = np.random.default_rng(0).beta(2, 18, (runs, 10))
    lost = [
        (rates.max(axis=1) - rates[range(runs), chosen]).mean()
        for policy in (thompson, best_mle)
        for chosen, _ in play([rates] * rounds, policy, trials)
    ]
    return trials * np.reshape(lost, (2, rounds)).cumsum(axis=1)


def best_arm_shares(runs, half_life):
    """By week. One arm has 20% and the rest 10%; after three weeks, one of those has 30%."""
    rates = np.full((5 * WEEK, runs, 5), 0.1)
    rates[:, :, 0], rates[3 * WEEK :, :, 1] = 0.2, 0.3
    chosen = np.array([arms for arms, _ in play(rates, thompson, 20, half_life)])
    return (chosen == rates.argmax(axis=2)).reshape(5, -1).mean(axis=1)


def play(rates, policy, trials, half_life=np.inf):
    """Each round's arms and their successes. The axes of `rates` are round, run and arm."""
    (k, n), runs = np.zeros((2, *rates[0].shape)), np.arange(len(rates[0]))
    outcomes, draws = np.random.default_rng(1), np.random.default_rng(2)
    for now in rates:
        chosen = policy(k, n, draws)
        successes = outcomes.binomial(trials, now[runs, chosen])
        k, n = k * 2 ** (-1 / half_life), n * 2 ** (-1 / half_life)
        k[runs, chosen] += successes
        n[runs, chosen] += trials
        yield chosen, successes


def thompson(k, n, random):
    return posterior.draws(_PRIOR, k, n, random).argmax(axis=1)


def best_mle(k, n, random):
    """Each arm is tried once first, and a tie goes by chance."""
    scores = np.where(n > 0, ratio(k, n), 2)
    return (scores + 1e-9 * random.random(k.shape)).argmax(axis=1)
