"""Tables: reading Parquet and .xlsx, and the repeated headers and totals among typed rows."""

import logging
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import fastexcel
import msgspec
import numpy as np
import polars as pl
from zlib_ng.zlib_ng import crc32

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, did_you_mean, some_of
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import candidate_names
from stream_bayes.events.records import Decoded, Mask, Offsets, Records, Rejection
from stream_bayes.events.values import mask_of, number_of
from stream_bayes.sources.file.chunks import CHUNK_BYTES, MOST_RECORDS
from stream_bayes.sources.file.header import ROWS_SEEN, header_index

_TOTAL_LABEL = r"(?i)total|\b(?:sum|summe|all|overall)\b|gesamt"

_PADDING = ' \t"\ufeff'
_DAY_NUMBER = r"^\s*[2-6][0-9]{4}(?:[.,][0-9]+)?\s*$"  # From 1954 to 2091.
_SMALL_NUMBER = r"^\s*[1-9][0-9]{0,6}(?:[.,][0-9]+)?\s*$"

_FIRST_ROWS = 1_000
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

# fastexcel warns of every empty column.
logging.getLogger("fastexcel").setLevel(logging.ERROR)


class PrecedingRows(NamedTuple):
    """A table's rows before some batch, parsed on demand."""

    rows: Callable[[], pl.DataFrame]
    is_whole: bool = True
    """Of a long text file, only the first rows are kept."""


class RowRecords(FrameRecords):
    """The rows of a table whose header a person may have typed."""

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
        if not (labelled := _labelled_as_totals(self.frame)).any():
            return labelled
        above = self._above.rows()
        above.columns = self._unique
        table = pl.concat([above, self.frame])
        columns = FrameRecords(table, np.arange(len(table)), self._options).decode(fields).columns
        return _sums_among(
            list(columns.values()),
            np.append(_labelled_as_totals(above), labelled),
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


class TableChunk(NamedTuple):
    """Some rows, in the place of a `Chunk`."""

    frame: pl.DataFrame
    """Without binary columns, which have no text."""
    records: Callable[[Offsets], Records]
    checksum_so_far: int

    def texts(self, records: slice) -> list[bytes]:
        return _json_lines(self.frame[records]).splitlines()

    def checksum(self, before: int) -> int:
        return self.checksum_so_far


class TableReader:
    """Reads Parquet or a sheet, where a position is a row's number."""

    def __init__(
        self, table: pl.LazyFrame, records: Callable[[pl.DataFrame, Offsets], Records]
    ) -> None:
        self.position = 0
        self._table, self._records = table, records
        self._rows = int(_collected(self._table.select(pl.len())).item())
        self._step = _FIRST_ROWS
        self._checksums: dict[tuple[str, str], int] = {}

    @property
    def ended(self) -> bool:
        return self.position >= self._rows

    def left(self, size: int) -> int:
        return size * (self._rows - self.position) // max(self._rows, 1)

    def read(self, final: bool, stop: int | None = None) -> tuple[TableChunk, Offsets] | None:
        if self.ended:
            return None
        step = self._step if stop is None else min(self._step, stop - self.position)
        frame = _collected(self._table.slice(self.position, step))
        printable, sums, size = _printable(frame), self._checksums, 1
        # The same rows may be saved in other bytes, so it is the values that are remembered. Each
        # column has checksums of its own, so that it doesn't matter where the chunks end.
        for column in printable:
            for part, data in _value_bytes(column, self.position):
                sums[column.name, part] = crc32(data, sums.get((column.name, part), 0))
                size += memoryview(data).nbytes
        self._step = min(max(2 * CHUNK_BYTES * len(frame) // size, 1), MOST_RECORDS)
        offsets = np.arange(self.position, self.position + len(frame))
        self.position += len(frame)
        checksum = crc32(msgspec.json.encode(sorted(sums.items())))
        return TableChunk(printable, partial(self._records, frame), checksum), offsets

    def text_checksum(self) -> int:
        """What formats 1 and 2 stored of the rows so far: a checksum of them as JSON Lines."""
        checksum = 0
        for start in range(0, self.position, self._step):
            rows = _collected(self._table.slice(start, min(self._step, self.position - start)))
            checksum = crc32(_json_lines(_printable(rows)), checksum)
        return checksum


def _printable(frame: pl.DataFrame) -> pl.DataFrame:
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


def open_parquet(file: BinaryIO, options: ParseOptions) -> TableReader:
    return TableReader(pl.scan_parquet(file), partial(FrameRecords, options=options))


def open_sheet(file: BinaryIO, options: ParseOptions) -> TableReader:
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

    def records(rows: pl.DataFrame, offsets: Offsets) -> RowRecords:
        above = PrecedingRows(lambda: frame.head(offsets[0]))
        return RowRecords(rows, names, offsets, options, above)

    return TableReader(frame.lazy(), records)


def _labelled_as_totals(frame: pl.DataFrame) -> Mask:
    labelled = np.zeros(len(frame), dtype=np.bool_)
    for column in frame.select(pl.col(pl.String)):
        labelled |= mask_of(column.str.contains(_TOTAL_LABEL))
    return labelled


def _sums_among(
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
    if not shown:
        raise InputError("it is empty.")
    if len(shown) > 1:
        choice = some_of([sheet.name for sheet in shown])
        raise InputError(f"it has the sheets {choice}. Name one with --sheet.")
    return shown[0]
