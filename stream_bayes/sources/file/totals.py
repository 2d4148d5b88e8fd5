"""The rows of a table of counts that are totals or subtotals of the rows above them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_bayes.events.records import Mask
from stream_bayes.events.values import mask_of, number_of

_LABEL = r"(?i)total|\b(?:sum|summe|all|overall)\b|gesamt"


class PrecedingRows(NamedTuple):
    """A table's rows before some batch, parsed on demand."""

    rows: Callable[[], pl.DataFrame]
    is_whole: bool = True
    """Of a long text file, only the first rows are kept."""


def labelled_as_totals(frame: pl.DataFrame) -> Mask:
    labelled = np.zeros(len(frame), dtype=np.bool_)
    for column in frame.select(pl.col(pl.String)):
        labelled |= mask_of(column.str.contains(_LABEL))
    return labelled


def sums_among(
    columns: Sequence[pl.Series], labelled: Mask, decimal: str | None, *, is_whole: bool
) -> Mask:
    """The labelled rows that are sums in two columns: trials and successes."""
    values = np.column_stack([number_of(column, decimal).values.to_numpy() for column in columns])
    found = np.zeros(len(labelled), dtype=np.bool_)
    grand, since_total = np.zeros((2, len(columns)))
    start = 0
    for row in np.flatnonzero(labelled).tolist():
        section = np.nansum(values[start:row], axis=0)
        grand, since_total, own = grand + section, since_total + section, values[row]
        # With rows missing, the sum is a lower bound that no single row comes near.
        is_grand = own == grand if is_whole else own >= grand
        sums = is_grand, own == since_total, own == section
        found[row] = any(same.sum() > 1 and (same & (own > 0) & (grand > 0)).any() for same in sums)
        start = row + 1 if found[row] else row
        if found[row]:
            since_total = np.zeros(len(columns))
    return found
