"""Posting messages, signed as the Standard Webhooks specification says."""

import hmac
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Sequence
from importlib.metadata import version
from itertools import islice

import httpx
import msgspec

from stream_bayes.errors import ConfigError
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.store.outbox import Record

_TIMEOUT = httpx.Timeout(10, connect=3)
_MOST_ANSWER_CHUNKS = 3
# Slack reads `<!channel>` and `<url|words>` in a text as commands, and a group's name may be one.
_NO_MARKUP = str.maketrans("<>", "‹›")
_CAUSES: dict[type[BaseException], str] = {
    socket.gaierror: "its host name is unknown. Check the url",
    ConnectionRefusedError: "it refuses the connection. Check the url's host and port",
    ssl.SSLCertVerificationError: (
        "its certificate is not trusted for this host. SSL_CERT_FILE names your own authorities"
    ),
    ssl.SSLError: "TLS fails. Check that this port takes https",
    httpx.TimeoutException: "it doesn't answer in time",
}


class Webhook:
    most = 1

    def __init__(self, url: str, key: bytes | None) -> None:
        try:
            self._url = httpx.URL(url.strip())
        except (httpx.InvalidURL, ValueError):
            raise ConfigError("url: write it as https://host/path.") from None
        self._key = key
        self._client = httpx.Client(
            timeout=_TIMEOUT,
            verify=ssl.create_default_context(),
            headers={"user-agent": f"stream-bayes/{version('stream-bayes')}"},
        )

    def send(self, records: Sequence[Record]) -> None:
        for record in records:
            if not record.body:  # Only a topic can delete a key.
                continue
            body = _without_markup(record.body)
            answer = self._ask("POST", body, self._headers(record.id, body))
            if not answer.is_success:
                advice = ". Give the url that it leads to" * answer.is_redirect
                wait = answer.headers.get("retry-after", "")[:9]
                raise DeliveryError(
                    f"it answers {answer.status_code}{advice}", int(wait) if wait.isdecimal() else 0
                )

    def check(self) -> str:
        status = self._ask("HEAD", b"", {}).status_code
        signed = "signed" if self._key else "unsigned, as it has no secret"
        return f"its server answers ({status} to HEAD). Messages will be {signed}"

    def close(self) -> None:
        self._client.close()

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {"webhook-id": message_id, "webhook-timestamp": now}
        if self._key:
            digest = hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(digest).decode()}"
        return headers | {"content-type": "application/json"}

    def _ask(self, method: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
        try:
            with self._client.stream(method, self._url, content=body, headers=headers) as answer:
                # An answer that is read to its end leaves the connection open for the next.
                for _ in islice(answer.iter_raw(), _MOST_ANSWER_CHUNKS):
                    pass
                return answer
        except (httpx.HTTPError, UnicodeError) as error:
            raise DeliveryError(_cause_of(error)) from None


def _without_markup(body: bytes) -> bytes:
    fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    text = msgspec.json.decode(fields["text"], type=str).translate(_NO_MARKUP)
    return msgspec.json.encode({**fields, "text": text})


def _cause_of(error: BaseException) -> str:
    """In our own words, since a library's may quote the URL."""
    cause: BaseException | None = error
    while cause:
        for kind, words in _CAUSES.items():
            if isinstance(cause, kind):
                return words
        cause = cause.__cause__ or cause.__context__
    return f"the connection fails ({type(error).__name__})"
