"""Records that are one JSON object each."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_bayes import limits
from stream_bayes.events.envelopes import unwrap_all
from stream_bayes.events.json_fields import pick_fields
from stream_bayes.events.paths import BAD_JSON, flattened
from stream_bayes.events.reading import Reading
from stream_bayes.events.records import Decoded, Fault

TOO_LONG = f"record is over {limits.RECORD_BYTES // 2**20} MiB"
TOO_DEEP = f"record is nested over {limits.NESTING} levels deep"


class JsonRecords:
    """An envelope, `{"batch": [...]}`, stands for its events, which share its offset."""

    def __init__(
        self,
        lines: Sequence[bytes],
        offsets: ArrayLike,
        reading: Reading,
        unread: Mapping[int, str] | None = None,
    ) -> None:
        """`unread` gives, by row, why a record is known to be unreadable."""
        self._reading = reading
        self._lines, self.origins = unwrap_all(lines)
        self._offsets = np.asarray(offsets, dtype=np.int64)
        self._unread = dict(unread or {})
        if self.origins is not None:
            self._offsets = self._offsets[self.origins]
            self._unread = {
                row: self._unread[origin]
                for row, origin in enumerate(self.origins.tolist())
                if origin in self._unread
            }

    @property
    def offsets(self) -> NDArray[np.int64]:
        return self._offsets

    def decode(self, fields: Sequence[str]) -> Decoded:
        lines, refused = self._lines, _past_limits(self._lines) | self._unread
        if refused:
            lines = list(lines)
            for row in refused:
                lines[row] = b"{}"
        columns, unread = pick_fields(lines, fields, self._reading.decimal)
        return Decoded(columns, faults_of(unread | refused, len(lines)))

    def raw(self, index: int) -> bytes:
        return self._lines[index]

    def sample(self, most: int) -> list[dict[str, Any]]:
        events: list[dict[str, Any]] = []
        for row, line in enumerate(self._lines):
            if len(events) >= most:
                break
            if row in self._unread or _past_limits([line]):
                continue
            try:
                event = msgspec.json.decode(line)
            except BAD_JSON:
                continue
            if isinstance(event, dict):
                events.append(flattened(event))
        return events


def faults_of(reasons: Mapping[int, str], height: int) -> list[Fault]:
    masks = {reason: np.zeros(height, dtype=np.bool_) for reason in sorted(set(reasons.values()))}
    for row, reason in reasons.items():
        masks[reason][row] = True
    return [Fault(*pair) for pair in masks.items()]


def _past_limits(lines: Sequence[bytes]) -> dict[int, str]:
    # Each level takes two brackets, so most records are too short to be too deep.
    if max(map(len, lines), default=0) <= 2 * limits.NESTING:
        return {}
    sizes = np.fromiter(map(len, lines), dtype=np.int64, count=len(lines))
    # Setting this bit turns "[" into "{".
    openings = np.flatnonzero((np.frombuffer(b"".join(lines), dtype=np.uint8) | 0x20) == ord("{"))
    counts = np.diff(np.searchsorted(openings, np.cumsum(sizes)), prepend=0)
    too_long = sizes > limits.RECORD_BYTES
    maybe_deep = np.flatnonzero(
        (counts > limits.NESTING) & ~too_long & (sizes > 2 * limits.NESTING)
    )
    return dict.fromkeys(np.flatnonzero(too_long).tolist(), TOO_LONG) | {
        row: TOO_DEEP for row in maybe_deep.tolist() if _depth(lines[row]) > limits.NESTING
    }


def _depth(line: bytes) -> int:
    outside_strings = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    chars = np.frombuffer(b"".join(outside_strings), dtype=np.uint8) | 0x20
    steps = (chars == ord("{")).astype(np.int32) - (chars == ord("}"))
    return int(steps.cumsum().max(initial=0))
