"""A request's body as JSON objects, within the limits. Its Content-Type is never looked at."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import msgspec
import zstandard
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError, did_you_mean
from stream_bayes.events.records import TOO_DEEP, past_limits
from stream_bayes.server.responses import HttpError

Shape = TypeVar("Shape", bound=msgspec.Struct)

_TOO_LARGE = f"the body is over {limits.BODY_BYTES // 2**20} MiB. Send it in parts."
_NOT_WHOLE = "it is cut short, or goes on past its end"
_EXCERPT_BYTES = 60
PIECE_BYTES = 2**16
_ZSTD_STEP_BYTES = 64  # Four of them may unzip to 128 KiB.
_values_in = msgspec.json.Decoder(msgspec.Raw).decode_lines
_elements_of = msgspec.json.Decoder(list[msgspec.Raw]).decode


class JsonItems(NamedTuple):
    """The objects in a body, each still in JSON."""

    texts: list[bytes]
    single: bool
    """Whether the body was one object, rather than an array or several lines."""

    def place(self, index: int) -> str:
        return "" if self.single else f"[{index}]: "


async def body_of(request: Request) -> bytes:
    body = b"".join([chunk async for chunk in chunks_of(request)])
    if coding := coding_of(request):
        return await run_in_threadpool(b"".join, unzipped_pieces(body, coding))
    return body


async def chunks_of(request: Request) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise LimitError(_TOO_LARGE)
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limits.BODY_BYTES:
            raise LimitError(_TOO_LARGE)
        yield chunk


def coding_of(request: Request) -> str | None:
    coding = request.headers.get("content-encoding", "").lower()
    return None if coding in ("", "identity") else coding


def items_of(body: bytes, most: int) -> JsonItems:
    """From an object, an array of objects or JSON Lines."""
    body = body.removeprefix(codecs.BOM_UTF8)
    with _as_json(body):
        body.decode()
        values = _values_in(body)
        is_array = len(values) == 1 and body.lstrip().startswith(b"[")
        values = _elements_of(body) if is_array else values
    if not (values or is_array):
        raise HttpError(400, "the body is empty. Send a JSON object, an array or JSON Lines.")
    check_count(len(values), most)
    # JSON's strings hold no raw line break, so these are only whitespace.
    texts = [bytes(value).translate(None, b"\r\n") for value in values]
    return JsonItems(texts, single=len(values) == 1 and not is_array)


def check_count(count: int, most: int) -> None:
    if count > most:
        raise LimitError(f"the list has {count:,} items, and the limit is {most:,}. Split it.")


def check_objects(items: JsonItems) -> None:
    for index, text in enumerate(items.texts):
        if not text.startswith(b"{"):
            raise InputError(f"{items.place(index)}expected a JSON object, got {_shown(text)}")
    for index, reason in past_limits(items.texts).items():
        raise LimitError(f"{items.place(index)}the {reason}.")


def decoded(text: bytes, shape: type[Shape]) -> Shape:
    with _as_json(text):
        try:
            return msgspec.json.decode(text, type=shape)
        except msgspec.ValidationError as error:
            message, _, path = str(error).partition(" - at `$.")
            place = f"{path.partition('`')[0]}: " if path else ""
            unknown = re.fullmatch("Object contains unknown field `(.*)`", message)
            hint = did_you_mean(unknown[1][:100], shape.__struct_fields__) if unknown else ""
            raise InputError(f"{place}{message[0].lower()}{message[1:]}.{hint}") from None


def unzipped_pieces(packed: bytes, coding: str) -> Iterator[bytes]:
    if coding not in _UNZIPPERS:
        raise HttpError(415, f'Content-Encoding: use gzip, deflate or zstd, not "{coding}".')
    size = 0
    try:
        for piece in _UNZIPPERS[coding](packed):
            if (size := size + len(piece)) > limits.BODY_BYTES:
                raise LimitError(f"unzipped, {_TOO_LARGE}")
            yield piece
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise HttpError(400, f"Content-Encoding: the body is not {coding}: {error}.") from None


def _gzip_pieces(packed: bytes) -> Iterator[bytes]:
    reader = gzip.GzipFile(fileobj=io.BytesIO(packed))
    while piece := reader.read(PIECE_BYTES):
        yield piece


def _deflate_pieces(packed: bytes) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof and (piece := stream.decompress(packed, PIECE_BYTES)):
        packed = stream.unconsumed_tail
        yield piece
    if stream.unused_data or not stream.eof:
        raise EOFError(_NOT_WHOLE)


def _zstd_pieces(packed: bytes) -> Iterator[bytes]:
    unzipper = zstandard.ZstdDecompressor()
    reader = unzipper.stream_reader(packed, read_across_frames=True)
    while piece := reader.read(PIECE_BYTES):
        yield piece
    # The reader, which can stop at a limit, takes a frame that is cut short for a whole one.
    stream = unzipper.decompressobj()
    for start in range(0, len(packed), _ZSTD_STEP_BYTES):
        if stream.eof:
            raise EOFError(_NOT_WHOLE)
        stream.decompress(packed[start : start + _ZSTD_STEP_BYTES])
    if stream.unused_data or not stream.eof:
        raise EOFError(_NOT_WHOLE)


_UNZIPPERS = {"gzip": _gzip_pieces, "deflate": _deflate_pieces, "zstd": _zstd_pieces}


@contextmanager
def _as_json(body: bytes) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise LimitError(f"a {TOO_DEEP}.") from None
    except UnicodeError:
        advice = "Send it in UTF-8 and, if it is zipped, with its Content-Encoding."
        raise HttpError(400, f"the body is not UTF-8. {advice}") from None
    except msgspec.DecodeError as error:
        what, _, at = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        end = int(at[:-1]) if at else len(body)
        line, near = body.count(b"\n", 0, end) + 1, body[max(end - _EXCERPT_BYTES // 2, 0) :]
        message = f"line {line} is not JSON: {what.lower()}, near {_shown(near)}"
        raise HttpError(400, message) from None


def _shown(text: bytes) -> str:
    return text[:_EXCERPT_BYTES].decode(errors="ignore")
