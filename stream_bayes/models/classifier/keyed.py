"""A key's state as lines of text, each with a time: how a classifier keeps what awaits a label.

Unpacked, it is a frame of `key`, `time` and `fact`. As stored, it is one of `key`, `facts` and
`since`: the time from which the key ages.
"""

from collections.abc import Mapping

import polars as pl


def states_frame(states: Mapping[str, str]) -> pl.DataFrame:
    """`key` and `facts`."""
    columns = {"key": list(states), "facts": list(states.values())}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def changed_states(facts: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """These facts as states, less those that are stored already."""
    states = (
        facts.with_columns(line=pl.concat_str("time", "fact", separator="\t"))
        .sort("key", "line")
        .group_by("key", maintain_order=True)
        .agg(facts=pl.col("line"), since=pl.col("time").max())
        .with_columns(pl.col("facts").list.join("\n"))
    )
    return states.join(stored, on=["key", "facts"], how="anti", maintain_order="left")


def unpack(states: pl.DataFrame) -> pl.DataFrame:
    lines = states.select("key", pl.col("facts").str.split("\n")).explode("facts")
    parts = pl.col("facts").str.splitn("\t", 2).struct
    return lines.select("key", time=parts[0].cast(pl.Int64), fact=parts[1])
