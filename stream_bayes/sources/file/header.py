"""Finding a table's separator and header, below whatever title it was saved with."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import dropwhile, islice
from typing import NamedTuple

from stream_bayes.errors import InputError

SEPARATORS = ",;\t|"
ROWS_SEEN = 100
_FEW_LINES = 8
_LONGEST_NAME = 40

_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_FIGURE = re.compile(r"[-+]?[0-9][-+0-9.,/: TZ]*|true|false|yes|no", re.IGNORECASE)
_CAPTION = re.compile(r"^#|:(?:\s|$)|\s(?:19|20)[0-9]{2}\b")
_NO_VALUE = re.compile(r"\W*(?:n/?a|nan|null|none)?\W*", re.IGNORECASE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# No text holds it, so it splits nothing: the separator of a table with one column.
_NO_SEPARATOR = "\x1f"


class Header(NamedTuple):
    names: list[str]
    """One for each cell that a row may have."""
    separator: str = ""
    needed: int = 0
    """The cells that a row must have: unnamed columns at the end may be left out."""
    end: int = 0
    """Where the rows begin in the text, in bytes."""


class _Candidate(NamedTuple):
    """The table that one separator gives."""

    header: Header
    start: int
    rows: int
    fitting: int
    """The rows that are as wide as the header."""
    is_plausible: bool


@lru_cache(maxsize=1)  # A new file is opened twice: to look for an overlap, and to read it.
def find_header(head: str, separator: str | None, final: bool) -> Header | None:
    """The header among the first whole lines, or None until there are enough to tell."""
    skipped = 0
    if hint := _HINT.match(head):
        separator, skipped = separator or hint[1], hint.end()
        if not separator.isascii() or separator in '"\r':
            raise InputError(
                f"its separator is {separator!r}. Save it with one ASCII character, such as ';'."
            )
    marks = separator or [mark for mark in SEPARATORS if mark in head]
    tables = filter(None, (_read_with(head, skipped, mark) for mark in marks))
    found = [table for table in tables if separator or table.is_plausible]
    is_early = not final and head.count("\n") < _FEW_LINES
    if is_early and (head.count('"') % 2 or (not found and set(head) & set(SEPARATORS))):
        return None
    found.sort(key=lambda table: (-table.fitting, table.start))
    best = found[0] if found else _read_with(head, skipped, _NO_SEPARATOR)
    if best is None or not (best.rows or final):
        return None
    if best.rows and found[1:] and (found[1].fitting, found[1].start) == (best.fitting, best.start):
        first, second = (repr(table.header.separator) for table in found[:2])
        raise InputError(
            f"both {first} and {second} could separate its columns. Say which: --separator {first}."
        )
    return best.header


def header_index(rows: Sequence[Sequence[str]], lines: Sequence[str] = ()) -> int:
    """The first row that is about as wide as most are, unless it is plainly a title.

    `lines` are the rows as they were written.
    """
    filled = {index: width for index, row in enumerate(rows) if (width := filled_width(row))}
    widths = Counter(width for width in filled.values() if width > 1)
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    is_double_spaced = len(filled) > 2 and all(index + 1 not in filled for index in filled)
    prose = [index for index, line in enumerate(lines) if ", " in line and '"' not in line]
    for index, width in filled.items():
        row, below = rows[index], [rows[later] for later in filled if later > index]
        cells = sum(bool(cell.strip()) for cell in row)
        signs_of_title = (
            (index + 1 not in filled and not is_double_spaced)
            + (index in prose and 2 * len(prose) <= len(filled))
            + (_has_figure(row) or any(map(_CAPTION.search, row)))
        )
        if (signs_of_title or any(" " in cell.strip() for cell in row)) and any(
            _heads(below[n], below[n + 1 :], signs_of_title) for n in range(len(below[:3]))
        ):
            continue
        is_wide = width >= usual and 2 * cells >= usual
        tops_figures = cells > 1 and not signs_of_title and below and _has_figure(below[0])
        if is_wide or (tops_figures and 2 * width >= usual):
            return index
    return min(filled)


def _heads(row: Sequence[str], below: Sequence[Sequence[str]], signs_of_title: int) -> bool:
    """Whether a row is all names, and one of them is over figures.

    Below one sign of a title, it may be over categories or sentences. Below two, over anything.
    """
    whole = (other for other in below if len(other) >= len(row))
    columns = [(cell, under) for cell, *under in zip(row, *whole, strict=False) if cell.strip()]
    if _has_figure(row) or any(cell in under for cell, under in columns):
        return False
    signs = signs_of_title if max(map(len, row)) <= _LONGEST_NAME else 0
    return any(
        signs > 1
        or all(_has_figure([value]) for value in under)
        or (signs and min(Counter(under).values()) > 1)
        or (signs and " " not in cell and 2 * sum(" " in text for text in under) > len(under))
        for cell, under in columns
        if under and not _NO_VALUE.fullmatch(cell)
    )


def filled_width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _has_figure(cells: Sequence[str]) -> bool:
    return any(_FIGURE.fullmatch(cell.strip()) for cell in cells)


def _read_with(head: str, skipped: int, separator: str) -> _Candidate | None:
    seen = dropwhile(lambda row: not filled_width(row[0]), _rows(head, skipped, separator))
    if not (first := list(islice(seen, ROWS_SEEN))):
        return None
    rows = [cells for cells, _, _ in first]
    index = header_index(rows, [head[start:end] for _, start, end in first])
    (cells, start, end), below = first[index], list(filter(filled_width, rows[index + 1 :]))
    needed = filled_width(cells)
    fitting = [row for row in below if len(row) >= needed and filled_width(row) <= len(cells)]
    # Some programs end every row with a separator, but not the header.
    spare = len(fitting[0]) - len(cells) if fitting else 0
    names = [cell.strip() for cell in cells] + [""] * spare
    # One column of numbers with decimal commas has a first line too, and two cells below it.
    is_table = 2 * len(fitting) >= max(len(below), 1) and not all(_has_figure([c]) for c in cells)
    header = Header(names, separator, needed, len(head[:end].encode()))
    is_plausible = len(cells) > 1 and (not start or is_table)
    return _Candidate(header, start, len(below), len(fitting), is_plausible)


def _rows(head: str, start: int, separator: str) -> Iterator[tuple[list[str], int, int]]:
    """Each row's cells, start and end."""
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(head, start):
            end = line.end()
            yield line[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    while (begun := end) < len(head):
        with suppress(csv.Error):
            yield next(reader), begun, end
