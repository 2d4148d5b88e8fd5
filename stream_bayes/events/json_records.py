"""Records that are one JSON object each."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_bayes.events.envelopes import unwrap_all
from stream_bayes.events.json_fields import pick_fields
from stream_bayes.events.lines import Lines, lines_of
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import BAD_JSON, flattened
from stream_bayes.events.records import Decoded, Rejection
from stream_bayes.events.sizes import past_limits


class JsonRecords:
    """An envelope, `{"batch": [...]}`, stands for its events, which share its offset."""

    def __init__(
        self,
        lines: Lines | Sequence[bytes],
        offsets: ArrayLike,
        options: ParseOptions,
        unread: Mapping[int, str] | None = None,
    ) -> None:
        """`unread` gives, by row, why a record is known to be unreadable."""
        self._options = options
        self._lines, self._origins = unwrap_all(lines_of(lines))
        self.offsets = np.asarray(offsets, dtype=np.int64)
        self._unread = dict(unread or {})
        if self._origins is not None:
            self.offsets = self.offsets[self._origins]
            origins = enumerate(self._origins.tolist())
            self._unread = {row: self._unread[at] for row, at in origins if at in self._unread}

    def decode(self, fields: Sequence[str]) -> Decoded:
        return decode_lines(self._lines, self._unread, fields, self._options.decimal)

    def raw(self, index: int) -> bytes:
        return self._lines[index]

    def sample(self, most: int) -> list[dict[str, Any]]:
        return [event for _, event in islice(flattened_events(self._lines, self._unread), most)]


def decode_lines(
    records: Lines | Sequence[bytes],
    unread: Mapping[int, str],
    fields: Sequence[str],
    decimal: str | None,
) -> Decoded:
    lines = lines_of(records)
    if refused := {**past_limits(lines), **unread}:
        lines = lines_of(b"{}" if row in refused else line for row, line in enumerate(lines))
    columns, broken = pick_fields(lines, fields, decimal)
    return Decoded(columns, rejections_of(broken | refused, len(lines)))


def flattened_events(
    lines: Lines | Sequence[bytes], unread: Container[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each readable row, and its event with nested fields under their dotted paths."""
    refused = past_limits(lines)
    for row, line in enumerate(lines):
        if row not in unread and row not in refused:
            try:
                event = msgspec.json.decode(line)
            except BAD_JSON:
                continue
            if isinstance(event, dict):
                yield row, flattened(event)


def rejections_of(reasons: Mapping[int, str], height: int) -> list[Rejection]:
    masks = {reason: np.zeros(height, dtype=np.bool_) for reason in sorted(set(reasons.values()))}
    for row, reason in reasons.items():
        masks[reason][row] = True
    return [Rejection(*pair) for pair in masks.items()]
