"""Posting messages, signed as the Standard Webhooks specification says."""

import hmac
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx
import msgspec

from stream_bayes.errors import ConfigError
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.sources.http_client import Answer, HttpClient
from stream_bayes.store.outbox import Record

_TIMEOUT_SECONDS = 10
# Others, such as 401 and 404, point to a setting. Messages wait until that is mended.
_REFUSALS = (400, 410, 413, 415, 422)
_ATTEMPTS_IF_REFUSED = 3
_REFUSAL_LASTS_SECONDS = 60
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
        self._client = HttpClient(_TIMEOUT_SECONDS)
        self._refused: list[str] = []
        """The message's id, for each of the latest attempts that were refused."""
        self._lasting_until: dict[int, float] = {}

    def send(self, records: Sequence[Record]) -> dict[Record, str]:
        refused = {}
        for record in records:
            if not record.body:  # Only a topic can delete a key.
                continue
            body = _without_markup(record.body)
            answer = self._ask("POST", body, self._headers(record.id, body))
            if httpx.codes.is_success(answer.status):
                continue
            reason = f"it answers {answer.status}"
            if httpx.codes.is_redirect(answer.status):
                reason += ". Give the url that it leads to"
            if not self._is_lasting(record, answer.status):
                raise DeliveryError(reason, _seconds_to_wait(answer.headers))
            refused[record] = reason
        return refused

    def check(self, examples: Sequence[Record] = ()) -> str:
        status = self._ask("HEAD", b"", {}).status
        if status == HTTPStatus.GONE:
            raise DeliveryError("it answers 410, so it is gone for good. Give another url")
        signed = "signed" if self._key else "unsigned, as it has no secret"
        return f"its server answers ({status} to HEAD). Messages will be {signed}"

    def close(self) -> None:
        self._client.close()

    def _is_lasting(self, record: Record, status: int) -> bool:
        """Once a refusal has lasted, its like is believed at once, or the queue would only grow."""
        if status not in _REFUSALS:
            return False
        self._refused = [*self._refused, record.id][-_ATTEMPTS_IF_REFUSED:]
        if self._refused.count(record.id) == _ATTEMPTS_IF_REFUSED:
            self._lasting_until[status] = time.monotonic() + _REFUSAL_LASTS_SECONDS
        return time.monotonic() < self._lasting_until.get(status, 0)

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {"webhook-id": message_id, "webhook-timestamp": now}
        if self._key:
            digest = hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(digest).decode()}"
        return headers | {"content-type": "application/json"}

    def _ask(self, method: str, body: bytes, headers: dict[str, str]) -> Answer:
        try:
            return self._client.request(method, self._url, content=body, headers=headers)
        except (httpx.HTTPError, UnicodeError) as error:
            raise DeliveryError(_cause_of(error)) from None


def _seconds_to_wait(headers: httpx.Headers) -> float:
    """`Retry-After` is seconds or a date. A date is by the receiver's clock, which `Date` gives."""
    wait = headers.get("retry-after", "")
    if wait.isdecimal():
        return float(wait)
    now = _timestamp(headers.get("date", "")) or time.time()
    return max((_timestamp(wait) or now) - now, 0)


def _timestamp(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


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
