"""Kafka records: a value in JSON or Avro, with the key, the headers and the timestamp as fields."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_bayes.events.avro import AvroValues
from stream_bayes.events.cells import column_of
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.reading import Reading
from stream_bayes.events.records import Decoded

KEY, HEADERS, TIMESTAMP = "$key", "$headers", "$timestamp"

Headers = Iterable[tuple[str, bytes | None]] | None


class Metadata(NamedTuple):
    """Each gives an item per record, and is called only if a field needs it."""

    message_keys: Callable[[], Sequence[bytes | None]]
    headers: Callable[[], Sequence[Headers]]
    timestamps: Callable[[], Sequence[int | None]]
    """In milliseconds; None or negative where a record has none."""


class MessageRecords:
    def __init__(
        self,
        values: Sequence[bytes | None],
        offsets: ArrayLike,
        reading: Reading,
        metadata: Metadata,
        avro: AvroValues | None = None,
    ) -> None:
        """With `avro`, this raises UnavailableError while the registry is away."""
        self._reading, self._metadata, self._avro = reading, metadata, avro
        lines: list[Any] = list(values)
        unread: dict[int, str] = {}
        if not all(lines):
            unread = {row: "tombstone" for row, value in enumerate(lines) if value is None}
            lines = [value or b"" for value in lines]
        if avro is not None:
            lines, not_avro = avro.as_json(lines)
            unread |= not_avro
        self._values = JsonRecords(lines, offsets, reading, unread)
        self._keys: list[bytes | None] | None = None

    @property
    def offsets(self) -> NDArray[np.int64]:
        return self._values.offsets

    def decode(self, fields: Sequence[str]) -> Decoded:
        outside = [field for field in fields if _is_metadata(field)]
        columns, faults = self._values.decode([field for field in fields if field not in outside])
        for field in outside:
            column = self._column(field)
            origins = self._values.origins
            columns[field] = column if origins is None else column[origins]
        return Decoded(columns, faults)

    def raw(self, index: int) -> bytes:
        return self._values.raw(index)

    def sample(self, most: int) -> list[dict[str, Any]]:
        return self._values.sample(most)

    def _column(self, field: str) -> Any:
        name, _, rest = field.partition(".")
        if name == TIMESTAMP:
            stamps = self._metadata.timestamps()
            return column_of([None if ms is None or ms < 0 else ms for ms in stamps], None)
        if name == HEADERS:
            found = [dict(headers or ()).get(rest) for headers in self._metadata.headers()]
            return column_of([_text(value) for value in found], None)
        return column_of([_text(key) for key in self._metadata.message_keys()], None)


def _is_metadata(field: str) -> bool:
    return field in (KEY, TIMESTAMP) or field.startswith((f"{KEY}.", f"{HEADERS}."))


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="backslashreplace")
