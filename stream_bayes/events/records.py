"""What a source hands over: records that are not decoded yet."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


class Rejection(NamedTuple):
    """Why some events of a batch can't be counted.

    A reason is a metric label, so it may name a setting's field but never an event's value.
    """

    reason: str
    mask: Mask


class Decoded(NamedTuple):
    columns: dict[str, pl.Series]
    """A column per field asked for, a row per record, and null where a record lacks the field."""
    rejections: list[Rejection]
    """Records that are unreadable as a whole."""
    points_may_group: bool = False
    """Whether the file's style suggests that a point may separate thousands, as in 1.234."""
    totals: Callable[[], Mask] | None = None
    """Finds a table's rows of totals. It is only called where rows are counts."""
    broken_cells: Mapping[str, list[Rejection]] = {}
    """By field, the rows in which the cell that holds it is unreadable."""

    def rejections_for(self, fields: Iterable[str | None]) -> list[Rejection]:
        """The records that are unreadable as a whole, or in a cell with one of these fields."""
        cells = (one for field in fields if field for one in self.broken_cells.get(field, ()))
        return [*self.rejections, *{one.reason: one for one in cells}.values()]


class Size(NamedTuple):
    records: int
    bytes: int
    """Estimated from the first record."""


class Records(Protocol):
    """A run of records in one format."""

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Where each record starts in its partition, ascending."""

    def size(self) -> Size:
        """Known without decoding, which `offsets` may need in order to find envelopes."""

    def decode(self, fields: Sequence[str]) -> Decoded:
        """Decode these fields only. A bad record fails alone."""

    def raw(self, index: int) -> bytes:
        """One record, in a form that can be mended and sent again."""

    def sample(self, most: int) -> list[dict[str, Any]]:
        """The first readable records, whole, with nested fields under their dotted paths."""
