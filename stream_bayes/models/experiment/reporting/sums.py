"""Stored counts as each arm's exact sums: n, successes, Σy, Σy², Σx, Σx² and Σxy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.models.experiment.counting.tables import sum_of
from stream_bayes.models.experiment.rules import MILLIONTHS, GoalRule
from stream_bayes.stats.moments import Moments

_PLACES = {"y": 2, "yy": 3, "x": 4, "xx": 5, "xy": 6}
_MOST_PARTS = 3
"""A product has six digits, and a stored row holds two."""
SUMS_PER_ARM = 2 + len(_PLACES)

Sums = NDArray[Any]
"""Python's whole numbers, which can't overflow. The first axis is the seven sums."""


def no_sums(*shape: int) -> Sums:
    return np.zeros((SUMS_PER_ARM, *shape), object)


def sum_keys(arm_keys: Iterable[str]) -> list[str]:
    """Every key that the table of sums may have for these arms."""
    parts = [f"{name}{part}" for name in _PLACES for part in range(_MOST_PARTS)]
    return [f"{key}\t{part}" for key in arm_keys for part in parts]


def terms(arms: pl.DataFrame, sums: pl.DataFrame | None) -> Iterator[tuple[str, int, int, Any]]:
    """What the two tables' rows add: an arm's key, which of its sums, how much, and when."""
    for key, n, total, *when in _rows(arms):
        yield key, 0, n, when
        yield key, 1, total, when
    for key, n, total, *when in () if sums is None else _rows(sums):
        arm, name, part = sum_of(key, n, total)
        yield arm, _PLACES[name], part, when


def by_key(arms: pl.DataFrame, sums: pl.DataFrame | None) -> dict[str, Sequence[int]]:
    found: dict[str, list[int]] = defaultdict(lambda: [0] * SUMS_PER_ARM)
    for key, place, amount, _ in terms(arms, sums):
        found[key][place] += amount
    return dict(found)


def moments_of(sums: Sums, goal: GoalRule) -> Moments:
    if goal.has_sums:
        return Moments.of_sums(sums, MILLIONTHS)
    return Moments.of_rate(sums[1], sums[0])


def _rows(table: pl.DataFrame) -> list[tuple[Any, ...]]:
    return table.select("key", "n", "total", pl.col("^(time|nth)$")).rows()
