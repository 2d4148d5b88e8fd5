"""A command's results: on stdout, or in a new file.

Users' text is always printed as `Text`, so that it can't become markup.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_bayes.cli.flags import STDOUT
from stream_bayes.errors import ConfigError
from stream_bayes.outputs.table import printable
from stream_bayes.report import ModelReport
from stream_bayes.store.sqlite import create_private

_WIDTH_OF_A_FILE = 1_000


def results() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_FILE, highlight=False)


def print_line(text: str, style: str = "") -> None:
    results().print(Text(printable(text), style))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def listing(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> Table:
    """A plain table, for what is not a report."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for place, heading in enumerate(headings):
        is_count = any(isinstance(row[place], int) for row in rows)
        table.add_column(heading, justify="right" if is_count else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{c:,}" if isinstance(c, int) else printable(c)) for c in row))
    return table


def counted(count: int, noun: str) -> str:
    """Such as `1 row` or `1,200 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rejects_of(model: ModelReport) -> str:
    return f"{counted(model.rejected, 'event')} rejected: {by_frequency(model.rejects)}"


def by_frequency(reasons: Mapping[str, int]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in Counter(reasons).most_common())


@contextmanager
def new_file(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """An existing file is never overwritten."""
    if path == STDOUT:
        yield sys.stdout.buffer
        return
    try:
        with create_private(path) if private else path.open("xb") as file:
            yield file
    except FileExistsError:
        raise ConfigError(f"output: {path} is there already. Name a new file.") from None
    except OSError as error:
        raise ConfigError(f"output: {path} can't be written: {error.strerror}.") from None
