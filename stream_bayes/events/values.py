"""A column as text, numbers or yes and no. Each value is read alone, never by its neighbours."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.records import Mask

NESTED = "\0\0"
"""Starts the JSON text of an object or a list, which no plain text can be mistaken for."""

_DTYPES = {str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
_PLUS = re.compile(r"e(?=[0-9])")

_YES = r"^\s*(?i-u:true|yes|t|y|1|1[.,]00?|1\.0+)\s*$"
_NO = r"^\s*(?i-u:false|no|f|n|0|-?0[.,]0+)\s*$"
# Text without any of these is in NFC already.
_MAY_COMPOSE = r"[^\x00-\u02ff]"
_NOT_CANONICAL = rf"^\s|\s$|^$|\x00|[.,]0+$|[eE]\+|{_MAY_COMPOSE}"
# What programs write for no id. Case is exact where another case is a name: Nan, Nil, Na.
_PLACEHOLDER = (
    r"""^(?:["'(<]?(?:(?i-u:undefined|null|none|unknown|anonymous|not set|#?n/a)"""
    r"""|nil|NIL|NaN|nan|NAN|NA|NaT)["')>]?|\\N|\[object Object\]|-|""|''"""
    r"|\{?0{8}-?0{4}-?0{4}-?0{4}-?0{12}\}?)$"
)
_SAMPLE_ROWS = 200
_CELL = pl.first()


def column_of(values: Sequence[Any], decimal: str | None) -> pl.Series:
    """JSON values, None among them, as a column that means the same whatever else is in the batch.

    A column of one type keeps it. A mixed one becomes text, spelled as a CSV file would spell it.
    """
    # polars refuses anything else in these two types, which saves a look at every value.
    first = next((value for value in values if value is not None), "")
    if type(first) in (str, bool):
        with suppress(TypeError):
            return pl.Series(values, dtype=_DTYPES[type(first)])
    kinds = set(map(type, values)) - {NoneType}
    if len(kinds) == 1 and (dtype := _DTYPES.get(kinds.pop())):
        with suppress(OverflowError, TypeError):  # Past 64 bits, digits are kept as text.
            return pl.Series(values, dtype=dtype)
    mark = decimal or "."
    texts = [
        value
        if type(value) is str or value is None
        else ("true" if value is True else "false" if value is False else _spelled(value, mark))
        for value in values
    ]
    return pl.Series(texts, dtype=pl.String)


def chained(columns: Sequence[pl.Series], decimal: str | None) -> pl.Series:
    """What `column_of` gives for the values of these columns, one after another."""
    filled = [column for column in columns if column.null_count() < len(column)] or columns
    if len({column.dtype for column in filled}) == 1:
        dtype = filled[0].dtype
        alike = [
            column if column.dtype == dtype else pl.Series([None] * len(column), dtype=dtype)
            for column in columns
        ]
        return pl.concat(alike, rechunk=True)
    return column_of([value for column in columns for value in column.to_list()], decimal)


def text_or_hex(value: bytes | None) -> str | None:
    """Bytes that are no text, such as a binary UUID, still tell one id from another."""
    if value is None:
        return None
    try:
        return value.hex() if b"\0" in value else value.decode()
    except UnicodeError:
        return value.hex()


def is_nested(column: pl.Series) -> pl.Series:
    return column.str.starts_with(NESTED)


def merged(columns: Sequence[pl.Series], height: int, decimal: str | None) -> pl.Series:
    """The first value that each row has in any of the columns."""
    filled = [column for column in columns if column.null_count() < height]
    if len(filled) == 1:
        return filled[0]
    values: list[Any] = [None] * height
    for column in reversed(filled):
        cells = column.cast(pl.String) if column.dtype.is_temporal() else column
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        values = [old if new is None else new for old, new in zip(values, cells, strict=True)]
    return column_of(values, decimal)


class Parsed(NamedTuple):
    values: pl.Series
    ambiguous: Mask | None = None
    """The values that were left null because they can be read in two ways."""


def mask_of(flags: pl.Series) -> Mask:
    """Null counts as false."""
    return np.asarray((flags.fill_null(False) if flags.has_nulls() else flags).to_numpy())


def is_canonical(column: pl.Series, decimal: str | None) -> bool:
    """Whether it is text that needs no normalising, and every value is a valid name."""
    if column.dtype != pl.String or decimal == ",":
        return False
    repeats = (
        len(column) > 10 * _SAMPLE_ROWS and 2 * column.head(_SAMPLE_ROWS).n_unique() < _SAMPLE_ROWS
    )
    values = column.unique() if repeats else column
    odd = _CELL.str.contains(_NOT_CANONICAL) | (_CELL.str.len_bytes() > limits.NAME_BYTES)
    return not _apply(values, odd).any()


def presence_of(column: pl.Series, *, canonical: bool) -> Mask:
    """Where `text_of` is not null."""
    may_be_blank = column.dtype == pl.String and not canonical
    # Most texts start with visible ASCII, which is quicker to see.
    if may_be_blank and not ((column >= "!") & (column < "\x7f")).all():
        return mask_of(column.str.contains(r"[^\s\x00]"))
    if column.dtype.is_float():
        return mask_of(column.is_not_nan())
    return mask_of(column.is_not_null()) if column.has_nulls() else np.ones(len(column), np.bool_)


def text_of(column: pl.Series, decimal: str | None) -> pl.Series:
    """One spelling for one value: 1, 1.0 and " 1" are "1". Null where there is nothing."""
    if column.dtype == pl.Boolean or column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype.is_float():
        column, decimal = column.fill_nan(None).cast(pl.String), "."
    text = _composed(column.cast(pl.String))
    canonical = _CELL.str.replace_all("\0", " ", literal=True).str.strip_chars()
    # After the other mark, three zeros may make a thousand.
    zeros = r",0+|\.00?" if decimal == "," else r"\.0+|,00?"
    canonical = canonical.str.replace(rf"^(?:-?(0)|(-?[1-9][0-9]*))(?:{zeros})$", "$1$2")
    if decimal == ",":
        canonical = canonical.str.replace(r"^(-?[0-9]+),([0-9]+|[0-9]+e[+-][0-9]+)$", "$1.$2")
    return _apply(text, pl.when(canonical != "").then(canonical))


def written_of(column: pl.Series, decimal: str | None) -> pl.Series:
    """Text without its surrounding spaces, and a number as a CSV file would spell it."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.replace(".", decimal or ".", literal=True)
    text = _CELL.str.strip_chars()
    return _apply(_composed(column.cast(pl.String)), pl.when(text != "").then(text))


def without_placeholders(text: pl.Series) -> pl.Series:
    """Null in place of `undefined` and its like, which would make many users one."""
    found = text.str.contains(_PLACEHOLDER)
    return text.clone().scatter(found.arg_true(), None) if found.any() else text


@lru_cache(maxsize=10_000)
def name_of(typed: str) -> str:
    """A value that a setting names, spelled as `text_of` spells an event's."""
    column = pl.Series([typed.encode(errors="replace").decode()])
    name: str = text_of(column, None).fill_null("").item()
    return name


def number_of(column: pl.Series, decimal: str | None, *, points_may_group: bool = False) -> Parsed:
    """Finite numbers, and null for the rest. `points_may_group`: 1.234 is in doubt, as 1,234 is."""
    if column.dtype.is_integer():
        return Parsed(column.cast(pl.Float64))
    if column.dtype.is_float():
        # Through text, a 32-bit 0.1 stays 0.1.
        wide = column if column.dtype == pl.Float64 else column.cast(pl.String).cast(pl.Float64)
        return Parsed(_finite(wide))
    text = column.cast(pl.String)
    if decimal == "." or not (decimal or points_may_group):
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count():
            return Parsed(_finite(numbers))
    return _written_numbers(text.str.strip_chars(), decimal, ".," if points_may_group else ",")


def truth_of(column: pl.Series) -> pl.Series:
    """True, false, and null for what is neither."""
    if column.dtype == pl.Boolean:
        return column
    if column.dtype.is_numeric():
        return _apply(column, pl.when((_CELL == 0) | (_CELL == 1)).then(_CELL == 1))
    yes, no = (_CELL.str.contains(pattern) for pattern in (_YES, _NO))
    return _apply(column.cast(pl.String), pl.when(yes | no).then(yes))


def _spelled(value: Any, mark: str) -> str:
    if type(value) is int:
        return str(value)
    text = msgspec.json.encode(value).decode()
    return _PLUS.sub("e+", text).replace(".", mark) if type(value) is float else NESTED + text


def _composed(text: pl.Series) -> pl.Series:
    """An accent that is a character of its own, as macOS writes it, joins its letter."""
    rows = text.str.contains(_MAY_COMPOSE).arg_true()
    return text.clone().scatter(rows, text[rows].str.normalize("NFC")) if len(rows) else text


def _written_numbers(text: pl.Series, decimal: str | None, doubtful_marks: str) -> Parsed:
    """Numbers with a decimal comma, or with their thousands set apart."""
    point = _number_with(".", r"[,\s'’]")
    comma = _number_with(",", r"[.\s'’]")
    if decimal is not None:
        return Parsed(_finite(_apply(text, point if decimal == "." else comma)))
    ambiguous = mask_of(text.str.contains(rf"^[+-]?[1-9][0-9]{{0,2}}[{doubtful_marks}][0-9]{{3}}$"))
    numbers = _apply(text, pl.when(pl.Series(~ambiguous)).then(pl.coalesce(point, comma)))
    return Parsed(_finite(numbers), ambiguous)


def _number_with(mark: str, grouper: str) -> pl.Expr:
    grouped = rf"^[+-]?[1-9][0-9]{{0,2}}(?:{grouper}[0-9]{{3}})+(?:[{mark}][0-9]+)?$"
    digits = (
        pl.when(_CELL.str.contains(grouped))
        .then(_CELL.str.replace_all(grouper, ""))
        .otherwise(_CELL)
    )
    return digits.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)


def _finite(numbers: pl.Series) -> pl.Series:
    if numbers.is_finite().all():
        return numbers
    return _apply(numbers, pl.when(_CELL.is_finite()).then(_CELL))


def _apply(column: pl.Series, expression: pl.Expr) -> pl.Series:
    return column.to_frame().select(expression).to_series()
