"""The live page and its files. They hold no data."""

import zlib

from fastapi import APIRouter, Request, Response

from stream_bayes.server.answers import NO_SNIFFING, RefusalError

routes = APIRouter(include_in_schema=False)


@routes.get("/")
def live_page() -> Response:
    from stream_bayes.outputs import page

    return Response(page.live_page(), headers=NO_SNIFFING, media_type="text/html")


@routes.get("/assets/{name}")
def asset(name: str, request: Request) -> Response:
    from stream_bayes.outputs import page

    if (found := page.asset(name)) is None:
        raise RefusalError(404, f'there is no file "{name}".')
    content, media_type = found
    headers = NO_SNIFFING | {"ETag": f'"{zlib.crc32(content):x}"', "Cache-Control": "no-cache"}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)
