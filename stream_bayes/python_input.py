"""What the library takes as events: dicts, or a polars or pandas frame."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import polars as pl

from stream_bayes.errors import InputError


def table_of(events: Any) -> pl.DataFrame | Sequence[Any]:
    if isinstance(events, pl.DataFrame | pl.LazyFrame):
        return events.lazy().collect()
    if isinstance(events, Mapping):
        return [events]
    if hasattr(events, "iloc") and hasattr(events, "columns"):
        return _from_pandas(events)
    if isinstance(events, str | bytes | PathLike) or not isinstance(events, Iterable):
        raise InputError(f"events: give dicts or a frame, not {type(events).__name__}.")
    return list(events)


def _from_pandas(frame: Any) -> pl.DataFrame | Sequence[Any]:
    if not frame.columns.is_unique:
        raise InputError("events: two of the frame's columns have one name.")
    named = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
    frame = frame.reset_index() if named else frame
    try:
        return pl.from_pandas(frame.rename(columns=str))
    except (ImportError, OverflowError, TypeError, ValueError, NotImplementedError):
        # A column of mixed types has no columnar form, and pyarrow may be absent.
        rows: list[Any] = frame.rename(columns=str).to_dict("records")
        return rows
