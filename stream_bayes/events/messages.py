"""Kafka records: a value in JSON or Avro, with the key, the headers and the timestamp as fields."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple, cast

import msgspec
import polars as pl
from numpy.typing import ArrayLike

from stream_bayes.events.avro import AvroValues, is_framed
from stream_bayes.events.cells import column_of, text_or_hex
from stream_bayes.events.json_records import JsonRecords, flattened_events
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import flattened, value_at
from stream_bayes.events.records import Decoded
from stream_bayes.events.sizes import past_limits

KEY, HEADERS, TIMESTAMP = "$key", "$headers", "$timestamp"
_METADATA = (KEY, HEADERS, TIMESTAMP)

Headers = Iterable[tuple[str, bytes | None]] | None


class RecordMetadata(NamedTuple):
    """Each gives an item per record, and is called only if a field needs it."""

    message_keys: Callable[[], Sequence[bytes | None]]
    headers: Callable[[], Sequence[Headers]]
    timestamps: Callable[[], Sequence[int | None]]
    """In milliseconds; None or negative where a record has none."""


def is_metadata(field: str) -> bool:
    return field.partition(".")[0] in _METADATA


class MessageRecords(JsonRecords):
    def __init__(
        self,
        values: Sequence[bytes | None],
        offsets: ArrayLike,
        options: ParseOptions,
        metadata: RecordMetadata,
        avro: AvroValues | None = None,
    ) -> None:
        """With `avro`, this and `decode` raise UnavailableError while the registry is down."""
        self._metadata, self._avro = metadata, avro
        lines = cast("Sequence[bytes]", values)
        unread: dict[int, str] = {}
        if not all(values):
            unread = {row: "tombstone" for row, value in enumerate(values) if value is None}
            lines = [value or b"" for value in values]
        if avro is not None:
            lines, not_avro = avro.as_json(lines)
            unread |= not_avro
        super().__init__(lines, offsets, options, unread)

    def decode(self, fields: Sequence[str]) -> Decoded:
        outside = [field for field in fields if is_metadata(field)]
        decoded = super().decode([field for field in fields if field not in outside])
        for field in outside:
            part = field.partition(".")[0]
            values = self._metadata_of(part)
            if field != part:
                values = [value_at({part: value}, field) for value in values]
            column = column_of(values, self._options.decimal)
            if field == TIMESTAMP:
                column = column.cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
            decoded.columns[field] = column if self._origins is None else column[self._origins]
        return decoded

    def sample(self, most: int) -> list[dict[str, Any]]:
        self._settle()
        parts = {part: self._metadata_of(part) for part in _METADATA}
        events = []
        for row, event in islice(flattened_events(self._lines, self._unread), most):
            origin = row if self._origins is None else self._origins[row]
            own = {part: values[origin] for part, values in parts.items() if values[origin]}
            events.append(event | flattened(own))
        return events

    def _metadata_of(self, part: str) -> Sequence[Any]:
        if part == TIMESTAMP:
            return [None if ms is None or ms < 0 else ms for ms in self._metadata.timestamps()]
        if part == HEADERS:
            return [
                {name: text_or_hex(value) for name, value in headers or ()}
                for headers in self._metadata.headers()
            ]
        return [self._key(key) for key in self._metadata.message_keys()]

    def _key(self, key: bytes | None) -> Any:
        if self._avro is not None and key is not None and is_framed(key):
            [line], unread = self._avro.as_json([key], "key")
            if not unread and not past_limits([line]):
                return msgspec.json.decode(line)
        return text_or_hex(key)
