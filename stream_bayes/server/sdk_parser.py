"""Bounds the memory that SDKs' bodies take: they are read before their key is known."""

from collections.abc import Callable

from anyio import CapacityLimiter, to_thread
from starlette.requests import Request

from stream_bayes.server.bodies import chunks_of
from stream_bayes.server.responses import RETRY_SOON, HttpError
from stream_bayes.store.inbox import Post

_BYTES_IN_HAND = 128 * 2**20
_SMALL_BODY_BYTES = 64 * 2**10


class SdkParser:
    def __init__(self) -> None:
        self._in_hand = 0
        # Unzipped and parsed, a body is many times its size.
        self._one_at_a_time = CapacityLimiter(1)

    async def post_of(self, request: Request, convert: Callable[[bytes], Post]) -> Post:
        body = bytearray()
        try:
            async for chunk in chunks_of(request):
                body += chunk
                self._in_hand += len(chunk)
                if self._in_hand > _BYTES_IN_HAND and len(body) > _SMALL_BODY_BYTES:
                    raise HttpError(503, "too many large bodies are in hand. Retry.", RETRY_SOON)
            return await to_thread.run_sync(
                lambda: convert(bytes(body)), limiter=self._one_at_a_time
            )
        finally:
            self._in_hand -= len(body)
