"""Several values as one text key: tab-separated, with backslash escapes and `\\N` for null."""

import re
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.events import Events
from stream_bayes.events.records import Rejection
from stream_bayes.report import Group
from stream_bayes.stats.arrays import Indices

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n"}
_UNESCAPES = {escaped: plain for plain, escaped in _ESCAPES.items()}
_ESCAPED = re.compile(r"\\[\\tn]")
_NULL = "\\N"


def join_key(columns: Sequence[pl.Series], height: int) -> pl.Series:
    """A key per row. It never holds a line break."""
    if not columns:
        return pl.repeat("", height, dtype=pl.String, eager=True).alias("key")
    parts = [_escaped(column).fill_null(_NULL) for column in columns]
    if len(parts) == 1:
        return parts[0].alias("key")
    return pl.select(key=pl.concat_str(parts, separator="\t")).to_series()


def _escaped(column: pl.Series) -> pl.Series:
    # Searching one long text takes a fifth of the time of replacing in many short ones.
    whole = column.str.join().item()
    return column.str.replace_many(_ESCAPES) if any(c in whole for c in _ESCAPES) else column


def split_key(key: str) -> list[str | None]:
    if "\\" not in key:
        return [*key.split("\t")]
    return [
        None if part == _NULL else _ESCAPED.sub(lambda found: _UNESCAPES[found[0]], part)
        for part in key.split("\t")
    ]


def split_keys(keys: pl.Series, fields: Sequence[str]) -> pl.DataFrame:
    """What `split_key` gives, as a column for each field."""
    if not fields:
        return pl.DataFrame()
    columns = keys.str.split_exact("\t", len(fields) - 1).struct.unnest().get_columns()
    if "\\" in keys.str.join().item():
        columns = [one.replace(_NULL, None).str.replace_many(_UNESCAPES) for one in columns]
    return pl.DataFrame(dict(zip(fields, columns, strict=True)))


def group_key(values: Sequence[str | None]) -> str:
    """What `join_key` gives for one row."""
    escapes = str.maketrans(_ESCAPES)
    return "\t".join(_NULL if value is None else value.translate(escapes) for value in values)


def group_of(fields: Sequence[str], key: str) -> Group:
    return dict(zip(fields, split_key(key), strict=True)) if fields else {}


def coded(column: pl.Series) -> tuple[pl.Series, Indices]:
    """The distinct values, and each row's place among them."""
    categories = pl.Categories.random()
    codes = column.cast(pl.Categorical(categories)).to_physical().to_numpy().astype(np.intp)
    # polars does not promise that every code is used.
    examples = np.full(codes.max(initial=-1) + 1, -1)
    examples[codes] = np.arange(len(codes))
    used = examples >= 0
    return column.gather(examples[used]), codes if used.all() else (np.cumsum(used) - 1)[codes]


def key_of(events: Events, fields: Sequence[str]) -> pl.Series:
    """Each event's values of these fields, as a key."""
    return join_key([events.text(field) for field in fields], len(events))


def key_rejections(events: Events, fields: Sequence[str]) -> Iterator[Rejection]:
    """The events whose values of these fields can't make a key."""
    for field in fields:
        yield from events.name_rejections(field)
    if len(fields) > 1:
        longest = (cast(int, events.text(field).str.len_bytes().max() or 0) for field in fields)
        # Escapes can double a value, so the cheap sum only says when to look closer.
        if sum(longest) > limits.NAME_BYTES:
            too_long = key_of(events, fields).str.len_bytes() > limits.KEY_BYTES
            reason = f"{', '.join(fields)} are over {limits.KEY_BYTES:,} bytes together"
            yield Rejection(reason, too_long.to_numpy())


def unpack_lines(states: pl.DataFrame) -> pl.DataFrame:
    """Keys' stored `facts`, a line each, as rows of `key`, `time` and `fact`."""
    lines = states.select("key", pl.col("facts").str.split("\n")).explode("facts")
    parts = pl.col("facts").str.splitn("\t", 2).struct
    return lines.select("key", time=parts[0].cast(pl.Int64), fact=parts[1])
