"""Requests to a registry, a token endpoint or a webhook, each bounded in time and in size."""

import ssl
import threading
from concurrent.futures import Future
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple

import httpx

from stream_bayes import limits

_CONNECT_SECONDS = 3


def tls_context(cafile: str | None = None) -> ssl.SSLContext:
    """For brokers too. It trusts the authorities in `cafile`, or else the system's."""
    context = ssl.create_default_context(cafile=cafile)
    # Python 3.13 refuses some private authorities that earlier versions and librdkafka accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Answer(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes
    """Cut short if it is longer than a record may be."""

    @property
    def is_transient_failure(self) -> bool:
        busy = HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS
        return self.status >= 500 or self.status in busy


class HttpClient:
    def __init__(self, seconds: float, cafile: str | None = None) -> None:
        """It trusts the system's authorities, and those in `cafile`."""
        self._seconds, self._tls = seconds, tls_context()
        if cafile:
            self._tls.load_verify_locations(cafile)
        self._client: httpx.Client | None = None

    def request(self, method: str, url: httpx.URL | str, **options: Any) -> Answer:
        """Takes httpx's options, and raises its errors.

        httpx times each read alone, so a server that drips its answer could hold it for ever.
        Hence the thread, which ends when its connection is closed.
        """
        client = self._client = self._client or httpx.Client(
            timeout=httpx.Timeout(self._seconds, connect=_CONNECT_SECONDS),
            verify=self._tls,
            headers={
                "user-agent": f"stream-bayes/{version('stream-bayes')}",
                "accept-encoding": "identity",
            },
        )
        answer: Future[Answer] = Future()

        def ask() -> None:
            try:
                with client.stream(method, url, **options) as response:
                    body = _start_of(response)
                answer.set_result(Answer(response.status_code, response.headers, body))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(self._seconds)
        except TimeoutError:
            self.close()
            raise httpx.ReadTimeout("timed out") from None

    def close(self) -> None:
        """The next request connects anew."""
        if self._client:
            self._client.close()
        self._client = None


def _start_of(response: httpx.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_raw():
        body += chunk
        if len(body) > limits.RECORD_BYTES:
            break
    return bytes(body)
