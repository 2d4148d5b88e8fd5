"""Decoded values as columns that mean the same, whatever else is in the batch.

A column of one type keeps it. A mixed one becomes text, spelled as a CSV file would spell it.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import msgspec
import polars as pl

NESTED = "\0\0"
"""Starts the JSON text of an object or a list, which no plain text can be mistaken for."""

_DTYPES = {str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
_PLUS = re.compile(r"e(?=[0-9])")


def column_of(values: Sequence[Any], decimal: str | None) -> pl.Series:
    """JSON values, None among them, as a column."""
    # polars refuses anything else in these two types, which saves a look at every value.
    first = next((value for value in values if value is not None), "")
    if type(first) in (str, bool):
        with suppress(TypeError):
            return pl.Series(values, dtype=_DTYPES[type(first)])
    kinds = set(map(type, values)) - {NoneType}
    if len(kinds) == 1 and (dtype := _DTYPES.get(kinds.pop())):
        with suppress(OverflowError, TypeError):  # Past 64 bits, digits are kept as text.
            return pl.Series(values, dtype=dtype)
    mark = decimal or "."
    texts = [
        value
        if type(value) is str or value is None
        else ("true" if value is True else "false" if value is False else _spelled(value, mark))
        for value in values
    ]
    return pl.Series(texts, dtype=pl.String)


def chained(columns: Sequence[pl.Series], decimal: str | None) -> pl.Series:
    """What `column_of` gives for the values of these columns, one after another."""
    filled = [column for column in columns if column.null_count() < len(column)] or columns
    if len({column.dtype for column in filled}) == 1:
        dtype = filled[0].dtype
        alike = [
            one if one.dtype == dtype else pl.Series([None] * len(one), dtype=dtype)
            for one in columns
        ]
        return pl.concat(alike, rechunk=True)
    return column_of([value for column in columns for value in column.to_list()], decimal)


def text_or_hex(value: bytes | None) -> str | None:
    """Bytes that are no text, such as a binary UUID, still tell one id from another."""
    if value is None:
        return None
    try:
        return value.hex() if b"\0" in value else value.decode()
    except UnicodeError:
        return value.hex()


def _spelled(value: Any, mark: str) -> str:
    if type(value) is int:
        return str(value)
    text = msgspec.json.encode(value).decode()
    return _PLUS.sub("e+", text).replace(".", mark) if type(value) is float else NESTED + text


def merged(columns: Sequence[pl.Series], height: int, decimal: str | None) -> pl.Series:
    """The first value that each row has in any of the columns."""
    filled = [column for column in columns if column.null_count() < height]
    if len(filled) == 1:
        return filled[0]
    values: list[Any] = [None] * height
    for column in reversed(filled):
        cells = column.cast(pl.String) if column.dtype.is_temporal() else column
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        values = [old if new is None else new for old, new in zip(values, cells, strict=True)]
    return column_of(values, decimal)
