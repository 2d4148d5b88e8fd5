"""OAUTHBEARER's tokens, by the client credentials grant (RFC 6749, 4.4)."""

import threading
import time
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote_plus

import httpx
import msgspec
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.sources.http_client import Answer, HttpClient
from stream_bayes.sources.kafka.options import KafkaOptions

_TIMEOUT_SECONDS = 5
_URL_SETTING = "sasl_oauthbearer_token_endpoint_url"
_REFUSALS = {
    "invalid_scope": "the scope. Check sasl_oauthbearer_scope",
    "unauthorized_client": "this client the client credentials grant. Allow it there",
}
_REFUSED_LOGIN = "the login. Check sasl_oauthbearer_client_id and sasl_oauthbearer_client_secret"


class Token(NamedTuple):
    value: str
    expires_at: float
    renew_at: float


class _Grant(msgspec.Struct):
    access_token: str = ""
    expires_in: float = 60
    error: str = ""


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Its errors quote neither the endpoint's URL nor its answer, which may hold secrets."""

    def __init__(self, topic_url: str, options: KafkaOptions) -> None:
        self._subject, self._options = f"{topic_url}: the token endpoint", options
        try:
            self._url = httpx.URL(options.sasl_oauthbearer_token_endpoint_url or "")
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ConfigError(f"{_URL_SETTING}: write it as https://host/path.")
        self._http = HttpClient(_TIMEOUT_SECONDS, options.ssl_cafile)
        self._token, self._renewing = Token("", 0, 0), threading.Lock()

    def current(self) -> Token:
        """Renewed halfway through its life. While that fails, it serves for a quarter more."""
        with self._renewing:
            if time.time() >= self._token.renew_at:
                try:
                    self._token = self._request()
                except UnavailableError:
                    if time.time() >= (self._token.renew_at + self._token.expires_at) / 2:
                        raise
            return self._token

    def token(self) -> str:
        """For kafka-python, which retries a failed connection. The next `connect` says why."""
        try:
            return self.current().value
        except (SourceError, UnavailableError):
            raise errors.KafkaConnectionError("there is no token") from None

    def extensions(self) -> dict[str, str]:
        return self._options.sasl_oauthbearer_extensions

    def _request(self) -> Token:
        asked_at, response = time.time(), self._post()
        status = response.status
        try:
            answer = msgspec.json.decode(response.body, type=_Grant, strict=False)
        except msgspec.DecodeError:
            answer = _Grant()
        if httpx.codes.is_success(status) and answer.access_token and answer.expires_in > 0:
            life = answer.expires_in
            return Token(answer.access_token, asked_at + life, asked_at + life / 2)
        if response.is_transient_failure:
            raise UnavailableError(f"{self._subject} answers {status}.")
        if answer.error or status == HTTPStatus.UNAUTHORIZED:
            refusal = _REFUSALS.get(answer.error, _REFUSED_LOGIN)
            raise SourceError(f"{self._subject} refuses {refusal}.")
        raise SourceError(f"{self._subject} answers {status}, with no token. Check {_URL_SETTING}.")

    def _post(self) -> Answer:
        options = self._options
        form = {"grant_type": "client_credentials", "scope": options.sasl_oauthbearer_scope}
        try:
            return self._http.request(
                "POST",
                self._url,
                data={name: value for name, value in form.items() if value},
                auth=(
                    quote_plus(options.sasl_oauthbearer_client_id or ""),
                    quote_plus(options.sasl_oauthbearer_client_secret or ""),
                ),
            )
        except (httpx.HTTPError, UnicodeError) as error:
            raise UnavailableError(
                f"{self._subject} doesn't answer ({type(error).__name__}). "
                f"Check {_URL_SETTING}, and that its certificate is trusted."
            ) from None
        finally:
            self._http.close()
