"""What a receiver that is down costs a worker that follows a file."""

import socket
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.figures import figure, heading
from benchmarks.processes import cpu_seconds
from tests.services import Product, eventually

EXPERIMENTS, SECONDS, EVENTS_A_SECOND = 20, 15, 5_000
CONFIG = """
listen = "${LISTEN}"
[sources.events]
url = "events.jsonl"
[experiments.shop]
unit = "user"
experiment = "test"
variant = "variant"
control = "A"
goals.order = "ordered"
"""


def run(bench):
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as hanging:
        refusing.bind(("127.0.0.1", 0))
        receivers = {"none": None, "refuses": refusing, "never answers": hanging}
        seconds = bench.size(SECONDS)
        results = bench.race(
            {name: lambda one=one: _cpu(bench, one, seconds) for name, one in receivers.items()}
        )
    heading("CPU time with a dead receiver, over that with nothing published")
    for name in ("refuses", "never answers"):
        shares = [dead / plain for dead, plain in zip(results[name], results["none"], strict=True)]
        figure(f"It {name}", shares, "under", 1.05)


def _cpu(bench, receiver, seconds):
    """Every split is broken, so messages wait from the start."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder, config = Path(name), CONFIG
        if receiver:
            config += f'[publish.dead]\nurl = "http://127.0.0.1:{receiver.getsockname()[1]}/"\n'
        (folder / "shop.toml").write_text(config)
        _append(folder, 0)
        with Product("run", "shop.toml", cwd=folder) as worker:
            eventually(lambda: len(worker.get("/v1/changes").json()["changes"]) >= EXPERIMENTS)
            before = cpu_seconds(worker.process)
            for second in range(1, seconds + 1):
                _append(folder, second)
                time.sleep(1)
            events = (seconds + 1) * EVENTS_A_SECOND
            eventually(lambda: _counted(worker) == events, every=1)
            return cpu_seconds(worker.process) - before


def _counted(worker):
    return worker.get("/v1/report", params={"rows": 0}).json()["models"]["shop"]["events"]


def _append(folder, second):
    random, users = np.random.default_rng(second), np.arange(EVENTS_A_SECOND)
    events = {
        "user": users + second * EVENTS_A_SECOND,
        "test": users % EXPERIMENTS,
        "variant": random.choice(["A", "B"], len(users), p=[0.8, 0.2]),
        "ordered": random.random(len(users)) < 0.1,
    }
    with (folder / "events.jsonl").open("a") as file:
        file.write(pl.DataFrame(events).write_ndjson())
