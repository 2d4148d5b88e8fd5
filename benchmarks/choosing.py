"""Seeded bandits, played through `Updater`: Thompson sampling against taking the best MLE."""

import numpy as np
import polars as pl

from benchmarks.figures import heading, row, verdict
from stream_bayes import Rate, Updater

HOUR, WEEK = 3_600, 168


def run(bench):
    columns = ("Trials a choice", "Trials", "Best MLE", "`choose`", "Ratio")
    heading("Successes lost among 10 arms", *columns)
    for trials in (1, 20):
        thompson, greedy = regrets(bench.size(40), rounds=3_000, trials=trials)
        for rounds in (1_000, 3_000):
            lost = greedy[rounds - 1], thompson[rounds - 1]
            ratio = f"{lost[1] / lost[0]:.2f}, {verdict(lost[1] / lost[0], 'under', 0.5)}"
            row(trials, f"{trials * rounds:,}", *(f"{one:.0f}" for one in lost), ratio)
    heading("The best of 5 arms changes after 3 weeks", "Best arm chosen", "Week 3", "4", "5")
    for half_life in (None, "3d"):
        shares = best_arm_shares(bench.size(10), half_life)
        row(f"`half_life` {half_life or 'unset'}", *(f"{share:.0%}" for share in shares[2:]))


def regrets(runs, rounds, trials):
    """After each round: of `choose`, and of the best MLE after trying each arm once."""
    rates = np.random.default_rng(0).beta(2, 18, (1, runs, 10)).repeat(rounds, axis=0)
    lost = [rates.max(axis=2) - _play(rates, policy, trials) for policy in (_thompson, _best_mle)]
    return [trials * one.mean(axis=1).cumsum() for one in lost]


def best_arm_shares(runs, half_life, weeks=(3, 2)):
    """By week, with a round an hour. One arm has 20%, the rest 10%; then one rises to 30%."""
    rates = np.full((sum(weeks) * WEEK, runs, 5), 0.1)
    rates[:, :, 0], rates[weeks[0] * WEEK :, :, 1] = 0.2, 0.3
    is_best = _play(rates, _thompson, 20, half_life) == rates.max(axis=2)
    return is_best.reshape(sum(weeks), -1).mean(axis=1)


def _play(rates, policy, trials, half_life=None):
    """The rate of the arm played. The axes of `rates` are the round, the run and the arm."""
    rounds, runs, arms = rates.shape
    random, played = np.random.default_rng(1), np.empty((rounds, runs))
    groups = [[{"run": run, "arm": arm} for arm in range(arms)] for run in range(runs)]
    # A prior of its own, since the default would let the runs learn from each other.
    model = Rate(successes="k", trials="n", by=["run", "arm"], prior="flat", half_life=half_life)
    with Updater({"arms": model}, time="time") as updater:
        for at in range(rounds):
            chosen = policy(updater, groups, random)
            played[at] = rates[at, range(runs), chosen]
            outcomes = {"k": random.binomial(trials, played[at]), "n": trials}
            when = 1_700_000_000 + at * HOUR
            updater.update(
                pl.DataFrame({"run": range(runs), "arm": chosen, **outcomes, "time": when})
            )
    return played


def _thompson(updater, groups, random):
    """One call ranks the arms of every run, and each run takes the first of its own."""
    candidates = [group for own in groups for group in own]
    rows = updater.choose("arms", candidates, top=len(candidates), seed=random)
    first = {one.group["run"]: int(one.group["arm"]) for one in reversed(rows)}
    return [first[str(run)] for run in range(len(groups))]


def _best_mle(updater, groups, random):
    rows = updater.estimate("arms", [group for own in groups for group in own])
    scores = np.array([2 if one.mle is None else one.mle for one in rows]).reshape(len(groups), -1)
    return (scores + 1e-9 * random.random(scores.shape)).argmax(axis=1)
