"""Who may call: the holder of the token or, without one, anyone but another site's page."""

import hmac
import os
import re
from dataclasses import dataclass, field
from typing import Self

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_bayes.errors import ConfigError
from stream_bayes.server.responses import HttpError

TOKEN, NO_AUTH = "STREAM_BAYES_TOKEN", "STREAM_BAYES_NO_AUTH"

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
        token, waived = os.environ.get(TOKEN, "").strip(), os.environ.get(NO_AUTH) == "1"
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

    def refusal(self, headers: Headers) -> HttpError | None:
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode(), self.token)
            if matches and scheme.lower() == "bearer":
                return None
            message = f"the token is {'wrong' if given else 'missing'}. Send the server's {TOKEN}"
            challenge = {"WWW-Authenticate": "Bearer"}
            return HttpError(401, f'{message} as "Authorization: Bearer TOKEN".', challenge)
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


def guarded(app: ASGIApp, access: AccessPolicy) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = access.refusal(Headers(scope=scope))
        scope["trusted"] = refusal is None
        await (refusal.response() if refusal and not is_open(scope["path"]) else app)(
            scope, receive, send
        )

    return guard


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers set these headers, and a page can't forge them. Other clients send none."""
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    if site is not None:
        followed_a_link = origin is None and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not followed_a_link
    return origin is not None and origin.partition("://")[2] != headers.get("host")
