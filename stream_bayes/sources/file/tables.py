"""Tables: reading Parquet and .xlsx, and the repeated headers and totals among typed rows."""

import logging
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from io import BytesIO
from typing import Any, BinaryIO

import fastexcel
import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, did_you_mean, some_of
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import candidate_names
from stream_bayes.events.records import Decoded, Mask, Offsets, Records, Size, rejections_of
from stream_bayes.events.values import mask_of, number_of
from stream_bayes.sources.file.chunks import CHUNK_BYTES, MOST_RECORDS, Stretch
from stream_bayes.sources.file.header import ROWS_SEEN, Header, header_index

_TOTAL_LABEL = r"(?i)total|\b(?:sum|summe|all|overall)\b|gesamt"
_PADDING = ' \t"\ufeff'
_DAY_NUMBER = r"^\s*[2-6][0-9]{4}(?:[.,][0-9]+)?\s*$"  # From 1954 to 2091.
_SMALL_NUMBER = r"^\s*[1-9][0-9]{0,6}(?:[.,][0-9]+)?\s*$"
_FIRST_ROWS, _TEXT_ROWS = 1_000, 50_000
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

# fastexcel warns of every empty column.
logging.getLogger("fastexcel").setLevel(logging.ERROR)

RowsAbove = Callable[[], tuple[pl.DataFrame, bool]]
"""Gives a table's rows before some batch, and whether they are all or only the first."""
_RecordsOf = Callable[[pl.LazyFrame, pl.DataFrame, Offsets], Records]
"""From some rows, what has been read of them, and their offsets."""


class RowRecords(FrameRecords):
    """The rows of a table whose header a person may have typed."""

    def __init__(
        self,
        frame: pl.DataFrame,
        header: Header,
        offsets: Offsets,
        options: ParseOptions,
        above: RowsAbove,
        unread: Mapping[int, tuple[str, bytes]],
    ) -> None:
        """`unread` has, by offset, the rows that couldn't be split: why, and their bytes."""
        self._header, self._above, self._unread = header, above, unread
        frame.columns = _unique(header.names)
        if (headers := _headers_among(frame, header.names)).any():
            frame, offsets = frame.filter(~headers), offsets[~headers]
        reasons = {int(offsets.searchsorted(at)): why for at, (why, _) in unread.items()}
        super().__init__(frame, offsets, options, rejections_of(reasons, len(offsets)))

    def decode(self, fields: Sequence[str]) -> Decoded:
        for field in fields:
            self._check_is_one_column(field)
        decoded = super().decode(fields)
        if self._options.time in decoded.columns:
            _refuse_day_numbers(self._options.time, decoded.columns[self._options.time])
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        in_doubt = self._header.separator == ";"
        return decoded._replace(points_may_group=in_doubt, totals=partial(self._totals, fields))

    def raw(self, index: int) -> bytes:
        unread = self._unread.get(self.offsets[index])
        return unread[1] if unread else super().raw(index)

    def _totals(self, fields: Sequence[str]) -> Mask:
        if not (labelled := _labelled_as_totals(self.frame)).any():
            return labelled
        above, is_whole = self._above()
        above.columns = self.frame.columns
        table = pl.concat([above, self.frame])
        columns = FrameRecords(table, np.arange(len(table)), self._options).decode(fields).columns
        numbers = [number_of(one, self._options.decimal).values for one in columns.values()]
        labelled = np.append(_labelled_as_totals(above), labelled)
        return _sums_among(np.column_stack(numbers), labelled, is_whole=is_whole)[len(above) :]

    def _check_is_one_column(self, field: str) -> None:
        for first, _ in candidate_names(field, self.frame.columns):
            pairs = zip(self._header.names, self.frame.columns, strict=True)
            twins = [unique for name, unique in pairs if name == first]
            if any(not self.frame[first].equals(self.frame[twin]) for twin in twins):
                raise InputError(
                    f'{len(twins)} columns are called "{first}", and they differ. '
                    "Rename all but one in the header."
                )


