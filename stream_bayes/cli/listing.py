"""Plain tables, for what is not a report. Users' text is `Text`, so it can't become markup."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from stream_bayes.outputs.table import printable


def listing(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> Table:
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for place, heading in enumerate(headings):
        is_count = any(isinstance(row[place], int) for row in rows)
        table.add_column(heading, justify="right" if is_count else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{c:,}" if isinstance(c, int) else printable(c)) for c in row))
    return table
