"""Seeded A/B tests as running sums, and what the product's own rule makes of them.

Moments are arm × test × look × phase, and the control is the first arm.
"""

import numpy as np

from stream_bayes.models.experiment.decisions import decide
from stream_bayes.models.experiment.maturity import Progress
from stream_bayes.models.experiment.measures import Measure
from stream_bayes.models.experiment.settings import Goal
from stream_bayes.models.experiment.verdicts import ArmComparison, GoalArms, analyze
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.evidence import Moments

_GROWTH_BETWEEN_LOOKS = 1.02
RATE = Goal(when="any")


def looks_until(users):
    """Users so far: one more at each look, until the growth between looks is more than one."""
    steps = np.arange(np.log(users) / np.log(_GROWTH_BETWEEN_LOOKS))
    return np.union1d((_GROWTH_BETWEEN_LOOKS**steps).astype(int), [users])


def arrivals(random, tests, looks, shares):
    """The new users at each look, as arm × test × look."""
    new = random.multinomial(np.diff(looks, prepend=0), shares, (tests, len(looks)))
    return np.moveaxis(new, -1, 0)


def conversions(random, new, rates):
    converted = random.binomial(new, np.reshape(rates, (-1, 1, 1)))
    return Moments.of_rate(*(one.cumsum(axis=-1)[..., None] for one in (converted, new)))


def resampled(random, new, y, x):
    """Each user is drawn from these people, with their outcome y and their second number x."""
    people = np.stack([np.ones_like(y), y > 0, y, y * y, x, x * x, x * y], axis=1)
    users, sums = new.cumsum(axis=-1), np.zeros((7, *new.shape, 1))
    for arm, test in np.ndindex(new.shape[:2]):
        so_far = users[arm, test]
        running = people.take(random.integers(len(y), size=so_far[-1]), axis=0).cumsum(axis=0)
        sums[:, arm, test, :, 0] = running[so_far - 1].T * (so_far > 0)
    return Moments.of_sums(sums)


def ramped(random, tests, users):
    """A/A: half of the users at 90/10 with a rate of 5%, and then half at 50/50 with 8%."""
    looks = looks_until(users // 2)
    still = np.zeros((2, tests, len(looks)), int)
    first, second = (arrivals(random, tests, looks, split) for split in ([0.9, 0.1], [0.5, 0.5]))
    phases = (
        conversions(random, np.concatenate([first, still], axis=-1), [0.05] * 2),
        conversions(random, np.concatenate([still, second], axis=-1), [0.08] * 2),
    )
    return Moments(*(np.concatenate(pair, axis=-1) for pair in zip(*phases, strict=True)))


def ever_decided(goals, goal=RATE, planned_users=None):
    """For each test, whether the decision was ever `ship`, and whether ever `roll_back`.

    `goals` has each goal's moments, the primary one first. Judging every look would take hours, so
    the evidence is followed in arrays. The looks that it flags are judged by the code that
    writes reports.
    """
    arms = len(goals[0].n)
    comparisons = [
        ArmComparison(
            groups=[{"goal": str(place), "variant": str(arm)} for arm in range(arms)],
            compared=arms,
            has_control=True,
            comparisons=arms - 1,
            is_primary=not place,
            goals=len(goals),
            planned_users=None if place else planned_users,
        )
        for place in range(len(goals))
    ]
    found = [Measure(goal.rule).contrast(one.at(np.s_[:1]), one.at(np.s_[1:])) for one in goals]
    users = goals[0].n.sum(axis=(0, -1))
    threshold = comparisons[0].threshold(found[0], users, goal.expected_lift)
    primary = evidence.msprt(found[0], goal.expected_lift, threshold)
    harmful, bar = primary.difference_high <= 0, evidence.log_threshold((arms - 1) * len(goals))
    for one in found:
        harmful |= evidence.is_harmful(one, goal.expected_lift, bar, higher_is_better=True)

    def decision_at(test, look):
        rows = []
        for comparison, moments in zip(comparisons, goals, strict=True):
            then = moments.at(np.s_[:, test, look])
            judged = GoalArms(Measure(goal.rule), [comparison], then, then)
            rows += analyze(judged, goal, goal.parsed_prior)[0]
        return decide(rows, "0", Progress()).decision

    flagged = {"ship": (primary.difference_low >= 0).any(axis=0), "roll_back": harmful.all(axis=0)}
    return tuple(
        np.array(
            [
                any(decision_at(test, look) == decision for look in np.flatnonzero(looks))
                for test, looks in enumerate(flags)
            ]
        )
        for decision, flags in flagged.items()
    )
