"""How an arm's figures came to be. A user joins the curve at their exposure, as they now stand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.models.rate_rows import floats, nullable, rate_curve
from stream_bayes.stats import evidence
from stream_bayes.stats.priors import BetaPrior, DiscretePrior, Floats


def arm_curve(
    sides: Sequence[pl.DataFrame],
    prior: BetaPrior | DiscretePrior,
    expected_lift: float,
    threshold: float,
    mature: Sequence[tuple[int, int]],
) -> dict[str, list[Any]]:
    """`sides` holds the arm's history and then, unless it is the control, the control's.

    `mature` has their mature conversions and users, where the comparison stands still.
    """
    axis = "time" if any("time" in side.columns for side in sides) else "nth"
    named = [side.select("n", "total", at=pl.col("^(time|nth)$")) for side in sides]
    moments = pl.concat(named).select(pl.col("at").unique().sort())
    arm, *controls = (
        moments.join(side.group_by("at").sum(), on="at", how="left").fill_null(0).sort("at")
        for side in named
    )
    columns = rate_curve(arm.rename({"at": axis}).with_columns(key=pl.lit("")), prior)
    for control in controls:
        running = [_until_mature(*pair) for pair in zip((arm, control), mature, strict=True)]
        columns |= nullable(
            evidence.msprt(running[1], running[0], expected_lift, threshold)._asdict()
        )
    return columns


def _until_mature(side: pl.DataFrame, mature: tuple[int, int]) -> tuple[Floats, Floats]:
    conversions, users = (floats(side[name].cum_sum()) for name in ("total", "n"))
    return np.where(users > mature[1], mature[0], conversions), np.minimum(users, mature[1])
