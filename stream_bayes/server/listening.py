"""Serving from a thread beside the worker: the address, and the limits on clients' connections."""

import asyncio
import errno
import gc
import ipaddress
import logging
import re
import resource
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from stream_bayes import limits
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError
from stream_bayes.server.access import AccessPolicy
from stream_bayes.server.app import app_of
from stream_bayes.server.service import Service

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:/\s]+)):(?P<port>[0-9]{1,5})")
_LAST_PORT = 65_535
_EXIT_SECONDS = 15  # Well past the time that requests in hand are given.
# A request gives up the GIL at each socket call, and by default waits 5 ms to get it back.
_SWITCH_SECONDS = 0.000_2
_GRACE_SECONDS = 5
_SLOWEST_BYTES_PER_SECOND = 1_000
_LOG_EVERY_SECONDS = 60
_TICKS_PER_SECOND = 10
_ACCEPTED_AT_ONCE, _BACKLOG = 16, 2_048


class Listener:
    """HOST:PORT. It stays bound from one config to the next, so a reload refuses no caller."""

    def __init__(self, listen: str) -> None:
        host, port = _host_and_port(listen)
        ip = ipaddress.ip_address(_resolved(host, port))
        self._access = AccessPolicy.from_environment(listen, host, loopback=ip.is_loopback)
        self._socket = _bound(listen, str(ip), port)
        if ip.is_unspecified:
            host = "localhost"
        elif ":" in host:
            host = f"[{host}]"
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"

    @contextmanager
    def serving(self, reporter: Reporter, worker: Worker) -> Iterator[None]:
        """Signals are left to the caller."""
        self._access.check_write_keys(reporter.config.sources)
        with Service(reporter, worker) as service:
            server = Server(app_of(service, self._access))
            thread = threading.Thread(target=server.run, args=([self._socket.dup()],), daemon=True)
            thread.start()
            try:
                with short_pauses():
                    yield
            finally:
                server.should_exit = True
                thread.join(_EXIT_SECONDS)

    def close(self) -> None:
        self._socket.close()


@contextmanager
def short_pauses() -> Iterator[None]:
    """GIL and garbage collector settings that keep request latency low beside the worker."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # A full collection stops every thread, and would walk all that is imported.
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(before)


class Server(uvicorn.Server):
    """Closes connections that stall and, when there are too many, the one that is quietest.

    uvicorn itself times only idle connections.
    """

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
            for connection in list(self._open):
                if connection.is_overdue(now):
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
            waiting = (client for client in self._open if client.waits_for_client())
            quietest = min(waiting, key=lambda client: client.heard_at)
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
        self._due = latest if self.is_idle else min(latest, earned)
        self.is_idle = False
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.heard_at = time.monotonic()
        self.is_idle = self.conn.their_state is not h11.SEND_BODY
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


def _host_and_port(listen: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(listen.strip())
    if not found or int(found["port"]) > _LAST_PORT:
        raise ConfigError(
            f'listen: "{listen}" is not HOST:PORT. Write it as 127.0.0.1:8420 or [::1]:8420.'
        )
    return found["six"] or found["host"], int(found["port"])


def _resolved(host: str, port: int) -> str:
    try:
        # Of a name's addresses IPv4 comes first, since every client tries that one.
        return str(min(socket.getaddrinfo(host, port, proto=socket.IPPROTO_TCP))[4][0])
    except (socket.gaierror, UnicodeError):
        raise ConfigError(f'listen: "{host}" is not a known host. Try 127.0.0.1:{port}.') from None


def _bound(listen: str, address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        both = address == "::" and socket.has_dualstack_ipv6()
        made = socket.create_server((address, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        reason = {
            errno.EADDRINUSE: "is in use. Stop what listens there, or choose another port",
            errno.EADDRNOTAVAIL: f"is not an address of this machine. Try 127.0.0.1:{port}",
            errno.EACCES: "is not allowed. Choose a port above 1023",
        }.get(error.errno or 0, f"can't be used: {error.strerror}")
        raise ConfigError(f"listen: {listen} {reason}.") from None
    # asyncio turns Nagle's 40 ms delay off only for a socket that names TCP as its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())
