"""JSON responses, and the mapping of errors to HTTP statuses."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stream_bayes.errors import ConfigError, InputError, LimitError, StreamBayesError

JSON = "application/json"
NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}
RETRY_SOON = {"Retry-After": "1"}

_LONGEST_MESSAGE = 1_000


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
