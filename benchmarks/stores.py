"""Reading into a store that outlives the run, and what that costs the worker and the database."""

import json
import tempfile
from contextlib import closing, contextmanager
from typing import NamedTuple

from benchmarks.processes import cpu_seconds
from benchmarks.systems import check, counts_in, write_config
from stream_bayes.store.database import Database
from tests.services import Postgres, Product

# The clock starts after the imports.
_TIMED = """
import atexit, re, time, stream_bayes.cli
stream_bayes.cli.tune_process()
import stream_bayes.cli.session, stream_bayes.engine.worker
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda since: print(time.process_time() - since, peak()), time.process_time())
"""


class Store(NamedTuple):
    url: str
    server: object = None

    def cpu_seconds(self):
        return cpu_seconds(self.server.process) if self.server else 0


class Run(NamedTuple):
    seconds: float
    """Of CPU, the database's included."""
    database: float
    megabytes: float
    stored: int


def stores(bench):
    """By kind, a way to make a new store."""

    @contextmanager
    def sqlite():
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            yield Store(f"{folder}/counts.db")

    @contextmanager
    def postgres():
        with Postgres(fsync=True) as server:
            yield Store(server.database(), server)

    return {"SQLite": sqlite, "PostgreSQL": postgres}


def read_into(bench, store, work, models, goal=None):
    """`stream-bayes run --until-end`. The counts of its only goal, or of this one, are checked."""
    config = write_config(bench.folder, work.source, models, store=store.url)
    before = store.cpu_seconds()
    with Product("run", config, "--until-end", "--json", prelude=_TIMED) as worker:
        if worker.wait(None):
            raise RuntimeError(worker.err)
        text, _, last = worker.out.rstrip().rpartition("\n")
    database, report = store.cpu_seconds() - before, json.loads(text)
    for model in report["models"].values():
        model["rows"] = [row for row in model["rows"] if goal in (None, row["group"].get("goal"))]
    check("stream-bayes", counts_in(report), work.counts)
    seconds, kilobytes = map(float, last.split())
    with closing(Database(store.url)) as opened:
        return Run(seconds + database, database, kilobytes / 1024, opened.size())