class _ParquetRecords(FrameRecords):
    """Of some columns. The others are read once something needs them, as a reject does."""

    def __init__(
        self, rows: pl.LazyFrame, frame: pl.DataFrame, offsets: Offsets, options: ParseOptions
    ) -> None:
        super().__init__(frame, offsets, options)
        self._rows, self._names = rows, rows.collect_schema().names()

    @cached_property
    def _whole(self) -> FrameRecords:
        return self._with_other_columns(len(self.offsets))

    def size(self) -> Size:
        return Size(len(self.offsets), int(self.frame.estimated_size()))

    def decode(self, fields: Sequence[str]) -> Decoded:
        has_all = set(_columns_with(fields, self._names)) <= set(self.frame.columns)
        return super().decode(fields) if has_all else self._whole.decode(fields)

    def raw(self, index: int) -> bytes:
        return self._whole.raw(index)

    def sample(self, most: int) -> list[dict[str, Any]]:
        return self._with_other_columns(most).sample(most)

    def _with_other_columns(self, most: int) -> FrameRecords:
        """The first rows. If the file has been overwritten since, they go without."""
        frame = self.frame.head(most)
        with suppress(InputError):
            whole = _collected(self._rows.head(most))
            frame = whole if whole[frame.columns].equals(frame) else frame
        return FrameRecords(frame, self.offsets[:most], self._options)


