"""Finding a table's separator and header, below whatever title it was saved with."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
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
    separator: str
    names: list[str]
    """One for each cell that a row may have."""
    needed: int
    """The cells that a row must have: unnamed columns at the end may be left out."""
    end: int
    """Where the rows begin in the text, in bytes."""


class _TextRow(NamedTuple):
    cells: list[str]
    start: int
    end: int


class _Candidate(NamedTuple):
    """The table that one candidate separator gives."""

    separator: str
    header: _TextRow
    below: list[_TextRow]

    @property
    def fitting(self) -> list[_TextRow]:
        least, most = filled_width(self.header.cells), len(self.header.cells)
        return [
            row for row in self.below if len(row.cells) >= least and filled_width(row.cells) <= most
        ]

    @property
    def score(self) -> tuple[int, int]:
        return len(self.fitting), -self.header.start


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
    candidates = [table for table in tables if separator or _is_plausible(table)]
    is_early = not final and head.count("\n") < _FEW_LINES
    if is_early and (head.count('"') % 2 or (not candidates and set(head) & set(SEPARATORS))):
        return None
    best = _best(candidates) or _read_with(head, skipped, _NO_SEPARATOR)
    if best is None or not (best.below or final):
        return None
    cells = best.header.cells
    # Some programs end every row with a separator, but not the header.
    spare = max(len(best.fitting[0].cells) - len(cells), 0) if best.fitting else 0
    names = [cell.strip() for cell in cells] + [""] * spare
    return Header(best.separator, names, filled_width(cells), len(head[: best.header.end].encode()))


def header_index(rows: Sequence[Sequence[str]], lines: Sequence[str] = ()) -> int:
    """The first row that is about as wide as most are, unless it is plainly a title.

    `lines` are the rows as they were written.
    """
    filled = [index for index, row in enumerate(rows) if filled_width(row)]
    widths = Counter(width for row in rows if (width := filled_width(row)) > 1)
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    is_double_spaced = len(filled) > 2 and all(index + 1 not in filled for index in filled)
    prose = [index for index, line in enumerate(lines) if ", " in line and '"' not in line]
    for place, index in enumerate(filled):
        row, below = rows[index], [rows[later] for later in filled[place + 1 :]]
        cells, width = sum(bool(cell.strip()) for cell in row), filled_width(row)
        stands_apart = (
            (index + 1 not in filled and not is_double_spaced)
            or (index in prose and 2 * len(prose) <= len(filled))
            or _has_figure(row)
            or any(map(_CAPTION.search, row))
        )
        if (stands_apart or any(" " in cell.strip() for cell in row)) and any(
            _heads(below[n], below[n + 1 :], or_words=stands_apart) for n in range(len(below[:3]))
        ):
            continue
        is_wide = width >= usual and 2 * cells >= usual
        tops_figures = cells > 1 and not stands_apart and below and _has_figure(below[0])
        if is_wide or (tops_figures and 2 * width >= usual):
            return index
    return filled[0]


def _heads(row: Sequence[str], below: Sequence[Sequence[str]], *, or_words: bool) -> bool:
    """Whether a row is all names, one of them over figures, or over categories or sentences."""
    whole = (other for other in below if len(other) >= len(row))
    columns = [(cell, under) for cell, *under in zip(row, *whole, strict=False) if cell.strip()]
    if _has_figure(row) or any(cell in under for cell, under in columns):
        return False
    or_words &= max(map(len, row)) <= _LONGEST_NAME
    return any(
        all(_has_figure([value]) for value in under)
        or (or_words and min(Counter(under).values()) > 1)
        or (or_words and " " not in cell and 2 * sum(" " in text for text in under) > len(under))
        for cell, under in columns
        if under and not _NO_VALUE.fullmatch(cell)
    )


def filled_width(cells: Sequence[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def _has_figure(cells: Sequence[str]) -> bool:
    return any(_FIGURE.fullmatch(cell.strip()) for cell in cells)


def _read_with(head: str, skipped: int, separator: str) -> _Candidate | None:
    rows = dropwhile(lambda row: not filled_width(row.cells), _rows(head, skipped, separator))
    seen = list(islice(rows, ROWS_SEEN))
    filled = [index for index, row in enumerate(seen) if filled_width(row.cells)]
    if not filled:
        return None
    header = header_index([row.cells for row in seen], [head[row.start : row.end] for row in seen])
    return _Candidate(separator, seen[header], [seen[index] for index in filled if index > header])


def _rows(head: str, start: int, separator: str) -> Iterator[_TextRow]:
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
        yield _TextRow(cells, begun, end)


def _is_plausible(candidate: _Candidate) -> bool:
    cells = candidate.header.cells
    if len(cells) < 2 or not candidate.header.start:
        return len(cells) > 1
    if all(_has_figure([cell]) for cell in cells):
        return False  # One column of numbers with decimal commas.
    return 2 * len(candidate.fitting) >= max(len(candidate.below), 1)


def _best(candidates: list[_Candidate]) -> _Candidate | None:
    ranked = sorted(candidates, key=lambda candidate: candidate.score, reverse=True)
    if len(ranked) > 1 and ranked[0].score == ranked[1].score and ranked[0].below:
        first, second = (repr(candidate.separator) for candidate in ranked[:2])
        raise InputError(
            f"both {first} and {second} could separate its columns. Say which: --separator {first}."
        )
    return ranked[0] if ranked else None
