"""The rows of a table whose header a person may have typed."""

from collections.abc import Mapping, Sequence

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.paths import readings_of
from stream_bayes.events.reading import Reading
from stream_bayes.events.records import Decoded, Fault
from stream_bayes.sources.file.pieces import Offsets


class RowRecords(FrameRecords):
    def __init__(
        self,
        frame: pl.DataFrame,
        names: Sequence[str],
        offsets: Offsets,
        reading: Reading,
        faults: Sequence[Fault] = (),
        unread: Mapping[int, bytes] | None = None,
    ) -> None:
        """`unread` has the bytes of the rows that `faults` name."""
        self._names, self._unique = names, _unique(names)
        self._unread = unread or {}
        frame.columns = self._unique
        super().__init__(frame, offsets, reading, faults)

    def decode(self, fields: Sequence[str]) -> Decoded:
        for field in fields:
            self._check_is_one_column(field)
        return super().decode(fields)

    def raw(self, index: int) -> bytes:
        return self._unread.get(index) or super().raw(index)

    def _check_is_one_column(self, field: str) -> None:
        for first, _ in readings_of(field, self._unique):
            pairs = zip(self._names, self._unique, strict=True)
            twins = [unique for name, unique in pairs if name == first]
            if any(not self._frame[first].equals(self._frame[twin]) for twin in twins):
                raise InputError(
                    f'{len(twins)} columns are called "{first}", and they differ. '
                    "Rename all but one in the header."
                )


def _unique(names: Sequence[str]) -> list[str]:
    """A column with no name, or one that is taken, is called after its place."""
    unique: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        if not name or name in unique:
            name = f"{name or 'column'}_{place}"
            while name in names:
                name += "_"
        unique[name] = None
    return list(unique)
