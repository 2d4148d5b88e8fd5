"""Time limits on clients, and a limit on their number. uvicorn times only idle connections."""

import asyncio
import logging
import resource
import socket
import time
from typing import cast

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from stream_bayes import limits

log = logging.getLogger(__name__)

_GRACE_SECONDS = 5
_SLOWEST_BYTES_PER_SECOND = 1_000
_LOG_EVERY_SECONDS = 60
_TICKS_PER_SECOND = 10
_ACCEPTED_AT_ONCE, _BACKLOG = 16, 2_048


class Server(uvicorn.Server):
    """Closes connections that stall and, when there are too many, the one that is quietest."""

    def __init__(self, app: ASGIApp) -> None:
        server = self

        class Connection(_Connection):
            def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
                super().connection_made(transport)
                server._make_room()

        config = uvicorn.Config(
            app,
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_ACCEPTED_AT_ONCE,
            timeout_keep_alive=limits.IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS + 1,
        )
        super().__init__(config)
        self._open = cast(set[_Connection], self.server_state.connections)
        # The store and the sources need file descriptors too.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = min(limits.CONNECTIONS, files * 3 // 4)
        self._stalled = self._crowded_out = 0
        self._log_due = 0.0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # asyncio accepts as many at once as its backlog, which could use up the file descriptors.
        for listener in sockets or ():
            listener.listen(_BACKLOG)

    async def on_tick(self, counter: int) -> bool:
        if not counter % _TICKS_PER_SECOND:
            now = time.monotonic()
            for connection in [one for one in self._open if one.is_overdue(now)]:
                self._stalled += not connection.is_idle
                self._close(connection)
            if now >= self._log_due:
                self._log_closed()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Otherwise uvicorn cancels their requests, and logs a traceback for each.
        def close_the_rest() -> None:
            self._stalled += len(self._open)
            for connection in list(self._open):
                self._close(connection)

        asyncio.get_running_loop().call_later(_GRACE_SECONDS, close_the_rest)
        await super().shutdown(sockets)
        self._log_closed()

    def _make_room(self) -> None:
        if len(self._open) > self._most:
            waiting = (one for one in self._open if one.waits_for_client())
            quietest = min(waiting, key=lambda one: one.heard_at)
            self._crowded_out += not quietest.is_idle
            self._close(quietest)

    def _close(self, connection: "_Connection") -> None:
        self._open.discard(connection)
        connection.transport.abort()

    def _log_closed(self) -> None:
        if self._stalled or self._crowded_out:
            log.warning(
                "Connections closed: %s that stalled, and %s to stay within the limit of %s.",
                *(f"{count:,}" for count in (self._stalled, self._crowded_out, self._most)),
            )
            self._stalled = self._crowded_out = 0
            self._log_due = time.monotonic() + _LOG_EVERY_SECONDS


class _Connection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.heard_at, self.is_idle, self._unsent = time.monotonic(), False, 0
        self._due = self.heard_at + limits.STALL_SECONDS

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        latest = self.heard_at + limits.STALL_SECONDS
        # Bytes buy time, so that a byte now and then doesn't hold a connection for good.
        earned = self._due + len(data) / _SLOWEST_BYTES_PER_SECOND
        self._due, self.is_idle = latest if self.is_idle else min(latest, earned), False
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.heard_at, self.is_idle = time.monotonic(), self.conn.their_state is not h11.SEND_BODY
        self._due = self.heard_at + (limits.IDLE_SECONDS if self.is_idle else limits.STALL_SECONDS)
        super().on_response_complete()

    def waits_for_client(self) -> bool:
        if self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            return True
        return self.conn.their_state is h11.SEND_BODY and not self.flow.read_paused

    def is_overdue(self, now: float) -> bool:
        unsent, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if self._unsent < unsent or not self.waits_for_client():
            self.heard_at, self._due = now, max(self._due, now + limits.STALL_SECONDS)
        return now > self._due
