"""Kafka's record batches, split with numpy, so that a record needs no object of its own.

The format is at https://kafka.apache.org/documentation/#recordbatch. A record starts with its
length, so one batch can only be walked in order. But a fetch holds many batches, and step k reads
the k-th record of all of them at once.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from cramjam import lz4
from crc32c import crc32c
from kafka import codec
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from zlib_ng import gzip_ng
from zstandard import ZstdDecompressor

from stream_bayes.errors import SourceError
from stream_bayes.events.messages import Headers, RecordMetadata
from stream_bayes.events.records import Lines, Mask, Offsets

MOST_BYTES = 30 * 2**20
"""What a run of records may be decompressed to, unless it is one batch."""

_HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("base_timestamp", ">i8"),
        ("max_timestamp", ">i8"),
        ("producer_id", ">i8"),
        ("producer_epoch", ">i2"),
        ("base_sequence", ">i4"),
        ("count", ">i4"),
    ]
)
_LENGTH_AND_MAGIC = struct.Struct(">8xi4xB")
_LENGTH_FROM, _CRC_FROM = 12, 21
_MAGIC = 2
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_SHORTEST_RECORD = 7
# The frame that Java and librdkafka write: this start, each block after its size, and four zeros.
_LZ4, _LZ4_START, _LZ4_BYTES = 3, bytes.fromhex("04224d18604082"), 2**16
_LZ4_FRAMING, _LZ4_BLOCK = 15, slice(11, -4)
_MORE, _VARINT_BITS, _VARLONG_BITS = 0x80, 35, 70
# With fewer batches than this, a step of numpy costs more than a loop over their records.
_FEW_BATCHES = 64

_BAD_CHECKSUM = "its checksum is wrong"
_BAD_LENGTHS = "its records don't fit their lengths"
_BAD_OFFSETS = "its offsets are out of order"

Codes = NDArray[np.uint8]
BatchHeaders = NDArray[np.void]


class CorruptBatchError(SourceError):
    """Says what is wrong with a batch."""


class FetchResult(NamedTuple):
    """A run of one partition's committed records."""

    end: int
    """The next offset to fetch. Transaction markers and aborted records move it too."""
    offsets: Offsets
    values: Lines | Sequence[bytes | None]
    metadata: RecordMetadata

    @property
    def size(self) -> int:
        if isinstance(self.values, Lines):
            return len(self.values.text)
        return sum(map(len, filter(None, self.values)))


def no_records(end: int) -> FetchResult:
    return FetchResult(end, np.empty(0, np.int64), [], RecordMetadata(list, list, list))


