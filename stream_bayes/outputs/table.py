"""A report as tables for a terminal. Users' text is always `Text`, so it can't become markup."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.table import Table as Grid
from rich.text import Text

from stream_bayes.report import (
    NO_VALUE,
    Figure,
    ModelReport,
    Part,
    Report,
    Row,
    Table,
    declarations,
)

MOST_ROWS = 200
_NOTHING = "–"
_BAR = 10
VERDICT_STYLES = {
    **dict.fromkeys(("better", "ship"), "bold green"),
    **dict.fromkeys(("worse", "roll_back"), "bold red"),
    "blocked": "bold yellow",
}
_STYLES = VERDICT_STYLES | dict.fromkeys(("low", "high", "volume", "silent"), "bold red")
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_UNBOUNDED = 100_000
_Part = TypeVar("_Part", bound=Part)


def printable(text: str) -> str:
    """Text with the characters that would command a terminal spelled out."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def bar_of(share: float) -> str:
    filled = round(share * _BAR)
    return "█" * filled + "░" * (_BAR - filled)


@dataclass(frozen=True)
class ReportTables:
    """A rich renderable."""

    report: Report
    most_rows: int = MOST_ROWS
    others: str = "which --json has"
    """Where to find the rows that don't fit."""
    as_review: bool = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for place, (name, model) in enumerate(self.report.models.items()):
            if place:
                yield Text()
            yield Text.assemble((printable(name), "bold"), f"  {_events(model)}")
            is_whole = not (model.sorted_by or model.rows_left_out)
            tables = model.review if self.as_review else model.tables
            for table in tables() if is_whole else [model.ranking()]:
                yield Text(f"\n{printable(table.title)}" if table.title else "", "bold")
                yield from self._fitted(table, console, options)
                yield from (Text(printable(note)) for note in table.notes)
            for warning in model.warnings:
                yield Text(f"Warning: {printable(warning)}", "yellow")

    def _fitted(self, table: Table, console: Console, options: ConsoleOptions) -> RenderResult:
        most = self.most_rows
        parts = table.parts[:most] if table.in_order else largest(table.parts, most)
        if not parts:
            return
        roomy = options.update_width(_UNBOUNDED)
        grid = _grid(table, parts, narrow=False)
        if console.measure(grid, options=roomy).maximum > options.max_width:
            grid = _grid(table, parts, narrow=True)
        # Better that a terminal wraps a line than that a figure is cut short.
        for line in console.render_lines(grid, roomy, pad=False):
            yield from line
            yield Segment.line()
        if hidden := len(table.parts) - len(parts):
            which = "more" if table.in_order else "smaller"
            yield Text(f"… and {hidden:,} {which} rows, {self.others}.")


def _events(model: ModelReport) -> str:
    counts = {"rejected": model.rejected, "not for it": model.skipped, "repeated": model.duplicates}
    others = [f"{count:,} {what}" for what, count in counts.items() if count]
    return ", ".join(["1 event" if model.events == 1 else f"{model.events:,} events", *others])


def largest(parts: Sequence[_Part], most: int) -> list[_Part]:
    """Those with most trials, in their order."""
    by_size = sorted(range(len(parts)), key=lambda place: -parts[place].size)
    return [parts[place] for place in sorted(by_size[:most])]


def _grid(table: Table, parts: Sequence[Part], *, narrow: bool) -> Grid:
    grid = Grid(box=None, pad_edge=False, header_style="dim", padding=(0, 0 if narrow else 1, 0, 1))
    columns = list(_columns(table, parts, narrow=narrow))
    for heading, cells, is_text in columns:
        widest = max(cell.cell_len for cell in cells)
        folded = "\n".join(heading.rsplit(" ", 1)) if narrow and len(heading) > widest else heading
        grid.add_column(Text(printable(folded)), justify="left" if is_text else "right")
    for row in zip(*(cells for _, cells, _ in columns), strict=True):
        grid.add_row(*row)
    return grid


