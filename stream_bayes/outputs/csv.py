"""CSV for a spreadsheet, in which users' text must stay text."""

import csv
import io
import re
from datetime import datetime
from typing import Any

import polars as pl

from stream_bayes.report import Report, Row
from stream_bayes.selection import plain_figures, row_type_of

# A spreadsheet reads these as the start of a formula, also after spaces and in full width.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
# Where the list separator is one of these, a cell ends there, and the next may be a formula.
_OTHER_SEPARATORS = re.compile(r"([;\t\r\n])(?=[\s\"]*[=+\-@])")


def report_csv(report: Report, *, write_up: bool = False) -> str:
    """A line per row. With several models, the first column names the model.

    A write-up stands alone: it has each model's `write_up` rows, with what is said beside them.
    """
    lines: list[tuple[str, Row, dict[str, Any]]] = []
    figures: dict[str, None] = {}
    for name, model in report.models.items():
        rows = model.write_up() if write_up else [(row, {}) for row in model.rows]
        lines += [(name, row, said) for row, said in rows]
        figures |= dict.fromkeys(plain_figures(row_type_of(model)))
    first = ["model"] if len(report.models) > 1 else []
    fields = dict.fromkeys(field for _, row, _ in lines for field in row.group)
    beside = dict.fromkeys(column for _, _, said in lines for column in said)
    taken = {*first, *figures, *beside}
    headings = [f"by_{field}" if field in taken else field for field in fields]

    written = io.StringIO()
    writer = csv.writer(written)
    writer.writerow(map(as_cell, [*first, *headings, *figures, *beside]))
    for name, row, said in lines:
        cells: list[Any] = [name] if first else []
        cells += map(row.group.get, fields)
        cells += (getattr(row, figure, None) for figure in figures)
        cells += map(said.get, beside)
        writer.writerow(map(as_cell, cells))
    return written.getvalue()


def as_cells(table: pl.DataFrame) -> pl.DataFrame:
    """The table with `as_cell` applied to its headings and its text."""
    texts = table.select(pl.col(pl.String))
    guarded = (pl.Series(text.name, map(as_cell, text.to_list()), pl.String) for text in texts)
    return table.with_columns(guarded).rename(as_cell)


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it.

    >>> as_cell("=1+1"), as_cell("-5"), as_cell(-0.5)
    ("'=1+1", '-5', -0.5)
    """
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str) or _NEGATIVE_NUMBER.fullmatch(value):
        return value
    guarded = _OTHER_SEPARATORS.sub(r"\1'", value)
    return f"'{guarded}" if _FORMULA.match(value) else guarded