class RecordBatches:
    """What a broker sent of one partition. A last batch that is cut short is left out."""

    def __init__(self, data: bytes, start: int, aborted: Iterable[tuple[int, int]] = ()) -> None:
        """`aborted` has the first offset and the producer of each aborted transaction."""
        self._data, self._bounds, self._fault = _whole_batches(data)
        self._headers = headers = _headers_at(self._data, self._bounds[:-1])
        self._codecs = headers["attributes"] & _CODEC
        self._is_committed = _are_committed(headers, aborted)
        self._next_offsets = headers["base_offset"] + headers["last_offset_delta"] + 1
        self._is_in_order = self._next_offsets > headers["base_offset"]
        self._is_in_order &= headers["base_offset"] >= np.append(0, self._next_offsets)[:-1]
        self._taken, self._checked, self._most_batches = 0, 0, len(headers)
        self.position = start
        """The offset after what has been taken."""
        self.leader_epoch = -1
        """That of the last batch taken."""

    def __bool__(self) -> bool:
        """Whether there is more to take."""
        return self._taken < len(self._headers) or self._fault is not None

    def take(self, most: int) -> FetchResult:
        """At `most` so many records. A corrupt batch raises once all before it are taken."""
        if self._taken == len(self._headers):
            raise self._fault or CorruptBatchError("it is cut short")
        while True:
            counts = self._headers["count"][self._taken :][: self._most_batches]
            batches = max(int((counts.clip(0).cumsum() <= most).sum()), 1)
            try:
                return self._take(self._taken, self._taken + batches, most)
            except CorruptBatchError:
                if batches == 1:
                    raise
                self._most_batches = batches // 2

    def drop_small_rest(self) -> None:
        """Fetching it again, with what follows, costs less than a commit of its own."""
        if self._bounds[self._taken] > self._bounds[-1] * 3 // 4:
            self._taken, self._fault = len(self._headers), None

    def _take(self, first: int, stop: int, most: int) -> FetchResult:
        self._check_crcs(first, stop)
        is_plain = self._is_committed[first:stop] & (self._codecs[first:stop] == 0)
        codes, ends = (self._bodies if is_plain.all() else self._decompressed)(first, stop)
        stop = first + len(ends)
        _require(self._is_in_order[first:stop], _BAD_OFFSETS)
        end = max(int(self._next_offsets[stop - 1]), self.position)
        headers = self._headers[first:stop]
        # Compaction leaves empty batches behind.
        is_empty = (headers["count"] == 0) & (np.diff(ends, prepend=0) == 0)
        kept = self._is_committed[first:stop] & ~is_empty
        result = _split(codes, ends[kept], headers[kept], range(self.position, end), most)
        # A batch with too many records is split again for the rest.
        self._taken, self.position = stop if result.end == end else first, result.end
        self.leader_epoch = int(headers["leader_epoch"][-1])
        return result

    def _check_crcs(self, first: int, stop: int) -> None:
        first, data = max(first, self._checked), self._data
        spans = pairwise(self._bounds[first : stop + 1])
        crcs = [crc32c(data[start + _CRC_FROM : end]) for start, end in spans]
        _require(self._headers["crc"][first:stop] == crcs, _BAD_CHECKSUM)
        self._checked = max(first, stop)

    def _bodies(self, first: int, stop: int) -> tuple[Codes, Offsets]:
        """`_decompressed`, with no loop, where there is nothing to decompress or to leave out."""
        bounds = np.array(self._bounds[first : stop + 1])
        codes = np.frombuffer(self._data, np.uint8)[bounds[0] : bounds[-1]]
        in_body = np.ones(len(codes), np.bool_)
        in_headers = sliding_window_view(in_body, _HEADER.itemsize, writeable=True)
        in_headers[bounds[:-1] - bounds[0]] = False
        return codes[in_body], (np.diff(bounds) - _HEADER.itemsize).cumsum()

    def _decompressed(self, first: int, stop: int) -> tuple[Codes, Offsets]:
        """The committed batches' records in one text, and where each batch ends in it."""
        # numpy gets its memory in huge pages, and what is not written to costs nothing.
        data, text, ends, size = memoryview(self._data), np.empty(MOST_BYTES, np.uint8).data, [], 0
        decoders, body_from, last_block_at = _decoders(), _HEADER.itemsize, MOST_BYTES - _LZ4_BYTES
        for (start, end), compression, is_committed in zip(
            pairwise(self._bounds[first : stop + 1]),
            self._codecs[first:stop].tolist(),
            self._is_committed[first:stop].tolist(),
            strict=True,
        ):
            body = data[start + body_from : end] if is_committed else b""
            try:
                if compression == _LZ4 and size <= last_block_at and _is_one_block(body):
                    size += lz4.decompress_block_into(body[_LZ4_BLOCK], text[size:], _LZ4_BYTES)
                    body = b""
                elif compression and body:
                    body = decoders[compression](body)
            except Exception as error:  # Each codec has exceptions of its own.
                raise CorruptBatchError("it can't be decompressed") from error
            if (longer := size + len(body)) > len(text):
                if size:
                    break
                text = np.empty(longer, np.uint8).data
            text[size:longer], size = body, longer
            ends.append(size)
        codes = np.frombuffer(text, np.uint8)[:size]
        return codes.copy() if size < len(text) // 8 else codes, np.array(ends)


