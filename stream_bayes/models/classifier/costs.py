"""Misclassification costs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_bayes.errors import did_you_mean
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.stats.naive_bayes import least_risk

Costs = Mapping[str, Mapping[str, float]]
"""By truth, then by decision."""
ABSTAINED = -1


def cost_matrix(costs: Costs, classes: Sequence[str]) -> Floats | None:
    """Truth × decision, or None when every mistake costs the same."""
    if not costs:
        return None
    matrix = 1 - np.eye(len(classes))
    place = {name: index for index, name in enumerate(classes)}
    for truth in costs.keys() & place.keys():
        for decision in costs[truth].keys() & place.keys():
            matrix[place[truth], place[decision]] = costs[truth][decision]
    return matrix


def decisions_of(
    chances: Floats,
    costs: Floats | None,
    abstain: float | None,
    known: NDArray[np.bool_] | bool = True,
) -> Indices:
    """The class of least expected cost, or ABSTAINED where asking a person costs less."""
    decisions = least_risk(chances, costs, known)
    if abstain is None:
        return decisions
    risks = 1 - chances if costs is None else costs.T @ chances
    least = np.where(known, risks, np.inf).min(axis=0).round(9)
    return np.where(abstain < least, ABSTAINED, decisions)


def cost_warnings(costs: Costs, classes: Sequence[str]) -> list[str]:
    named = {name for truth, row in costs.items() for name in (truth, *row)}
    return [
        f'costs names "{name}", which no event has had as its label.{did_you_mean(name, classes)}'
        for name in sorted(named.difference(classes))
        if classes
    ]
