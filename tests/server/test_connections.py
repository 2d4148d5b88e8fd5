import resource
import socket
import time
from contextlib import ExitStack

import pytest

from stream_bayes import limits
from stream_bayes.server import listening
from tests.services import eventually

RATE = ("rate", "http", "--success", "paid", "--follow", "--json", "--store", "s.db")
FEW_FILES = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))"
POST = b"POST /v1/sources/%b/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
STALLS = [b"", b"GET /healthz HTTP/1.1\r\nHo", POST % (b"events", 99) + b"{"]


@pytest.fixture
def connect():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 4_096), before[1]))
    with ExitStack() as stack:

        def open_(url, sent):
            address = ("127.0.0.1", int(url.rpartition(":")[2]))
            client = stack.enter_context(socket.create_connection(address, timeout=60))
            client.sendall(sent)
            return client

        yield open_
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def answer_to(client):
    try:
        return client.recv(4_096)
    except ConnectionResetError:
        return b""


def test_stalled_connections_time_out_while_others_are_served(product, connect):
    running = product(*RATE, "--listen", "{listen}", prelude=FEW_FILES).ready()

    def stall():
        stalled = [connect(running.url, STALLS[number % 3]) for number in range(1_100)]
        served = connect(running.url, POST % (b"events", 10) + b'{"paid":1}')
        assert answer_to(served).startswith(b"HTTP/1.1 200")
        return stalled

    assert {answer_to(client) for client in stall()} == {b""}
    stall()
    assert running.stop() == 0
    assert running.json["models"]["rate"]["events"] == 2
    assert "that stalled" in running.err and "the limit of 768" in running.err
    assert running.err.count("\n") <= 4, running.err


def test_a_trickle_is_cut_off_but_not_a_slow_upload_or_an_idle_client(server, connect, monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 2)
    idle = connect(server.url, probe := b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert answer_to(idle)
    slow, trickle = (connect(server.url, POST % (b"orders", 100_002) + b"{") for _ in range(2))
    parts = 100
    with pytest.raises(ConnectionError):
        while parts := parts - 1:
            slow.sendall(b" " * 1_000)
            trickle.sendall(b" ")
            time.sleep(0.2)
    slow.sendall(b" " * 1_000 * parts + b"}")
    assert answer_to(slow).startswith(b"HTTP/1.1 200")
    idle.sendall(probe)
    assert answer_to(idle)


def test_a_client_that_reads_no_answer_is_closed(server, connect, monkeypatch, caplog):
    monkeypatch.setattr(limits, "STALL_SECONDS", 1)
    monkeypatch.setattr(limits, "IDLE_SECONDS", 1)
    asked = b"GET /assets/page.css HTTP/1.1\r\nHost: localhost\r\n\r\n"
    client = connect(server.url, b"")
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    client.sendall(asked * 1_000)
    closed = []
    real = listening.Server._close
    monkeypatch.setattr(listening.Server, "_close", lambda *one: closed.append(real(*one)))
    eventually(lambda: closed)
