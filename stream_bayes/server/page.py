"""The live page and its files. They hold no data."""

import gzip
import zlib
from functools import cache

from fastapi import APIRouter, Request, Response

from stream_bayes.outputs import page
from stream_bayes.server.responses import NO_SNIFFING, HttpError

routes = APIRouter(include_in_schema=False)


@routes.get("/")
def live_page() -> Response:
    return Response(page.live_page(), headers=NO_SNIFFING, media_type="text/html")


@routes.get("/assets/{name}")
def asset(name: str, request: Request) -> Response:
    if (found := page.asset(name)) is None:
        raise HttpError(404, f'there is no file "{name}".')
    content, media_type = found
    tag = f'W/"{zlib.crc32(content):x}"'
    headers = NO_SNIFFING | {"ETag": tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        content, headers["Content-Encoding"] = _zipped(content), "gzip"
    return Response(content, headers=headers, media_type=media_type)


@cache
def _zipped(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=1)
