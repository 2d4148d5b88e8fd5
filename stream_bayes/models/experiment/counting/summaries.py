"""Short stand-ins for the facts of very active ids, so that a batch need not read them all.

Outcomes only ask what happened between a few times: the edges of runs and of the person's windows.
A summary lists those times as cuts, and merges the facts between two cuts into one, with their
first time, their number and their amount. It is exact for as long as no other time is asked about.
When one is, as after an earlier exposure or a change of settings, the facts are read whole again.
"""

import polars as pl

from stream_bayes.models.experiment.counting.facts import KIND, facts_of
from stream_bayes.settings import EARLIEST

LONGEST_READ = 500
"""An id with more facts gets a summary."""

_CUT = -2
_ID = pl.col("id")


def is_cut() -> pl.Expr:
    return KIND == _CUT


def cuts_missing(facts: pl.DataFrame, boundaries: pl.DataFrame) -> pl.Series:
    """The ids whose summary lacks a cut that their `person` needs."""
    cuts = facts.filter(is_cut())
    needed = cuts.select("id", "person").unique().join(boundaries, on="person")
    return needed.join(cuts, on=["id", "time"], how="anti")["id"].unique()


def summarized(facts: pl.DataFrame, boundaries: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """The ids that have a summary or need one, and their new summaries."""
    facts = facts.filter((is_cut().any() | (pl.len() > LONGEST_READ)).over("id"))
    cuts = facts.select("id", "person").unique().join(boundaries, on="person")
    cuts = cuts.select("id", "time", cut="time").unique().sort("time")
    merged = (
        facts.filter(~is_cut())
        .sort("time")
        .join_asof(cuts, on="time", by="id", check_sortedness=False)
        .group_by("id", "kind", "detail", pl.col("cut").fill_null(EARLIEST))
        .agg(pl.col("time").min(), pl.col("amount").cast(pl.Int128).sum(), pl.col("n").sum())
        .with_columns(pl.col("amount").cast(pl.Int64, strict=False))
    )
    marks = facts_of(cuts["id"], _CUT, cuts["time"])
    summaries = pl.concat([marks, merged.select(marks.columns)])
    # An id whose amounts overflow is left without one.
    return facts["id"].unique(), summaries.filter(pl.col("amount").is_not_null().all().over("id"))
