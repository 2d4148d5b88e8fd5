"""The latency of `estimates` over HTTP, among few groups and many, idle and while events arrive."""

import http.client
import json
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import numpy as np
import polars as pl

from benchmarks.figures import figure, heading
from tests.services import Product, eventually

_FEW, _MANY, _CATEGORIES = 1_000, 100_000, 40
_TURNS, _REQUESTS_A_TURN = 8, 10
_EVENTS_A_WRITE, _WRITES_A_SECOND = 200, 5
_CONFIG = """
listen = "${LISTEN}"
sources.views = { url = "views.jsonl", time = "time" }

[rates.items]
success = "clicked"
by = ["category", "item"]
pool_by = ["category"]
"""


def run(bench):
    sizes = (_FEW, max(bench.size(_MANY), _FEW + 1))
    for title, setting in (("`pool_by`", ""), ("`pool_by` and `half_life`", 'half_life = "7d"')):
        with ExitStack() as stack:
            folders = [bench.folder / f"{size}-{len(setting)}" for size in sizes]
            servers = [
                stack.enter_context(_serving(folder, size, setting))
                for folder, size in zip(folders, sizes, strict=True)
            ]
            idle = [_round(servers, sizes) for _ in range(bench.rounds)]
            with _events_arriving(folders, sizes):
                busy = [_round(servers, sizes) for _ in range(bench.rounds)]
        heading(f"Lookups with {title}")
        for state, rounds in (("idle", idle), ("while events arrive", busy)):
            for name in rounds[0]:
                figure(f"{name}, {state}, ms", [one[name] for one in rounds])
            many = [one["100 of many"] / one["100 of few"] for one in rounds]
            figure(f"100 among {sizes[1]:,} ÷ among {_FEW:,}, {state}", many, "at most", 2)
            single = [one["1 of many"] / one["/healthz"] for one in rounds]
            figure(f"One group ÷ `/healthz`, {state}", single, "at most", 5)


@contextmanager
def _serving(folder, size, setting):
    folder.mkdir()
    (folder / "items.toml").write_text(_CONFIG + setting)
    random = np.random.default_rng(0)
    # Five days with views for each item.
    _views(random, np.tile(np.arange(size), 5), days=30).write_ndjson(folder / "views.jsonl")
    with Product("run", "items.toml", cwd=folder) as server:
        server.ready()
        eventually(lambda: server.get("/v1/health").json()["sources"]["views"]["lag"] == 0)
        eventually(lambda: _counted(server) == 5 * size)
        yield server


def _counted(server):
    return server.get("/v1/report?rows=0").json()["models"]["items"]["events"]


def _views(random, items, days):
    clicked = random.random(len(items)) < (1 + items % _CATEGORIES + items % 7) / 150
    times = time.time() - days * 86_400 * np.sort(random.random(len(items)))[::-1]
    return pl.DataFrame(
        {"category": items % _CATEGORIES, "item": items, "clicked": clicked, "time": times}
    )


@contextmanager
def _events_arriving(folders, sizes):
    done, random = threading.Event(), np.random.default_rng(1)

    def append():
        while not done.wait(1 / _WRITES_A_SECOND):
            for folder, size in zip(folders, sizes, strict=True):
                with (folder / "views.jsonl").open("a") as file:
                    items = random.integers(size, size=_EVENTS_A_WRITE)
                    file.write(_views(random, items, days=0).write_ndjson())

    thread = threading.Thread(target=append)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _round(servers, sizes):
    """Median milliseconds. The kinds of request take turns, so a slow moment slows them all."""
    few, many = (http.client.HTTPConnection(server.listen) for server in servers)
    random, taken = np.random.default_rng(), defaultdict(list)

    def asking(size, count):
        items = random.integers(size, size=count).tolist()
        groups = [{"category": item % _CATEGORIES, "item": item} for item in items]
        return "POST", "/v1/models/items/estimates", json.dumps({"groups": groups}).encode()

    kinds = {
        "100 of few": (few, lambda: asking(sizes[0], 100)),
        "100 of many": (many, lambda: asking(sizes[1], 100)),
        "/healthz": (many, lambda: ("GET", "/healthz")),
        "1 of many": (many, lambda: asking(sizes[1], 1)),
    }
    for _ in range(_TURNS):
        for name, (connection, request_of) in kinds.items():
            for request in [request_of() for _ in range(_REQUESTS_A_TURN)]:
                began = time.perf_counter()
                connection.request(*request)
                response = connection.getresponse()
                body = response.read()
                taken[name].append(1_000 * (time.perf_counter() - began))
                assert response.status == 200, body
    return {name: float(np.median(times)) for name, times in taken.items()}
