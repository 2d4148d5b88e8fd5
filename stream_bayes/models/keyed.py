"""Per-key state: what a model must remember of a user, a prediction or an event id.

A key's state is a set of facts, each a line of text with a time. With a merge that is
commutative and idempotent, order and repeats can't matter:

    after = merge(before + new)
    delta = count(after) − count(before)

Facts are frames of `key`, `time` and `fact`. States, as stored, are frames of `key`, `facts`
and `since`: the time from which the key ages, or null for one that is kept for good.
"""

from collections.abc import Callable, Mapping

import polars as pl

from stream_bayes.models.operator import Delta

Recall = Callable[[pl.Series], pl.DataFrame]
Count = Callable[[pl.DataFrame], Mapping[str, pl.DataFrame]]

_NEWEST = pl.col("time").max()


def advance(
    new: pl.DataFrame,
    get_for_update: Recall,
    merge: Callable[[pl.DataFrame], pl.DataFrame],
    count: Count,
    since: pl.Expr = _NEWEST,
) -> Delta:
    """Merge new facts into their keys' states, and give the change in the counts."""
    stored = get_for_update(new["key"].unique())
    before = unpack(stored)
    after = merge(pl.concat([before, new.select(before.columns)]))
    gained, lost = count(after), count(before)
    delta = {
        table: pl.concat([rows, negated(lost[table])]) if table in lost else rows
        for table, rows in gained.items()
    }
    return Delta(delta, changed_states(after, stored, since))


def changed_states(
    facts: pl.DataFrame, stored: pl.DataFrame, since: pl.Expr = _NEWEST
) -> pl.DataFrame:
    """These facts as states, less those that are stored already."""
    states = (
        facts.with_columns(line=pl.concat_str("time", "fact", separator="\t"))
        .sort("key", "line")
        .group_by("key", maintain_order=True)
        .agg(facts=pl.col("line"), since=since)
        .with_columns(pl.col("facts").list.join("\n"))
    )
    return states.join(stored, on=["key", "facts"], how="anti", maintain_order="left")


def unpack(states: pl.DataFrame) -> pl.DataFrame:
    lines = states.select("key", pl.col("facts").str.split("\n")).explode("facts")
    parts = pl.col("facts").str.splitn("\t", 2).struct
    return lines.select("key", time=parts[0].cast(pl.Int64), fact=parts[1])


def negated(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(-pl.col("n"), -pl.col("total"))
