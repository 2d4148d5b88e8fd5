"""The rows of a table whose header a person may have typed."""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.paths import readings_of
from stream_bayes.events.reading import Reading
from stream_bayes.events.records import Decoded, Fault, Mask
from stream_bayes.events.values import mask_of
from stream_bayes.sources.file.pieces import Offsets

log = logging.getLogger(__name__)

_PADDING = ' \t"\ufeff'
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_DAY_NUMBER = r"^[3-5][0-9]{4}([.,][0-9]+)?$"  # From 1982 to 2064.


class RowRecords(FrameRecords):
    def __init__(
        self,
        frame: pl.DataFrame,
        names: Sequence[str],
        offsets: Offsets,
        reading: Reading,
        faults: Sequence[Fault] = (),
        unread: Mapping[int, bytes] | None = None,
        separator: str | None = None,
    ) -> None:
        """`unread` has the bytes of the rows that `faults` name, by offset."""
        self._names, self._unique = names, _unique(names)
        self._unread, self._separator = unread or {}, separator
        frame.columns = self._unique
        _warn_of_totals(frame)
        if (headers := _headers_among(frame, names)).any():
            frame, offsets = frame.filter(~headers), offsets[~headers]
            faults = [Fault(reason, mask[~headers]) for reason, mask in faults]
        super().__init__(frame, offsets, reading, faults)

    def decode(self, fields: Sequence[str]) -> Decoded:
        for field in fields:
            self._check_is_one_column(field)
        decoded = super().decode(fields)
        if self._reading.time in decoded.columns:
            _warn_of_day_numbers(self._reading.time, decoded.columns[self._reading.time])
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        return decoded._replace(points_may_group=self._separator == ";")

    def raw(self, index: int) -> bytes:
        return self._unread.get(self._offsets[index]) or super().raw(index)

    def _check_is_one_column(self, field: str) -> None:
        for first, _ in readings_of(field, self._unique):
            pairs = zip(self._names, self._unique, strict=True)
            twins = [unique for name, unique in pairs if name == first]
            if any(not self._frame[first].equals(self._frame[twin]) for twin in twins):
                raise InputError(
                    f'{len(twins)} columns are called "{first}", and they differ. '
                    "Rename all but one in the header."
                )


def _headers_among(frame: pl.DataFrame, names: Sequence[str]) -> Mask:
    """Exports that were joined bring their headers along, and need not agree on the order."""
    named, headers = [name for name in names if name], np.zeros(len(frame), dtype=np.bool_)
    # In a table of one column, a cell may well equal the header.
    if len(named) < 2 or (first := frame.to_series(names.index(named[0]))).dtype != pl.String:
        return headers
    suspects = np.flatnonzero(mask_of(first.str.strip_chars(_PADDING).is_in(named)))
    for row, cells in zip(suspects, frame[suspects].iter_rows(), strict=True):
        filled = [name for cell in cells if cell and (name := str(cell).strip(_PADDING))]
        headers[row] = filled == named
        if filled != named and sorted(filled) == sorted(named):
            raise InputError(
                "its header comes again with the columns in another order. "
                "Save each table as a file of its own, and name them with a glob."
            )
    return headers


def _warn_of_totals(frame: pl.DataFrame) -> None:
    """Only a warning, since it may as well be an event."""
    last = zip(frame.columns, frame.row(-1), strict=True) if len(frame) > 1 else ()
    name, cell = next(((name, cell) for name, cell in last if cell), ("", None))
    if isinstance(cell, str) and _TOTAL.fullmatch(cell) and (frame[name] == cell).sum() == 1:
        log.warning(
            'The row "%s" is read like any other. If it sums up the rest, '
            "delete it or leave it out with --where.",
            cell.strip(),
        )


def _warn_of_day_numbers(field: str, times: pl.Series) -> None:
    """Only a warning, since they may as well be seconds."""
    first = times.head().drop_nulls().cast(pl.String)
    if len(first) and first.str.contains(_DAY_NUMBER).all():
        log.warning(
            "%s is read as seconds since 1970. If it holds a spreadsheet's day numbers, "
            "format that column as a date and save it again.",
            field,
        )


def _unique(names: Sequence[str]) -> list[str]:
    """A column with no name, or one that is taken, is called after its place."""
    unique: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        if not name or name in unique:
            name = f"{name or 'column'}_{place}"
            while name in names:
                name += "_"
        unique[name] = None
    return list(unique)