def _require(holds: Mask, fault: str = _BAD_LENGTHS) -> None:
    if not holds.all():
        raise CorruptBatchError(fault)


def _decoders() -> dict[int, Callable[[Any], bytes]]:
    """By codec. kafka-python's own for gzip and zstd take long to start on each batch."""
    zstd = ZstdDecompressor()
    return {
        1: gzip_ng.decompress,
        2: codec.snappy_decode,
        _LZ4: codec.lz4_decode,
        4: lambda body: zstd.decompressobj(read_across_frames=True).decompress(body),
    }


def _is_one_block(frame: bytes | memoryview) -> bool:
    """Then it is decompressed right into its place, in half the time."""
    start = _LZ4_START + (len(frame) - _LZ4_FRAMING).to_bytes(4, "little", signed=True)
    return frame[: len(start)] == start and frame[-4:] == bytes(4)


def _whole_batches(data: bytes) -> tuple[bytes, list[int], CorruptBatchError | None]:
    """The data, the bounds of its batches, and what is wrong with the one after them."""
    bounds, at, size, unpack = [0], 0, len(data), _LENGTH_AND_MAGIC.unpack_from
    last_start, shortest = size - _LENGTH_AND_MAGIC.size, _HEADER.itemsize - _LENGTH_FROM
    while at <= last_start:
        length, magic = unpack(data, at)
        at += _LENGTH_FROM + length
        if at > size:
            break
        if magic < _MAGIC and length > 0:
            # The batches of the other format are left to the next fetch.
            return (data, bounds, None) if bounds[1:] else _upgraded(data)
        if magic != _MAGIC or length < shortest:
            return data, bounds, CorruptBatchError("its header is malformed")
        bounds.append(at)
    return data, bounds, None


def _upgraded(data: bytes) -> tuple[bytes, list[int], CorruptBatchError | None]:
    """`_whole_batches` for messages from before Kafka 0.11, which a broker sends as they are."""
    upgraded, bounds, at = bytearray(), [0], 0
    while at + _LENGTH_AND_MAGIC.size <= len(data) and len(upgraded) < MOST_BYTES:
        length, magic = _LENGTH_AND_MAGIC.unpack_from(data, at)
        start, at = at, at + _LENGTH_FROM + length
        if at > len(data) or magic >= _MAGIC:
            break
        try:
            messages = LegacyRecordBatch(data[start:at], magic)
            if not messages.validate_crc():
                return bytes(upgraded), bounds, CorruptBatchError(_BAD_CHECKSUM)
            upgraded += _as_batch(list(messages))
        except Exception:  # It raises whatever the bad bytes happen to cause.
            return bytes(upgraded), bounds, CorruptBatchError(_BAD_LENGTHS)
        bounds.append(len(upgraded))
    return bytes(upgraded), bounds, None


def _as_batch(messages: list[Any]) -> bytes:
    first = messages[0].offset
    builder = DefaultRecordBatchBuilder(_MAGIC, 0, False, -1, -1, -1, batch_size=2**31)
    for message in messages:
        timestamp = -1 if message.timestamp is None else message.timestamp
        builder.append(message.offset - first, timestamp, message.key, message.value, [])
    batch = builder.build()
    struct.pack_into(">qii", batch, 0, first, len(batch) - _LENGTH_FROM, -1)
    return bytes(batch)


def _headers_at(data: bytes, starts: list[int]) -> BatchHeaders:
    if not starts:
        return np.empty(0, _HEADER)
    windows = sliding_window_view(np.frombuffer(data, np.uint8), _HEADER.itemsize)
    return np.frombuffer(windows[np.array(starts)], _HEADER)


