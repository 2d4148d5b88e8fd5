"""How an arm's figures came to be. A user joins the curve at their exposure, as they now stand."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from stream_bayes.models.rate_rows import floats, nullable, rate_curve
from stream_bayes.stats import evidence
from stream_bayes.stats.priors import BetaPrior, DiscretePrior


def arm_curve(
    sides: Sequence[pl.DataFrame],
    prior: BetaPrior | DiscretePrior,
    expected_lift: float,
    threshold: float,
) -> dict[str, list[Any]]:
    """`sides` holds the arm's history and then, unless it is the control, the control's."""
    axis = "time" if any("time" in side.columns for side in sides) else "nth"
    named = [side.select("n", "total", at=pl.col("^(time|nth)$")) for side in sides]
    moments = pl.concat(named).select(pl.col("at").unique().sort())
    arm, *controls = (
        moments.join(side.group_by("at").sum(), on="at", how="left").fill_null(0).sort("at")
        for side in named
    )
    columns = rate_curve(arm.rename({"at": axis}).with_columns(key=pl.lit("")), prior)
    for control in controls:
        running = (
            (floats(side["total"].cum_sum()), floats(side["n"].cum_sum()))
            for side in (control, arm)
        )
        columns |= nullable(
            evidence.weigh(next(running), next(running), expected_lift, threshold)._asdict()
        )
    return columns
