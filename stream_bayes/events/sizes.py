"""The JSON records that are too long or too deeply nested to decode."""

from collections.abc import Iterable

import numpy as np

from stream_bayes import limits
from stream_bayes.events.lines import Lines, bits_of, lines_of

TOO_LONG = f"record is over {limits.RECORD_BYTES // 2**20} MiB"
TOO_DEEP = f"record is nested over {limits.NESTING} levels deep"

# Setting this bit turns "[" into "{", and "]" into "}".
_CURLY = 0x20


def past_limits(records: Lines | Iterable[bytes]) -> dict[int, str]:
    """By row, which limit the record exceeds."""
    lines = lines_of(records)
    sizes = lines.ends - lines.starts
    # Each level takes two brackets, so many records are too short to be too deep.
    if sizes.max(initial=0) <= 2 * limits.NESTING:
        return {}
    too_long = sizes > limits.RECORD_BYTES
    codes = np.frombuffer(lines.text, np.uint8)
    openings = bits_of(codes, lambda some: (some | _CURLY) == ord("{")).view(np.uint64)
    # Counted by 64 bytes, so a record's count may include a few of its neighbours'.
    in_words = np.bitwise_count(openings)
    counts = (
        np.add.reduceat(in_words, lines.starts // 64, dtype=np.int32) + in_words[lines.ends // 64]
    )
    roomy = (sizes > 2 * limits.NESTING) & ~too_long
    suspects = np.flatnonzero(roomy & (counts > limits.NESTING)).tolist()
    return dict.fromkeys(np.flatnonzero(too_long).tolist(), TOO_LONG) | {
        row: TOO_DEEP for row in suspects if _depth(lines[row]) > limits.NESTING
    }


def _depth(line: bytes) -> int:
    outside_strings = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    chars = np.frombuffer(b"".join(outside_strings), dtype=np.uint8) | _CURLY
    steps = (chars == ord("{")).astype(np.int32) - (chars == ord("}"))
    return int(steps.cumsum().max(initial=0))
