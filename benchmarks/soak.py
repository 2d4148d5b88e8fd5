"""Three workers under kills, freezes and restarts; then their counts against DuckDB's recount.

    python -m benchmarks.soak --kills 1000

The seed fixes the events and the order of faults. Where a fault lands depends on timing.
"""

import argparse
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from stream_bayes.store.database import Database
from tests.faults.instrumented import PROCESSES, Worker
from tests.faults.workload import Workload, counted, write_config
from tests.services import Broker, Postgres, eventually

WORKERS = 3
PARTITIONS = 4
PATIENCE_SECONDS = 600


class Soak:
    def __init__(self, folder, broker, postgres, seed, session_ms):
        self.broker, self.postgres, self.random = broker, postgres, random.Random(seed)
        self.topic, self.store = broker.topic(PARTITIONS), postgres.database()
        self.workload, self.log = Workload(folder, seed), folder / "workers.log"
        self.aborted = Workload(Path(tempfile.mkdtemp(dir=folder)), seed + 1)
        self.config = write_config(
            folder / "soak.toml", self.topic.url, self.store, session_ms=session_ms
        )
        self.batch_seconds = PROCESSES.RawValue("d")
        self.workers = [self._start(self.config) for _ in range(WORKERS)]
        self.counts, self.recoveries = Counter(), defaultdict(list)
        self.enough = threading.Event()

    def run(self, faults):
        producer = threading.Thread(target=self._produce, daemon=True)
        producer.start()
        try:
            self._recover()
            for fault in faults:
                getattr(self, fault.replace(" ", "_"))()
                self.counts[fault] += 1
                if fault == "kill" and self.counts[fault] % 50 == 0:
                    print(f"{self.counts[fault]} kills, {self.workload.made:,} events", flush=True)
            self.enough.set()
            producer.join()
            recount = self.workload.recount()
            self._drain()
        finally:
            for worker in self.workers:
                worker.kill()
        return counted(self.config), recount

    def kill(self):
        victim = self._busy_worker()
        victim.kill()
        self.counts["kills in the middle of a batch"] += victim.in_a_batch
        self.workers[self.workers.index(victim)] = self._start(victim.config)
        if self.counts["kill"] % 10 == 0:
            self.recoveries["kill"].append(self._recover())

    def freeze(self):
        victim = self._busy_worker()
        os.kill(victim.process.pid, signal.SIGSTOP)
        self.recoveries["freeze"].append(self._recover())
        os.kill(victim.process.pid, signal.SIGCONT)

    def broker_restart(self):
        self.broker.restart(crash=self.random.random() < 0.5)
        self.recoveries["broker restart"].append(self._recover())

    def database_restart(self):
        self._busy_worker()
        self.postgres.restart(crash=self.random.random() < 0.5)
        self.recoveries["database restart"].append(self._recover())

    def aborted_transaction(self):
        self.topic.send_transaction(self.aborted.events(200), commit=False)

    def _start(self, config):
        return Worker(config, self.log, self.batch_seconds)

    def _produce(self):
        producer = self.topic.producer(**{"compression.type": "lz4"})
        while not self.enough.wait(0.5):
            self.topic.produce(producer, self.workload.events(400))

    def _busy_worker(self):
        def one_that_is_busy():
            self._replace_the_dead()
            busy = [worker for worker in self.workers if worker.in_a_batch]
            return busy and random.choice(busy)

        worker = eventually(one_that_is_busy, PATIENCE_SECONDS, every=0.005)
        # Anywhere from the start of a batch to just past its COMMIT.
        time.sleep(self.random.uniform(0, 1.1) * min(self.batch_seconds.value, 1))
        return worker

    def _replace_the_dead(self):
        for place, worker in enumerate(self.workers):
            if not worker.process.is_alive():
                # One that starts while the database is away gives up. No other may.
                if worker.has_worked:
                    raise RuntimeError(f"A worker gave up:\n{self.log.read_text()[-3000:]}")
                self.workers[place] = self._start(worker.config)

    def _recover(self):
        """Seconds until every partition has moved again."""
        since = time.time()
        self._await_checkpoints(lambda places: all(at / 1e6 > since for _, _, at in places))
        return time.time() - since

    def _drain(self):
        ends = self.topic.ends()
        self._await_checkpoints(
            lambda places: all(reached >= ends[int(part[-1])] for part, reached, _ in places)
        )

    def _await_checkpoints(self, suffice):
        def check():
            self._replace_the_dead()
            with database.reading() as connection:
                places = connection.run(
                    "SELECT part, MIN(reached), MIN(at) FROM checkpoints GROUP BY 1"
                )
            return len(places) == PARTITIONS and suffice(places)

        with closing(Database(self.store)) as database:
            eventually(check, PATIENCE_SECONDS)


def schedule(kills, seed):
    """The kills, and among them at least one of each other fault."""
    kills_for_each = {
        "kill": 1,
        "aborted transaction": 20,
        "freeze": 50,
        "database restart": 50,
        "broker restart": 100,
    }
    faults = [fault for fault, n in kills_for_each.items() for _ in range(max(kills // n, 1))]
    random.Random(seed).shuffle(faults)
    return faults


def soak(broker, postgres, kills, seed=0, session_ms=1_500):
    """Whether the counts are exact. Prints what happened."""
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    started, log_start = time.monotonic(), len(postgres.log.read_text())
    with tempfile.TemporaryDirectory(prefix="stream-bayes-soak-") as folder:
        run = Soak(Path(folder), broker, postgres, seed, session_ms)
        stored, recount = run.run(schedule(kills, seed))
        tracebacks = run.log.read_text().count("Traceback")
        if tracebacks:
            print(run.log.read_text())
    deadlocks = postgres.log.read_text()[log_start:].count("deadlock detected")
    print(f"Seed {seed}, session timeout {session_ms} ms, {time.monotonic() - started:,.0f} s")
    others = {"events": run.workload.made, "deadlocks": deadlocks, "tracebacks": tracebacks}
    for name, number in {**dict(sorted(run.counts.items())), **others}.items():
        print(f"{number:>12,}  {name}")
    for fault, seconds in sorted(run.recoveries.items()):
        print(
            f"After a {fault}, every partition moved again in {statistics.median(seconds):.1f} s "
            f"(median of {len(seconds)}; at most {max(seconds):.1f} s)"
        )
    for name in recount:
        same = stored[name] == recount[name]
        print(f"{name}: {'equal' if same else f'stored {stored[name]}, recount {recount[name]}'}")
    return stored == recount and not deadlocks and not tracebacks


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=1_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--session-ms", type=int, default=1_500, help="the product's is 6000")
    options = parser.parse_args()
    with Broker() as broker, Postgres() as postgres:
        return 0 if soak(broker, postgres, options.kills, options.seed, options.session_ms) else 1


if __name__ == "__main__":
    sys.exit(main())
