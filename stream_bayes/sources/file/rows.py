"""The rows of a table whose header a person may have typed."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import candidate_names
from stream_bayes.events.records import Decoded, Mask, Rejection
from stream_bayes.events.values import mask_of
from stream_bayes.sources.file.chunks import Offsets
from stream_bayes.sources.file.totals import PrecedingRows, labelled_as_totals, sums_among

_PADDING = ' \t"\ufeff'
_DAY_NUMBER = r"^\s*[2-6][0-9]{4}(?:[.,][0-9]+)?\s*$"  # From 1954 to 2091.
_SMALL_NUMBER = r"^\s*[1-9][0-9]{0,6}(?:[.,][0-9]+)?\s*$"


class RowRecords(FrameRecords):
    def __init__(
        self,
        frame: pl.DataFrame,
        names: Sequence[str],
        offsets: Offsets,
        options: ParseOptions,
        above: PrecedingRows,
        rejections: Sequence[Rejection] = (),
        unread: Mapping[int, bytes] | None = None,
        separator: str | None = None,
    ) -> None:
        """`unread` has the bytes of the rows that `rejections` name, by offset."""
        self._names, self._unique = names, _unique(names)
        self._above, self._unread, self._separator = above, unread or {}, separator
        frame.columns = self._unique
        if (headers := _headers_among(frame, names)).any():
            frame, offsets = frame.filter(~headers), offsets[~headers]
            rejections = [Rejection(reason, mask[~headers]) for reason, mask in rejections]
        super().__init__(frame, offsets, options, rejections)

    def decode(self, fields: Sequence[str]) -> Decoded:
        for field in fields:
            self._check_is_one_column(field)
        decoded = super().decode(fields)
        if self._options.time in decoded.columns:
            _refuse_day_numbers(self._options.time, decoded.columns[self._options.time])
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        in_doubt = self._separator == ";"
        return decoded._replace(points_may_group=in_doubt, totals=partial(self._totals, fields))

    def raw(self, index: int) -> bytes:
        return self._unread.get(self.offsets[index]) or super().raw(index)

    def _totals(self, fields: Sequence[str]) -> Mask:
        if not (labelled := labelled_as_totals(self.frame)).any():
            return labelled
        above = self._above.rows()
        above.columns = self._unique
        table = pl.concat([above, self.frame])
        columns = FrameRecords(table, np.arange(len(table)), self._options).decode(fields).columns
        return sums_among(
            list(columns.values()),
            np.append(labelled_as_totals(above), labelled),
            self._options.decimal,
            is_whole=self._above.is_whole,
        )[len(above) :]

    def _check_is_one_column(self, field: str) -> None:
        for first, _ in candidate_names(field, self._unique):
            pairs = zip(self._names, self._unique, strict=True)
            twins = [unique for name, unique in pairs if name == first]
            if any(not self.frame[first].equals(self.frame[twin]) for twin in twins):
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


def _refuse_day_numbers(field: str, times: pl.Series) -> None:
    """Seconds that count up from 0 pass through the same range, but don't crowd into it."""
    text = times.cast(pl.String)
    days = text.filter(text.str.contains(_DAY_NUMBER))
    if len(days) and 4 * len(days) > 3 * text.str.contains(_SMALL_NUMBER).sum():
        raise InputError(
            f'{field}: "{days[0].strip()[:50]}" looks like a spreadsheet\'s day number. '
            "Format that column as a date in Excel, and save it again."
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
