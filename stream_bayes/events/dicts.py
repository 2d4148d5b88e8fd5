"""Records that are Python dicts. They are read as their JSON, so both give the same counts.

Reading them directly would need a second copy of the size limits, envelopes and type rules.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.parse_options import ParseOptions


class DictRecords(JsonRecords):
    def __init__(self, dicts: Sequence[Any], offsets: ArrayLike, options: ParseOptions) -> None:
        lines, unread = json_lines(dicts)
        super().__init__(lines, offsets, options, unread)


def json_lines(dicts: Sequence[Any]) -> tuple[list[bytes], dict[int, str]]:
    """A line each, and by row why some are not JSON."""
    lines: list[bytes] = []
    unread, left = {}, iter(dicts)
    while len(lines) < len(dicts):
        try:
            lines.extend(map(as_json, left))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            reason = "not UTF-8" if isinstance(error, UnicodeError) else "not JSON values"
            unread[len(lines)] = reason
            lines.append(_shown(dicts[len(lines)]))
    return lines, unread


def _plain(value: Any) -> Any:
    """What numpy, pandas and other libraries use in place of the built-in types."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.floating):
        return float(str(value))  # Through text, a 32-bit 0.1 stays 0.1.
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    for kind in (int, float, Decimal):
        if isinstance(value, kind):
            return kind(value)
    return str(value)


as_json = msgspec.json.Encoder(enc_hook=_plain).encode


def _shown(value: Any) -> bytes:
    try:
        return ascii(value).encode()
    except (RecursionError, ValueError):
        return b""
