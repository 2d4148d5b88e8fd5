"""Running the product, or a peer, in a process of its own, and checking what it counted."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.peers import installing
from tests.services import free_port

_ROOT = Path(__file__).parents[1]
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

RATE = {"rates.rate": {"success": "converted", "by": ["experiment", "variant"]}}
EXPERIMENT = {
    "experiments.test": {
        "unit": "user",
        "exposure": "event=exposure",
        "experiment": "experiment",
        "variant": "variant",
        "control": "control",
        "goal": "event=purchase",
    }
}


class Work(NamedTuple):
    source: object
    """A topic's URL, or a path."""
    events: int
    counts: dict
    """[successes, trials] by group."""


class Result(NamedTuple):
    speed: float
    """Events per CPU-second."""
    wall_speed: float
    megabytes: float
    counts: dict
    store_bytes: int = 0


def write_config(folder, source, models, *, store="counts.db", listen=None, **read):
    tables = {
        "": {"store": store, "listen": listen},
        "sources.events": {"url": str(source), "time": "timestamp", **read},
        **{name: {"source": "events", **model} for name, model in models.items()},
    }
    lines = []
    for name, table in tables.items():
        lines += [f"[{name}]"] * bool(name)
        lines += [f"{key} = {json.dumps(value)}" for key, value in table.items() if value]
    path = Path(folder, "bench.toml")
    path.write_text("\n".join(lines))
    return path


def ours(work, models=RATE, *, scraped=False, **read):
    """`stream-bayes run --until-end` into a new SQLite store. Its first model is checked."""
    listen = f"127.0.0.1:{free_port()}" if scraped else None
    with tempfile.TemporaryDirectory() as folder, _scraping(listen) if scraped else nullcontext():
        config = write_config(folder, work.source, models, **read)
        command = ["-m", "benchmarks.metered", work.events, "run", config, "--until-end", "--json"]
        report, result = _run(sys.executable, *command, *["--listen", listen] * scraped)
        result = result._replace(store_bytes=Path(folder, "counts.db").stat().st_size)
    return _checked("stream-bayes", result._replace(counts=counts_in(json.loads(report))), work)


def counts_in(report):
    counts = {}
    for row in next(iter(report["models"].values()))["rows"]:
        group = "/".join(value for name, value in row["group"].items() if name != "goal")
        counts[group] = [row["successes"], row["trials"]]
    return counts


def peer(name, work, *arguments):
    """The script benchmarks/peers/NAME.py."""
    python = installing.peers_python() if name in installing.APART else sys.executable
    command = ["-m", f"benchmarks.peers.{name}", work.source, work.events, *arguments]
    return _checked(name, _run(python, *command)[1], work)


def kafka_streams(work, style, shape="flat", rounds=1):
    """A result for each round. They share one process, since it takes long to warm up."""
    command = [*installing.streams_command(), work.source, work.events, style, shape, rounds]
    before, last = _run(*command)
    earlier = [Result(**json.loads(line)) for line in before.splitlines() if line.startswith("{")]
    return [_checked("Kafka Streams", result, work) for result in [*earlier, last]]


def _run(*command):
    """What a command printed before its result, and the result."""
    words, environment = list(map(str, command)), os.environ | _ONE_THREAD
    done = subprocess.run(words, cwd=_ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr[-4000:]}")
    before, _, last = done.stdout.rstrip().rpartition("\n")
    return before, Result(**json.loads(last))


def _checked(name, result, work):
    check(name, result.counts, work.counts)
    return result


def check(name, counts, recount):
    for group in sorted(counts.keys() | recount.keys()):
        if (got := counts.get(group)) != (right := recount.get(group)):
            raise RuntimeError(f"{name} counted {got} for {group}, and the events hold {right}.")


@contextmanager
def _scraping(listen):
    """Fetch /metrics, and again a second after each answer."""
    stop, answers = threading.Event(), []

    def scrape():
        with httpx.Client(timeout=60, trust_env=False) as client:
            while not stop.wait(1 if answers else 0.1):
                with suppress(httpx.TransportError):
                    answers.append(client.get(f"http://{listen}/metrics").status_code)

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    if set(answers) != {200}:
        raise RuntimeError(f"/metrics answered {answers}.")
