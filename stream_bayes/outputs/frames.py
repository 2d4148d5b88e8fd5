"""Reports and their history as polars frames. A group's values come first, as columns."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import polars as pl

from stream_bayes.report import Curve, Group, Row


def rows_frame(rows: Sequence[Row]) -> pl.DataFrame:
    figures = [msgspec.to_builtins(row) for row in rows]
    flat = [_named(row.pop("group"), row) | row for row in figures]
    return pl.DataFrame(flat, infer_schema_length=None)


def history_frame(curves: Sequence[Curve]) -> pl.DataFrame:
    frames = []
    for curve in curves:
        steps = pl.DataFrame(curve.columns, strict=False)
        if "time" in steps.columns:
            steps = steps.with_columns(pl.col("time").cast(pl.Int64).cast(pl.Datetime("us", "UTC")))
        group = _named(curve.group, curve.columns)
        names = (pl.lit(value, pl.String).alias(name) for name, value in group.items())
        frames.append(steps.select(*names, pl.all()))
    filled = [frame for frame in frames if len(frame)]
    return pl.concat(filled, how="diagonal_relaxed") if filled else pl.DataFrame()


def _named(group: Group, taken: Iterable[str]) -> dict[str, Any]:
    """A field that has a figure's name, such as `map`, becomes `by_map`."""
    return {f"by_{field}" if field in taken else field: value for field, value in group.items()}
