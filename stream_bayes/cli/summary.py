"""A one-screen summary of a report, shown live when its full tables would not fit."""

from collections.abc import Iterator, Sequence
from typing import cast

from rich.console import Group
from rich.table import Table
from rich.text import Text

from stream_bayes.cli.report_output import rejects_of
from stream_bayes.models.operator import subject_of
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.outputs.table import VERDICT_STYLES, bar_of, largest, printable
from stream_bayes.report import NO_VALUE, Report
from stream_bayes.selection import row_type_of

_HEADINGS = ("trials", "MLE", "MAP", "prior's weight", "verdict")
_WIDTH_OF_FIGURES = 54
_LEAST_NAME_WIDTH = 12
_SENTENCES = 3


def summary(report: Report, height: int, width: int) -> Group:
    rates, notes = {}, []
    for name, model in report.models.items():
        lines = model.headlines(name)
        if model.summarizes_rows and issubclass(row_type_of(model), RateRow):
            rates[name] = cast("Sequence[RateRow]", model.rows)
        elif model.summarizes_rows:  # Its figures don't fit the grid's columns.
            shown = largest(model.rows, _SENTENCES)
            lines += [(subject_of(name, row.group), row.sentence()) for row in shown]
        notes += [_headline(*line) for line in lines]
    notes = [*notes, *_warnings(report)][: height // 3]
    if not rates:
        return Group(*notes)
    # The headings, a blank line, and the count of what is left out.
    most = _rows_each([len(rows) for rows in rates.values()], height - len(notes) - 3)
    grid = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 0, 0, 2))
    grid.add_column(no_wrap=True, max_width=max(width - _WIDTH_OF_FIGURES, _LEAST_NAME_WIDTH))
    for heading in _HEADINGS:
        grid.add_column(heading, justify="left" if heading == "verdict" else "right", no_wrap=True)
    for name, rows in rates.items():
        for row in largest(rows, most):
            grid.add_row(_name(name, row), *_figures(row))
        if not rows:
            grid.add_row(_line(name, "bold"), "0")
    hidden = sum(max(len(rows) - most, 0) for rows in rates.values())
    return Group(grid, *[_line(f"… and {hidden:,} smaller rows", "dim")] * bool(hidden), "", *notes)


def _rows_each(sizes: Sequence[int], room: int) -> int:
    """The most rows that a model may show. Small models leave their room to the large."""
    fitting = (most for most in range(room, 1, -1) if sum(min(n or 1, most) for n in sizes) <= room)
    return next(fitting, 1)


def _name(model: str, row: RateRow) -> Text:
    values = [NO_VALUE if value is None else value for value in row.group.values()]
    if row.own_labels and values[0] == model:
        del values[0]  # An experiment with no name of its own has its model's.
    return Text.assemble(_line(model, "bold"), " ", _line(" ".join(values)))


def _figures(row: RateRow) -> list[str | Text]:
    weight = f"{bar_of(row.prior_weight or 0)} {_percent(row.prior_weight, 0):>4}"
    estimates = (
        f"{_percent(value):>6}" if row.is_share or value is None else f"{value:>6,.2f}"
        for value in (row.mle, row.map)
    )
    flag = row.flag or ""
    state = Text(flag, "bold red" if flag.isupper() else VERDICT_STYLES.get(flag, ""))
    return [f"{row.trials:,}", *estimates, weight, state]


def _headline(subject: str, text: str) -> Text:
    return Text.assemble(
        _line(subject, "bold"), " ", _line(text), no_wrap=True, overflow="ellipsis"
    )


def _warnings(report: Report) -> Iterator[Text]:
    for name, model in report.models.items():
        rejects = [rejects_of(report, name)] if model.rejected else []
        yield from (_line(f"{name}: {one}", "yellow") for one in [*rejects, *model.warnings])


def _percent(share: float | None, decimals: int = 1) -> str:
    return "–" if share is None else f"{share:.{decimals}%}"


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text).replace("\n", "\\n"), style, no_wrap=True, overflow="ellipsis")
