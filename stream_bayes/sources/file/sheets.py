"""The rows of one sheet of an .xlsx workbook."""

import logging
import zipfile
from typing import BinaryIO

import fastexcel
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, did_you_mean, some_of
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file.chunks import Offsets
from stream_bayes.sources.file.header import ROWS_SEEN, header_index
from stream_bayes.sources.file.rows import RowRecords
from stream_bayes.sources.file.tables import Table
from stream_bayes.sources.file.totals import PrecedingRows

# It warns of every empty column.
logging.getLogger("fastexcel").setLevel(logging.ERROR)


def sheet_table(file: BinaryIO, options: ParseOptions) -> Table:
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
        return RowRecords(
            rows, names, offsets, options, PrecedingRows(lambda: frame.head(offsets[0]))
        )

    return frame.lazy(), records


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
        workbook.load_sheet(one, header_row=None, skip_rows=0, dtypes="string")
        for one in (names if name is None else [name])
    ]
    filled = [sheet for sheet in sheets if sheet.height]
    shown = [sheet for sheet in filled if sheet.visible == "visible"] or filled
    if not shown:
        raise InputError("it is empty.")
    if len(shown) > 1:
        choice = some_of([sheet.name for sheet in shown])
        raise InputError(f"it has the sheets {choice}. Name one with --sheet.")
    return shown[0]
