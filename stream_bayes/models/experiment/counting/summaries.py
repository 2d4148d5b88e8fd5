"""Short stand-ins for the facts of very active people, so that a batch need not read them all.

Outcomes only ask what happened between a few times: the edges of runs and of the person's windows.
A summary lists those times as cuts, and merges the facts between two cuts into one, with their
first time, their number and their amount. It is exact for as long as no other time is asked about.
When one is, as after an earlier exposure or a change of settings, the facts are read whole again.

A person's summary lies under their own id, and covers all of their ids, however many. A very active
id that belongs to a login has a summary too, with nothing but the link that says whose it is.
"""

import polars as pl

from stream_bayes.models.experiment.counting.facts import (
    BACKLINK,
    EXCLUDE,
    IS_LINK,
    KIND,
    LINK,
    FactStore,
    facts_of,
)
from stream_bayes.settings import EARLIEST

LONGEST_READ = 500
"""A person or an id with more facts gets a summary."""

# Every summary has a header, but for format 2's, which covered single ids and are ignored.
_CUT, _HEADER, _COVERED = -2, -3, -4
_ID = pl.col("id")
_IS_ACTIVITY = (KIND >= 0) & ~IS_LINK


def facts_or_summaries(
    store: FactStore, ids: pl.Series, kinds: tuple[int, int] = (0, 2**62)
) -> pl.DataFrame:
    """Of the ids that have no summary, only facts of these `kinds` are read."""
    if len(summaries := store.summaries(ids)):
        summaries = summaries.filter((KIND == _HEADER).any().over("id"))
        ids = ids.filter(~ids.is_in(summaries["id"].implode()))
    return pl.concat([summaries, store.read(ids, kinds)])


def with_summary(facts: pl.DataFrame) -> pl.Series:
    """The ids whose facts here are a summary."""
    return facts["id"].filter(facts["kind"] == _HEADER)


def covered(facts: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Mute the activity of these ids, which their person's summary has counted already."""
    is_covered = _ID.is_in(ids.implode()) & _IS_ACTIVITY
    return facts.with_columns(kind=pl.when(is_covered).then(_COVERED).otherwise(KIND))


def cuts_missing(facts: pl.DataFrame, boundaries: pl.DataFrame) -> pl.Series:
    """The ids whose summary lacks a cut that their `person` needs."""
    cuts = facts.filter(KIND == _CUT)
    needed = cuts.select("id", "person").unique().join(boundaries, on="person")
    return needed.join(cuts, on=["id", "time"], how="anti")["id"].unique()


def summarized(facts: pl.DataFrame, boundaries: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """The ids that have a summary or need one, and their new summaries.

    Each fact has its `person`, which is a number, and that person's id as its `owner`.
    """
    is_long = (KIND == _HEADER).any() | (pl.len() > LONGEST_READ)
    facts = facts.filter(is_long.over("person"))
    own = facts.filter(is_long.over("id") | (pl.col("owner") == _ID))
    ids = own["id"].unique()
    headers = facts_of(ids, _HEADER)
    # An id's earliest link says whose it is, and any backlink says that it is a login.
    links = own.filter(KIND == LINK).sort("time", "detail").unique("id", keep="first")
    backlinks = facts_of(own.filter(KIND == BACKLINK)["id"].unique(), BACKLINK)

    cuts = facts.select("owner", "person").unique().join(boundaries, on="person")
    cuts = cuts.select(id="owner", time="time", cut="time").unique().sort("time")
    # Another id's mark must not pass for the person's own, which would then not be stored.
    is_borrowed = (KIND == EXCLUDE) & (pl.col("owner") != _ID)
    detail = pl.when(is_borrowed).then(pl.lit("member")).otherwise("detail")
    merged = (
        facts.filter(_IS_ACTIVITY)
        .with_columns(id="owner", detail=detail)
        .sort("time")
        .join_asof(cuts, on="time", by="id", check_sortedness=False)
        .group_by("id", "kind", "detail", pl.col("cut").fill_null(EARLIEST))
        .agg(pl.col("time").min(), pl.col("amount").cast(pl.Int128).sum(), pl.col("n").sum())
        .with_columns(pl.col("amount").cast(pl.Int64, strict=False))
    )
    parts = headers, links, backlinks, facts_of(cuts["id"], _CUT, cuts["time"]), merged
    summaries = pl.concat(part.select(headers.columns) for part in parts)
    # A person whose amounts overflow is left without one.
    return ids, summaries.filter(pl.col("amount").is_not_null().all().over("id"))