def _are_committed(headers: BatchHeaders, aborted: Iterable[tuple[int, int]]) -> Mask:
    """Which batches are neither markers nor part of an aborted transaction."""
    attributes = headers["attributes"]
    committed: Mask = attributes & _CONTROL == 0
    to_come, aborting = sorted(aborted, reverse=True), set()
    rows = np.flatnonzero(attributes & _TRANSACTIONAL) if to_come else np.empty(0, np.intp)
    batches = headers[["base_offset", "attributes", "last_offset_delta", "producer_id"]][rows]
    for row, (first, flags, delta, producer) in zip(rows.tolist(), batches.tolist(), strict=True):
        while to_come and to_come[-1][0] <= first + delta:
            aborting.add(to_come.pop()[1])
        if flags & _CONTROL:  # A producer's next marker ends its transaction.
            aborting.discard(producer)
        elif producer in aborting:
            committed[row] = False
    return committed


def _split(
    codes: Codes, ends: Offsets, headers: BatchHeaders, among: range, most: int
) -> FetchResult:
    """The first records `among` these offsets. `codes` has the batches' bodies, with `ends`."""
    if not len(headers):
        return no_records(among.stop)
    counts = headers["count"].astype(np.int64)
    places = _record_places(codes, ends, counts)
    lengths, at = _varints(codes, places)
    record_ends = at + lengths
    _require(record_ends == np.append(places[1:], len(codes)))
    timestamp_deltas, at = _varints(codes, at + 1, _VARLONG_BITS)  # After the unused attributes.
    offset_deltas, at = _varints(codes, at)
    key_sizes, key_starts = _varints(codes, at)
    sizes, starts = _varints(codes, key_starts + np.maximum(key_sizes, 0))
    value_ends = starts + np.maximum(sizes, 0)
    header_counts, at = _varints(codes, value_ends)
    _require((key_sizes >= -1) & (sizes >= -1) & (header_counts >= 0))
    _require(np.where(header_counts, at + 2 * header_counts <= record_ends, at == record_ends))

    offsets = headers["base_offset"].repeat(counts) + offset_deltas
    _require(offsets[1:] > offsets[:-1], _BAD_OFFSETS)
    lasts = counts.cumsum() - 1
    _require(offset_deltas[lasts] <= headers["last_offset_delta"], _BAD_OFFSETS)
    _require(offset_deltas >= 0, _BAD_OFFSETS)

    framing, moved_by = _blank_framing(codes, starts, value_ends)
    first = int(offsets.searchsorted(among.start))
    wanted = slice(first, first + most)
    end = int(offsets[wanted.stop]) if wanted.stop < len(offsets) else among.stop
    key_starts, key_sizes = (key_starts - moved_by[:-1])[wanted], key_sizes[wanted]
    header_spans = (value_ends - moved_by[1:])[wanted], (record_ends - moved_by[1:])[wanted]

    def keys() -> list[bytes | None]:
        spans = zip(key_starts.tolist(), key_sizes.tolist(), strict=True)
        return [None if size < 0 else framing[at : at + size] for at, size in spans]

    def record_headers() -> list[Headers]:
        return list(map(_record_headers, Lines(framing, *header_spans), offsets[wanted].tolist()))

    def timestamps() -> list[int]:
        created = headers["base_timestamp"].repeat(counts) + timestamp_deltas
        by_broker = (headers["attributes"] & _LOG_APPEND_TIME).repeat(counts)
        stamps = np.where(by_broker, headers["max_timestamp"].repeat(counts), created)
        return list(stamps[wanted].tolist())

    lines = Lines(codes.data, starts[wanted], value_ends[wanted])
    values: Lines | list[bytes | None] = lines
    if tombstones := np.flatnonzero(sizes[wanted] < 0).tolist():
        values = list(lines)
        for row in tombstones:
            values[row] = None
    return FetchResult(
        end, offsets[wanted], values, RecordMetadata(keys, record_headers, timestamps)
    )


