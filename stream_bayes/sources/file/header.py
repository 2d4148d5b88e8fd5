"""Finding a table's separator and header, below whatever title it was saved with."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from stream_bayes.errors import InputError

SEPARATORS = ",;\t|"
ROWS_SEEN = 100

_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# No text holds it, so it splits nothing: the separator of a table with one column.
_NO_SEPARATOR = "\x1f"


class Header(NamedTuple):
    separator: str
    names: list[str]
    """One for each cell that a row may have."""
    needed: int
    """The cells that a row must have: unnamed columns at the end may be left out."""
    start: int
    end: int
    """The header's place in the text, in bytes."""


class _Row(NamedTuple):
    cells: list[str]
    start: int
    end: int


class _Reading(NamedTuple):
    """A table as one separator would have it."""

    separator: str
    header: _Row
    below: list[_Row]

    @property
    def fitting(self) -> list[_Row]:
        least, most = filled_width(self.header.cells), len(self.header.cells)
        return [
            row for row in self.below if len(row.cells) >= least and filled_width(row.cells) <= most
        ]

    @property
    def merit(self) -> tuple[int, int]:
        return len(self.fitting), -self.header.start


def find_header(head: str, separator: str | None, final: bool) -> Header | None:
    """The header among the first whole lines, or None until there are enough to tell."""
    skipped = 0
    if hint := _HINT.match(head):
        separator, skipped = separator or hint[1], hint.end()
    readings = [
        reading
        for one in separator or SEPARATORS
        if (reading := _read_with(head, skipped, one)) and _is_plausible(reading, bool(separator))
    ]
    best = _best(readings) or _read_with(head, skipped, _NO_SEPARATOR)
    if best is None or not (best.below or final):
        return None
    cells = best.header.cells
    # Some programs end every row with a separator, but not the header.
    spare = max(len(best.fitting[0].cells) - len(cells), 0) if best.fitting else 0
    start, end = (len(head[:place].encode()) for place in best.header[1:])
    return Header(
        best.separator,
        [cell.strip() for cell in cells] + [""] * spare,
        filled_width(cells),
        start,
        end,
    )


def header_index(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as wide as most are. Narrower ones above it are a title."""
    widths = [filled_width(row) for row in rows]
    usual = max(Counter(widths).items(), key=lambda seen: (seen[1], seen[0]))[0]
    for index, row in enumerate(rows):
        filled = sum(bool(cell.strip()) for cell in row)
        if widths[index] >= usual and 2 * filled >= usual:
            return index
        if filled > 1 and widths[index] + 1 >= usual and _names_numbers(row, rows[index + 1 :]):
            return index
    return 0


def _names_numbers(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the next row is data, so that this one is the header even if it is narrower."""
    return bool(below) and _has_number(below[0]) and not _has_number(row)


def filled_width(cells: Sequence[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def _has_number(cells: Sequence[str]) -> bool:
    return any(_NUMBER.fullmatch(cell.strip()) for cell in cells)


def _read_with(head: str, skipped: int, separator: str) -> _Reading | None:
    rows = list(islice(_rows(head, skipped, separator), ROWS_SEEN))
    if not rows:
        return None
    index = header_index([row.cells for row in rows])
    return _Reading(separator, rows[index], rows[index + 1 :])


def _rows(head: str, start: int, separator: str) -> Iterator[_Row]:
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(head, start):
            end = line.end()
            yield line[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    while end < len(head):
        begun = end
        try:
            cells = next(reader)
        except csv.Error:
            continue
        if filled_width(cells):
            yield _Row(cells, begun, end)


def _is_plausible(reading: _Reading, named: bool) -> bool:
    if named:
        return True
    cells = reading.header.cells
    if reading.header.start and all(_NUMBER.fullmatch(cell.strip()) for cell in cells):
        return False  # One column of numbers with decimal commas.
    is_first = not reading.header.start
    return len(cells) > 1 and (is_first or 2 * len(reading.fitting) >= len(reading.below))


def _best(readings: list[_Reading]) -> _Reading | None:
    ranked = sorted(readings, key=lambda reading: reading.merit, reverse=True)
    if len(ranked) > 1 and ranked[0].merit == ranked[1].merit and ranked[0].below:
        one, other = (repr(reading.separator) for reading in ranked[:2])
        raise InputError(
            f"both {one} and {other} could separate its columns. Say which: --separator {one}."
        )
    return ranked[0] if ranked else None
