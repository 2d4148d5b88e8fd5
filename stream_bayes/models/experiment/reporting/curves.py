"""How an arm's figures came to be. A user joins the curve at their exposure, as they now stand."""

from typing import Any

import numpy as np
import polars as pl

from stream_bayes.models.experiment.goals import Goal
from stream_bayes.models.experiment.reporting.arms import Arms
from stream_bayes.models.experiment.reporting.mean_rows import mean_columns
from stream_bayes.models.experiment.reporting.sums import moments_of
from stream_bayes.models.experiment.reporting.verdicts import ArmComparison, threshold_of
from stream_bayes.models.rate_rows import nullable, running_curve
from stream_bayes.stats import evidence
from stream_bayes.stats.beta import Estimates
from stream_bayes.stats.moments import Moments, contrast
from stream_bayes.stats.priors import BetaPrior, DiscretePrior


def arm_curve(
    arms: Arms,
    comparison: ArmComparison,
    place: int,
    mature: Moments,
    goal: Goal,
    prior: BetaPrior | DiscretePrior,
) -> dict[str, list[Any]]:
    """`mature` has the comparison's arms, where its figures stand still. `prior` is for a rate."""
    sides = [place, 0] if comparison.is_judged(place) else [place]
    if comparison.is_judged(place) and comparison.planned_users:
        sides += [other for other in range(comparison.compared) if other not in sides]
    steps, sums = arms.history([comparison.groups[side] for side in sides])
    rule = arms.goals[str(comparison.groups[place]["goal"])]
    running = moments_of(sums, rule)
    own = running.at(0).merged()
    if rule.measure == "rate":
        n, total = np.array([own.n, own.successes], np.int64)
        columns = running_curve(pl.DataFrame({steps.name: steps, "n": n, "total": total}), prior)
    else:
        figures = mean_columns(own, rule.measure, goal.mean_prior)
        columns = {steps.name: steps.to_list()}
        columns |= {name: figures[name] for name in ("trials", "successes", *Estimates._fields)}
    if comparison.is_judged(place):
        last = mature.at((sides, None))
        is_past = running.n.sum(axis=-1, keepdims=True) > last.n.sum(axis=-1, keepdims=True)
        judged = Moments(*(np.where(is_past, *pair) for pair in zip(last, running, strict=True)))
        found = contrast(judged.at(1), judged.at(0), rule.measure)
        threshold = threshold_of(comparison, found, judged.n.sum(axis=(0, 2)), goal.expected_lift)
        tested = evidence.msprt(found, goal.expected_lift, threshold)
        columns |= nullable(tested._asdict() | {"log_threshold": threshold})
    return columns