def _columns(
    table: Table, parts: Sequence[Part], *, narrow: bool
) -> Iterator[tuple[str, list[Text], bool]]:
    groups = [part.group for part in parts if isinstance(part, Row)]
    for field in groups[0] if groups else ():
        if field not in table.in_title:
            names = [group[field] for group in groups]
            yield field, [Text(NO_VALUE, "dim") if n is None else _word(n) for n in names], True
    declared, decimals = declarations(type(parts[0])), _decimals(table, parts)
    for column in table.columns:
        fields = (column,) if isinstance(column, str) else column
        figure, heading = declared.get(fields[0]), fields[0].replace("_", " ")
        if not isinstance(figure, Figure):
            yield heading, [_word(getattr(part, fields[0])) for part in parts], True
            continue
        ends = [
            [_cell(part, field, figure, decimals, bar=not narrow) for part in parts]
            for field in fields
        ]
        is_signed = figure.unit == "difference" or any(low.startswith("-") for low in ends[0])
        joined = _joined(ends, " to " if is_signed else " – ")
        heading = figure.heading or heading
        if figure.unit == "difference" and any(part.is_share for part in parts):
            heading += ", points"
        yield heading, [Text(c, _STYLES.get(c, "")) for c in joined], figure.unit == "word"


def _joined(ends: list[list[str]], joint: str) -> list[str]:
    if len(ends) == 1:
        return ends[0]
    width = max(map(len, ends[1]))
    pairs = zip(*ends, strict=True)
    return [low if low == _NOTHING else low + joint + high.rjust(width) for low, high in pairs]


def _word(value: str | Sequence[str]) -> Text:
    text = value if isinstance(value, str) else ", ".join(value)
    return Text(printable(text).replace("\n", "\\n"))  # A break would look like another row.


def _decimals(table: Table, parts: Sequence[Part]) -> int:
    """Enough decimals, of a percentage or an amount, to give the narrowest interval two digits."""
    intervals = [("low", "high"), *(pair for pair in table.columns if not isinstance(pair, str))]
    widths = [
        (100 if part.is_share else 1) * (getattr(part, high) - getattr(part, low))
        for low, high in intervals
        for part in parts
        if getattr(part, low, None) is not None and getattr(part, high) is not None
    ]
    narrowest = min((width for width in widths if width > 0), default=1)
    return min(max(1 - math.floor(math.log10(narrowest)), 1), 8)


def _cell(part: Part, field: str, figure: Figure, decimals: int, *, bar: bool) -> str:
    if (value := getattr(part, field)) is None:
        return _NOTHING
    match figure.unit:
        case "count":
            return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"
        case "amount" | "rate" | "difference" | "change":
            return _measured(value, figure.unit, decimals, is_share=part.is_share)
        case "chance":
            return ">99.9%" if value > 0.999 else "<0.1%" if value < 0.001 else f"{value:.1%}"
        case "weight":
            digits = 1 if 0 < value < 0.0995 else 0
            share = "<0.1%" if 0 < value < 0.001 else f"{value:.{digits}%}"
            return f"{bar_of(value)} {share:>5}" if bar else share
        case "word" if isinstance(value, datetime):
            return f"{value:%F %T}".removesuffix(":00")
        case "number":
            return f"{value:,.3f}"
    if isinstance(value, list):
        value = ", ".join(value) or _NOTHING
    return printable(str(value))


def _measured(value: float, unit: str, decimals: int, *, is_share: bool) -> str:
    if unit == "amount":
        return f"{value:,.2f}" if value % 1 else f"{value:,.0f}"
    if unit == "change":
        return f"{value:+,.1%}"
    if not is_share:
        sign = "+" if unit == "difference" else ""
        return f"{value:{sign},.{max(decimals, 2)}f}"
    if unit == "difference":
        return f"{100 * max(min(value, 1), -1):+.{decimals}f}"
    return f"{value:.{decimals}%}"
