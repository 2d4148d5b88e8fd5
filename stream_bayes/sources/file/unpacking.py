"""From the bytes of a file or pipe to what they hold: gzip undone, and text in UTF-8."""

import codecs
from collections.abc import Callable

from zlib_ng import zlib_ng as zlib

from stream_bayes.errors import InputError

Read = Callable[[int], bytes]
"""Gives up to that many bytes, and none when there are none for now."""

_GZIP = b"\x1f\x8b"
_GZIP_BITS = 16 + zlib.MAX_WBITS
_PACKED_BYTES = 2**16


class Unzipper:
    """Gives a stream's bytes, unzipped if it is gzipped. The stream may grow."""

    def __init__(self, read: Read) -> None:
        self._source = read
        self.taken = 0
        """Bytes read from the stream."""
        self.zipped: bool | None = None
        self._held = self._peeked = b""
        self._member = zlib.decompressobj(_GZIP_BITS)

    @property
    def is_cut(self) -> bool:
        """Whether the bytes so far end in the middle of compressed data."""
        return bool(self.zipped) and not self._member.eof

    def peek(self, most: int) -> bytes:
        """The next bytes, which `read` will give too."""
        while len(self._peeked) < most and (more := self._next(most)):
            self._peeked += more
        return self._peeked[:most]

    def read(self, most: int) -> bytes:
        peeked, self._peeked = self._peeked, b""
        return peeked or self._next(most)

    def _read(self, most: int) -> bytes:
        data = self._source(most)
        self.taken += len(data)
        return data

    def _next(self, most: int) -> bytes:
        if self.zipped is None:
            self._held += self._read(_PACKED_BYTES)
            if self._held in (b"", _GZIP[:1]):
                return b""
            self.zipped = self._held.startswith(_GZIP)
        if self.zipped:
            return self._unzip(most)
        held, self._held = self._held, b""
        return held or self._read(most)

    def _unzip(self, most: int) -> bytes:
        while True:
            if self._member.eof and (held := self._held.lstrip(b"\0")):
                self._member, self._held = zlib.decompressobj(_GZIP_BITS), held
            if not self._member.eof:
                try:
                    unzipped = self._member.decompress(self._held, most)
                except zlib.error:  # type: ignore[misc]
                    raise InputError("its gzip data is damaged. Copy or export it again.") from None
                member = self._member
                self._held = member.unused_data if member.eof else member.unconsumed_tail
                if unzipped:
                    return unzipped
                if self._held:
                    continue
            self._held = self._read(_PACKED_BYTES)
            if not self._held:
                return b""


class Transcoder:
    """Turns text in the named encoding into UTF-8. UTF-8 itself is checked where it is parsed."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        codec = codecs.lookup(encoding)
        self._decoder = None if codec.name in ("utf-8", "utf-8-sig") else codec.incrementaldecoder()

    def to_utf8(self, data: bytes, final: bool = False) -> bytes:
        if self._decoder is None:
            return data
        try:
            return self._decoder.decode(data, final).encode()
        except UnicodeError as error:
            raise wrong_encoding(self._encoding, error) from None


def wrong_encoding(encoding: str, error: UnicodeError | None = None) -> InputError:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        around = error.object[max(error.start - 20, 0) : error.end + 10]
        near = f" near {repr(around).removeprefix('b')}"
    return InputError(
        f"it is not {encoding} text{near}. "
        "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
    )
