"""Small posts over HTTP, from one client and from many."""

import itertools
import selectors
import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.figures import figure, heading
from benchmarks.processes import cpu_seconds
from tests.services import Product, eventually

_CLIENTS, _SECONDS = 14, 3
_SLOW_DISK_SECONDS = 0.004
_CONFIG = """
store = "posts.db"
listen = "${LISTEN}"
sources.clicks.url = "http"
rates.items = { successes = "clicks", trials = "views", by = "item" }
"""
# A disk that really flushes, or a database in another zone. The wait holds the store's lock.
_SLOW_DISK = f"""
import time
from stream_bayes.store.sqlite import SqliteConnection as Connection
commit = Connection.commit
def slow_commit(self):
    if self._writing:
        time.sleep({_SLOW_DISK_SECONDS})
    commit(self)
Connection.commit = slow_commit
"""
_keys = itertools.count()


def run(bench):
    slow = f"with {_SLOW_DISK_SECONDS * 1_000:g} ms added to each commit"
    for disk, prelude in (("on this disk", ""), (slow, _SLOW_DISK)):
        with serving(bench, prelude) as (server, _):
            rounds = [[_post(server, n) for n in (1, _CLIENTS)] for _ in range(bench.rounds)]
            check_counted(server, sum(posts for one in rounds for posts, _ in one))
        heading(f"Posts of one event, each with a key, {disk}")
        for name, runs in zip(("One client", "14 clients"), zip(*rounds, strict=True), strict=True):
            figure(f"{name}: posts a second", [posts / _SECONDS for posts, _ in runs])
            figure(f"{name}: server's CPU a post, µs", [1e6 * cpu / posts for posts, cpu in runs])
        figure("14 clients ÷ one", [many[0] / one[0] for one, many in rounds], "at least", 4)


@contextmanager
def serving(bench, prelude=""):
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        Path(folder, "posts.toml").write_text(_CONFIG)
        with Product("run", "posts.toml", cwd=folder, prelude=prelude) as server:
            yield server.ready(), Path(folder, "posts.db")


def check_counted(server, events):
    eventually(
        lambda: server.get("/v1/report?rows=0").json()["models"]["items"]["events"] == events
    )


def connect(server):
    host, port = server.listen.split(":")
    return socket.create_connection((host, int(port)))


def send_post(client):
    key = next(_keys)
    body = b'{"item": "i%d", "clicks": %d, "views": 1}' % (key % 20, key % 7 == 0)
    client.sendall(
        b"POST /v1/sources/clicks/events HTTP/1.1\r\nHost: localhost\r\n"
        b"Idempotency-Key: %d\r\nContent-Length: %d\r\n\r\n%b" % (key, len(body), body)
    )


def read_answer(client):
    answer = b""
    while not answer.endswith(b"}"):
        answer += (received := client.recv(4_096))
        assert received, answer
    assert answer.endswith(b'{"stored":1,"repeated":false}'), answer


def _post(server, clients):
    """Each posts as soon as it has its answer. Bare sockets leave the cores to the server."""
    with ExitStack() as stack:
        waiting = stack.enter_context(selectors.DefaultSelector())
        for _ in range(clients):
            client = stack.enter_context(connect(server))
            waiting.register(client, selectors.EVENT_READ)
            send_post(client)
        posts, cpu, end = 0, cpu_seconds(server.process), time.monotonic() + _SECONDS
        while waiting.get_map():
            for ready, _ in waiting.select():
                read_answer(ready.fileobj)
                posts += 1
                if time.monotonic() < end:
                    send_post(ready.fileobj)
                else:
                    waiting.unregister(ready.fileobj)
        return posts, cpu_seconds(server.process) - cpu
