"""Adding signed counts to the store: totals, history, and the changelog that replicas follow."""

from collections.abc import Mapping

import polars as pl

from stream_bayes.engine.replicas import encode_change
from stream_bayes.models.buckets import order_buckets, time_buckets
from stream_bayes.store.counts import StoredCounts

_SUMS = pl.col("n", "total").cast(pl.Int64).sum()


def apply_delta(
    counts: StoredCounts, tables: Mapping[str, pl.DataFrame], newest: int, *, replicated: bool
) -> dict[str, pl.DataFrame]:
    """Add signed counts as the model's next version, and give their sums by key."""
    totals = {}
    histories: dict[tuple[str, str], pl.DataFrame] = {}
    for table, rows in tables.items():
        axis: str = next((one for one in ("time", "nth") if one in rows.columns), "")
        if "width" in rows.columns:
            histories[table, "time"] = rows = _summed(rows, "key", "start", "width")
        elif axis:
            moments = rows[axis].to_numpy()
            if axis == "time":
                starts, widths = time_buckets(moments, newest)
            else:
                starts, widths = order_buckets(moments), 0 * moments
            bucketed = rows.with_columns(start=pl.Series(starts), width=pl.Series(widths))
            rows = _summed(bucketed, "key", "start", "width")
            histories[table, axis] = rows
        totals[table] = _summed(rows, "key")
    change = encode_change(totals) if replicated else None

    # From here to the commit, other workers of this model wait.
    version = counts.next_version()
    for table, rows in totals.items():
        counts.add(table, rows)
    for (table, axis), rows in histories.items():
        counts.add_history(table, axis, rows)
    if change is not None:
        counts.log_change(version, change)
    return totals


def _summed(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    changed = (pl.col("n") != 0) | (pl.col("total") != 0)
    return rows.lazy().group_by(keys).agg(_SUMS).filter(changed).collect()
