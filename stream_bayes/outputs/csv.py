"""CSV for a spreadsheet, in which users' text must stay text."""

import csv
import io
import re
from collections.abc import Iterator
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
    lines: dict[str, list[tuple[Row, dict[str, Any]]]] = {
        name: model.write_up() if write_up else [(row, {}) for row in model.rows]
        for name, model in report.models.items()
    }
    beside = list({column: None for some in lines.values() for _, said in some for column in said})
    figures = {name: plain_figures(row_type_of(model)) for name, model in report.models.items()}
    fields = {field: None for some in lines.values() for row, _ in some for field in row.group}
    first = ["model"] * (len(report.models) > 1)
    last = list(dict.fromkeys(figure for some in figures.values() for figure in some))
    headings = [f"by_{field}" if field in (*first, *last, *beside) else field for field in fields]

    def cells(name: str, row: Row, said: dict[str, Any]) -> Iterator[Any]:
        yield from (name for _ in first)
        yield from (row.group.get(field) for field in fields)
        yield from (getattr(row, figure, None) for figure in last)
        yield from map(said.get, beside)

    written = io.StringIO()
    writer = csv.writer(written)
    writer.writerow(map(as_cell, [*first, *headings, *last, *beside]))
    for name, some in lines.items():
        writer.writerows(map(as_cell, cells(name, *line)) for line in some)
    return written.getvalue()


def as_cells(table: pl.DataFrame) -> pl.DataFrame:
    """The table with `as_cell` applied to its headings and its text."""
    texts = table.select(pl.col(pl.String))
    guarded = (pl.Series(one.name, map(as_cell, one.to_list()), pl.String) for one in texts)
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
    return "'" * bool(_FORMULA.match(value)) + _OTHER_SEPARATORS.sub(r"\1'", value)