class RowTable:
    """Parquet or a sheet, where a position is a row's number."""

    def __init__(self, rows: pl.LazyFrame, records: _RecordsOf, columns: tuple[str, ...]) -> None:
        """Only these `columns` are read and summed, or with none, all."""
        self._rows, self._records, self._step = rows, records, _FIRST_ROWS
        self.height, self.columns = int(_collected(rows.select(pl.len())).item()), columns
        self._checksums: dict[tuple[str, str], int] = {}

    def read(self, start: int, stop: int | None) -> tuple[int, int, Stretch]:
        """The next rows, after where they end and the checksum up to there."""
        end = min(start + self._step, stop or self.height, self.height)
        rows, sums, size = self._rows[start:end], self._checksums, 1
        frame = _collected(
            rows.select(pl.selectors.by_name(self.columns)) if self.columns else rows
        )
        # The same rows may be saved in other bytes, so it is the values that are remembered. Each
        # column has checksums of its own, so that it doesn't matter where the chunks end.
        for column in _printable(frame):
            for part, data in _value_bytes(column, start):
                sums[column.name, part] = crc32(data, sums.get((column.name, part), 0))
                size += memoryview(data).nbytes
        self._step = min(max(2 * CHUNK_BYTES * len(frame) // size, 1), MOST_RECORDS)

        def texts(some: slice) -> list[bytes]:
            among = range(start, end)[some]
            whole = (
                _collected(self._rows[among.start : among.stop]) if self.columns else frame[some]
            )
            return _json_lines(_printable(whole)).splitlines()

        stretch = Stretch(texts, partial(self._records, rows, frame, np.arange(start, end)))
        return end, crc32(msgspec.json.encode(sorted(sums.items()))), stretch

    def checksums(self, columns: tuple[str, ...], end: int) -> Iterator[int]:
        """Those that the first rows would have been stored under, with other columns read."""
        if columns != self.columns and set(columns) <= set(self._rows.collect_schema()):
            table, position, checksum = RowTable(self._rows, self._records, columns), 0, 0
            while position < end:
                position, checksum, _ = table.read(position, end)
            yield checksum
        if not columns:  # Formats 1 and 2 summed the rows as JSON Lines.
            checksum = 0
            for start in range(0, end, _TEXT_ROWS):
                rows = _collected(self._rows[start : min(start + _TEXT_ROWS, end)])
                checksum = crc32(_json_lines(_printable(rows)), checksum)
            yield checksum


def _columns_with(fields: Sequence[str], names: list[str]) -> tuple[str, ...]:
    found = {name for field in fields for name, _ in candidate_names(field, names)}
    return tuple(name for name in names if name in found)


def _printable(frame: pl.DataFrame) -> pl.DataFrame:
    """Without binary columns, which have no text."""
    return frame.drop(name for name, dtype in frame.schema.items() if "Binary" in str(dtype))


def _json_lines(frame: pl.DataFrame) -> bytes:
    frame.write_ndjson(written := BytesIO())
    return written.getvalue() or b"{}\n" * len(frame)


def _value_bytes(column: pl.Series, start: int) -> Iterator[tuple[str, Any]]:
    """Which rows are null, and the other values, however wide the type that they were saved in."""
    if column.has_nulls():
        yield "nulls", (column.is_null().arg_true().cast(pl.Int64) + start).to_numpy()
        if (column := column.drop_nulls()).is_empty():
            return
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        yield "texts", column.cast(pl.String).str.join("\0").cast(pl.Binary).item()
        yield "texts", b"\0"
    elif isinstance(column.dtype, pl.Datetime):
        yield str(column.dtype.time_zone), column.dt.epoch("us").to_numpy()
    elif column.dtype.is_integer() and column.dtype not in (pl.Int128, pl.UInt128):
        yield "integers", column.to_numpy().astype(np.int64, copy=False)
    elif column.dtype in (pl.Boolean, pl.Float64):
        yield "numbers", column.to_numpy()
    else:
        yield "json", _json_lines(column.to_frame())


def open_parquet(file: BinaryIO, options: ParseOptions, fields: Sequence[str]) -> RowTable:
    file.seek(0)
    rows = pl.scan_parquet(file)
    columns = _columns_with(fields, _collected(rows.head(0)).columns)
    return RowTable(rows, partial(_ParquetRecords, options=options), columns)


def open_sheet(file: BinaryIO, options: ParseOptions, _fields: Sequence[str]) -> RowTable:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.WORKBOOK_BYTES:
                most = limits.WORKBOOK_BYTES // 2**20
                raise LimitError(f"it unzips to over {most} MiB. Save it as CSV.")
        file.seek(0)
        names, frame = _cells(fastexcel.read_excel(file.read()), options.sheet)
    except (zipfile.BadZipFile, fastexcel.FastExcelError):
        raise InputError(
            "it is not a whole .xlsx workbook. If it is a zip archive, unzip it first."
        ) from None

    def records(_: pl.LazyFrame, rows: pl.DataFrame, offsets: Offsets) -> RowRecords:
        return RowRecords(
            rows, Header(names), offsets, options, lambda: (frame.head(offsets[0]), True), {}
        )

    return RowTable(frame.lazy(), records, ())


def _labelled_as_totals(frame: pl.DataFrame) -> Mask:
    labelled = np.zeros(len(frame), dtype=np.bool_)
    for column in frame.select(pl.col(pl.String)):
        labelled |= mask_of(column.str.contains(_TOTAL_LABEL))
    return labelled


def _sums_among(values: NDArray[np.float64], labelled: Mask, *, is_whole: bool) -> Mask:
    """The labelled rows that are sums in two columns: trials and successes."""
    found = np.zeros(len(labelled), dtype=np.bool_)
    grand, since_total = np.zeros((2, values.shape[1]))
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
            since_total = np.zeros_like(grand)
    return found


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


def _collected(rows: pl.LazyFrame) -> pl.DataFrame:
    try:
        return rows.collect()
    except _UNREADABLE:
        raise InputError("it is not a whole Parquet file. Copy or export it again.") from None


def _cells(workbook: fastexcel.ExcelReader, name: str | None) -> tuple[list[str], pl.DataFrame]:
    """The header, and the rows below it that aren't empty."""
    sheet = _chosen(workbook, name)
    texts = sheet.to_polars()
    is_filled = texts.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    if not is_filled.any():
        raise InputError("it is empty.")
    first = is_filled.arg_true()[0]
    rows = texts.slice(first, ROWS_SEEN).fill_null("").rows()
    header = header_index(rows)
    below = first + header + 1
    texts = texts[below:]
    # As text, a number is rounded to nine decimals; so a column of numbers is taken as it is.
    typed = workbook.load_sheet(
        sheet.name, header_row=None, skip_rows=below, schema_sample_rows=None
    ).to_polars()
    numbers = [
        column
        for column in typed
        if column.dtype.is_numeric() and column.count() == texts[column.name].count()
    ]
    frame = texts.with_columns(numbers).filter(is_filled[below:])
    return [cell.strip() for cell in rows[header]], frame


def _chosen(workbook: fastexcel.ExcelReader, name: str | None) -> fastexcel.ExcelSheet:
    names = workbook.sheet_names
    if name is not None and name not in names:
        raise InputError(f'it has no sheet "{name}".{did_you_mean(name, names)}')
    sheets = [
        workbook.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
        for title in (names if name is None else [name])
    ]
    filled = [sheet for sheet in sheets if sheet.height]
    shown = [sheet for sheet in filled if sheet.visible == "visible"] or filled
    shown = [sheet for sheet in shown if sheet.width > 1] or shown  # Notes have one column.
    if not shown:
        raise InputError("it is empty.")
    if len(shown) > 1:
        choice = some_of([sheet.name for sheet in shown])
        raise InputError(f"it has the sheets {choice}. Name one with --sheet.")
    return shown[0]