def _record_places(codes: Codes, ends: Offsets, counts: Offsets) -> Offsets:
    """Where each record starts. The caller checks that each ends where the next one starts."""
    at = np.append(0, ends[:-1])
    _require((counts > 0) & (counts * _SHORTEST_RECORD <= ends - at))
    # With the longest batches first, those that have a k-th record are always the first few.
    order = np.argsort(-counts)
    rows, left, at = (counts.cumsum() - counts)[order], counts[order], at[order]
    places = np.empty(counts.sum(), np.int64)
    steps = int(left[_FEW_BATCHES]) if len(left) > _FEW_BATCHES else 0
    for step, going in enumerate((-left).searchsorted(-np.arange(steps)).tolist()):
        places[rows[:going] + step] = at[:going]
        lengths, after = _varints(codes, at[:going])
        at[:going] = after + lengths
    for batch in np.flatnonzero(left > steps).tolist():
        rest = _walk(codes.data, int(at[batch]), left[batch] - steps)
        places[rows[batch] + steps : rows[batch] + left[batch]] = rest
    _require(places[1:] > places[:-1])
    return places


def _walk(data: memoryview, at: int, count: int) -> list[int]:
    """Where these records of one batch start."""
    places = []
    try:
        for _ in range(count):
            places.append(at)
            # Lengths of one and two bytes are spelled out, which takes a third of the time.
            if (low := data[at]) < _MORE:
                at += 1 + (low >> 1)
            elif (high := data[at + 1]) < _MORE:
                at += 2 + (high << 6) + (low - _MORE >> 1)
            else:
                length, at = _varint(data, at)
                at += length
    except IndexError:
        raise CorruptBatchError(_BAD_LENGTHS) from None
    return places


def _varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The zigzag varint at this place, and the place after it."""
    value = 0
    for shift in range(0, _VARINT_BITS, 7):
        byte, at = data[at], at + 1
        value |= (byte & ~_MORE) << shift
        if byte < _MORE:
            return (value >> 1) ^ -(value & 1), at
    raise CorruptBatchError(_BAD_LENGTHS)


def _varints(codes: Codes, at: Offsets, bits: int = _VARINT_BITS) -> tuple[Offsets, Offsets]:
    """`_varint` at each place. One past the end reads nonsense, which the caller's checks catch."""
    byte = codes.take(at, mode="clip")
    value, at = (byte & 0x7F).astype(np.int16), at + 1
    for shift in range(7, bits + 1, 7):
        if not (more := byte >= _MORE).any():
            halved = value >> 1 if shift < _VARLONG_BITS else (value >> 1) & (2**63 - 1)
            return (halved ^ -(value & 1)).astype(np.int64), at
        byte = codes.take(at, mode="clip") * more
        # Most have one or two bytes, and narrow integers are quicker.
        digit: NDArray[Any] = (byte & 0x7F).astype(np.int16 if shift <= 7 else np.int64)
        value = value | digit << shift
        at += more
    raise CorruptBatchError(_BAD_LENGTHS)


def _blank_framing(codes: Codes, starts: Offsets, ends: Offsets) -> tuple[bytes, Offsets]:
    """Move what is around the values out, and leave newlines, so that each value is a line.

    Gives those bytes, and for the gap before each value and after the last, how far it has moved.
    """
    moved_by = np.append(0, (ends - starts).cumsum())
    places = moved_by.repeat(np.append(starts, len(codes)) - np.append(0, ends))
    places += np.arange(len(places))
    framing = codes.take(places).tobytes()
    codes[places] = ord("\n")
    return framing, moved_by


def _record_headers(data: bytes, offset: int) -> Headers:
    """They are only checked this closely where they are read."""
    count, at = _varint(data, 0)
    parts: list[Any] = []
    try:
        for _ in range(2 * count):
            size, at = _varint(data, at)
            parts.append(None if size < 0 else data[at : at + size])
            at += max(size, 0)
    except (IndexError, CorruptBatchError):
        at = -1
    if at != len(data) or None in parts[::2]:
        raise CorruptBatchError(f"the Kafka record at offset {offset} has corrupt headers.")
    return [
        (name.decode(errors="replace"), value)
        for name, value in zip(parts[::2], parts[1::2], strict=True)
    ]
