"""Who may call: the holder of the token or, without one, anyone but another site's page.

A source's write key only posts to that source.
"""

import hmac
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_bayes.errors import ConfigError
from stream_bayes.server.bodies import HttpError
from stream_bayes.sources.settings import SourceSettings

TOKEN, NO_AUTH = "STREAM_BAYES_TOKEN", "STREAM_BAYES_NO_AUTH"

_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_PREFLIGHT_SECONDS = 7_200
_OPEN = re.compile(r"/|/assets/.*|/healthz|/readyz|/v2/health/(live|ready)")
# Host names that DNS rebinding can't abuse, since no other site controls them.
_LOCAL_HOST = re.compile(r"[0-9.]+|\[.*\]|(.+\.)?localhost\.?|host\.docker\.internal|")


def is_open(path: str) -> bool:
    """Probes and the page's own files hold no data, and need no token."""
    return bool(_OPEN.fullmatch(path))


@dataclass(frozen=True)
class AccessPolicy:
    token: bytes = field(repr=False)
    only_host: str | None
    """The one Host header allowed beside local names. None allows any."""

    @classmethod
    def from_environment(cls, listen: str, host: str, *, loopback: bool) -> Self:
        token = os.environ.get(TOKEN, "").strip()
        waived = os.environ.get(NO_AUTH) == "1"
        if TOKEN in os.environ and not token:
            raise ConfigError(f"{TOKEN} is set but empty. Give it a secret, or unset it.")
        if not (token.isascii() and token.isprintable()):
            raise ConfigError(f"{TOKEN}: a header carries only printable ASCII. Choose another.")
        if not (token or loopback or waived):
            raise ConfigError(
                f"listen: other machines can reach {listen}. Set {TOKEN} to a secret that "
                f"callers must send or, on a network that you trust, {NO_AUTH}=1."
            )
        return cls(token.encode(), None if waived else host.lower())

    def check_write_keys(self, sources: Mapping[str, SourceSettings]) -> None:
        for name, source in sources.items():
            if source.write_key and not self.token and self.only_host is not None:
                raise ConfigError(
                    f"sources.{name}.write_key: without a token, whoever can post can also read. "
                    f"Set {TOKEN} to another secret."
                )
            if _matches(source.write_key or "", self.token):
                raise ConfigError(
                    f"sources.{name}.write_key: it is {TOKEN}, which allows everything. "
                    "Choose another."
                )

    def refusal_to_post(
        self, headers: Headers, source: SourceSettings | None, key: str, *, from_sdk: bool
    ) -> HttpError | None:
        write_key = (source and source.write_key) or ""
        origin = headers.get("origin", "") if _is_from_another_site(headers) else ""
        if source and _matches(key, write_key.encode()):
            if origin and not re.fullmatch(source.origin_pattern, origin):
                return HttpError(403, f"Origin: {origin} is not among this source's `origins`.")
            return None
        if _matches(key, self.token):
            if origin and from_sdk:
                advice = "Give the source a `write_key` and `origins`."
                return HttpError(403, f"a page shows its key to all, so not the token. {advice}")
            return None
        if write_key or (self.token and from_sdk):
            message = f"the write key is {'wrong' if key else 'missing'}. Use the source's"
            return HttpError(401, f"{message} `write_key`, or the server's {TOKEN}.", _CHALLENGE)
        return self.refusal(headers)

    def refusal(self, headers: Headers) -> HttpError | None:
        if self.token:
            if _matches(given := bearer_of(headers), self.token):
                return None
            message = f"the token is {'wrong' if given else 'missing'}. Send the server's {TOKEN}"
            return HttpError(401, f'{message} as "Authorization: Bearer TOKEN".', _CHALLENGE)
        host = re.sub(r":[0-9]*$", "", headers.get("host", "").lower())
        if self.only_host not in (None, host) and not _LOCAL_HOST.fullmatch(host):
            return HttpError(
                403,
                f'Host: without a token, it answers to localhost and not to "{host}". '
                f"Behind a proxy, set {TOKEN} or {NO_AUTH}=1.",
            )
        if _is_from_another_site(headers):
            return HttpError(403, "Origin: a page of another site may not call this server.")
        return None


def guarded(
    app: ASGIApp,
    access: AccessPolicy,
    sources: Mapping[str, SourceSettings],
    source_routes: Sequence[BaseRoute],
) -> ASGIApp:
    """A source's routes check their callers themselves, since a key may be in the body."""
    with_cors = {
        name: CORSMiddleware(
            app,
            allow_origin_regex=source.origin_pattern,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            allow_credentials=True,  # Beacons always ask for it. The server has no cookies.
            expose_headers=("Retry-After",),
            max_age=_PREFLIGHT_SECONDS,
        )
        for name, source in sources.items()
        if source.origins
    }

    def source_app(scope: Scope, headers: Headers) -> ASGIApp | None:
        asked = headers.get("access-control-request-method")
        is_preflight = scope["method"] == "OPTIONS" and asked and "origin" in headers
        meant = {**scope, "method": asked} if is_preflight else scope
        for route in source_routes:
            match, found = route.matches(meant)
            if match is Match.FULL:
                return with_cors.get(found["path_params"]["name"], None if is_preflight else app)
        return None

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        refusal = access.refusal(headers)
        scope["trusted"] = refusal is None
        chosen = source_app(scope, headers) if path.startswith("/v1/sources/") else None
        if chosen is None:
            chosen = refusal.response() if refusal and not is_open(path) else app
        await chosen(scope, receive, send)

    return guard


def bearer_of(headers: Headers) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _matches(given: str, secret: bytes) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(errors="replace"), secret)


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers set these headers, and a page can't forge them. Other clients send none."""
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    if site is not None:
        followed_a_link = origin is None and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not followed_a_link
    return origin is not None and origin.partition("://")[2] != headers.get("host")
