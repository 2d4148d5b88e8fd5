"""What goes in and out: a request's body as JSON objects, responses, and errors as HTTP statuses.

A body is read within the limits. Its Content-Type is never looked at.
"""

import codecs
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import zstandard
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stream_bayes import limits
from stream_bayes.errors import ConfigError, InputError, LimitError, StreamBayesError, did_you_mean
from stream_bayes.events.records import TOO_DEEP, past_limits

JSON = "application/json"
NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}
RETRY_SOON = {"Retry-After": "1"}

Shape = TypeVar("Shape", bound=msgspec.Struct)

_LONGEST_MESSAGE = 1_000
_TOO_LARGE = f"the body is over {limits.BODY_BYTES // 2**20} MiB. Send it in parts."
_EXCERPT_BYTES = 60
PIECE_BYTES = 2**16
# With the bytes to unzip at a time, which give 512 KiB at most.
_UNZIPPERS: dict[str, tuple[Callable[[], Any], int]] = {
    "gzip": (lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), 512),
    "deflate": (zlib.decompressobj, 512),
    "zstd": (lambda: zstandard.ZstdDecompressor().decompressobj(), 16),
}
_values_in = msgspec.json.Decoder(msgspec.Raw).decode_lines
_elements_of = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Problem(msgspec.Struct):
    """The answer to any request that failed."""

    error: Annotated[str, msgspec.Meta(description="Where, what, and the way out")]


class HttpError(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers

    def response(self, also: Sequence[str] = ()) -> Response:
        """`also` names more fields that hold the message."""
        # A message may quote the request, which may hold anything.
        text = str(self)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
        return json_response(dict.fromkeys(["error", *also], text), self.status, self.headers)


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(content), status, {**NO_SNIFFING, **(headers or {})}, JSON)


async def _error_response(request: Request, error: Exception) -> Response:
    return http_error_of(request, error).response()


# Starlette answers any other exception too, but then raises it again, so that it is logged.
_EXPECTED = HttpError, StreamBayesError, HTTPException, RequestValidationError, ClientDisconnect
ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys([*_EXPECTED, Exception], _error_response)


def http_error_of(request: Request, error: Exception) -> HttpError:
    match error:
        case HttpError():
            return error
        case LimitError():
            return HttpError(413, str(error))
        case InputError() | ConfigError():
            return HttpError(422, str(error))
        case StreamBayesError():
            return HttpError(503, str(error), RETRY_SOON)
        case RequestValidationError():
            first = error.errors()[0]
            return HttpError(422, f"{first['loc'][-1]}: {first['msg']}.")
        case HTTPException():
            what = f"{request.method} {request.scope['path']}: {error.detail.lower()}"
            return HttpError(
                error.status_code, f"{what}. /openapi.json lists the routes.", error.headers
            )
        case ClientDisconnect():
            return HttpError(400, "the body ended early.")
    return HttpError(500, "the server failed. Its log says why.")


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
    new_stream, step = _UNZIPPERS[coding]
    stream, size, piece = new_stream(), 0, bytearray()
    try:
        for start in range(0, len(packed), step):
            rest = packed[start : start + step]
            while rest:
                if stream.eof and coding != "gzip":
                    raise EOFError("it goes on past its end")
                stream = new_stream() if stream.eof else stream  # gzip may have several members.
                piece += stream.decompress(rest)
                rest = stream.unused_data
            if size + len(piece) > limits.BODY_BYTES:
                raise LimitError(f"unzipped, {_TOO_LARGE}")
            if len(piece) >= PIECE_BYTES:
                yield bytes(piece)
                size, piece = size + len(piece), bytearray()
        if not stream.eof:
            raise EOFError("it is cut short")
    except (EOFError, zlib.error, zstandard.ZstdError) as error:
        raise HttpError(400, f"Content-Encoding: the body is not {coding}: {error}.") from None
    yield bytes(piece)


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
