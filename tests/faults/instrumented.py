"""`stream-bayes run` in a process that starts at once and tells when it is in a batch."""

import multiprocessing
import os
import sys
import time

from stream_bayes.cli import main
from stream_bayes.engine.committer import Committer

# Forked from a process that has loaded the product, or imports would take most of a soak.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [__name__, "tests.faults.workload", "tests.services", "stream_bayes.cli.session"]
)


class Worker:
    def __init__(self, config, log, batch_seconds):
        self.config = config
        self._begun, self._ended = PROCESSES.RawValue("q"), PROCESSES.RawValue("q")
        arguments = (config, log, self._begun, self._ended, batch_seconds)
        self.process = PROCESSES.Process(target=_run, args=arguments, daemon=True)
        self.process.start()

    @property
    def has_worked(self):
        return self._begun.value > 0

    @property
    def in_a_batch(self):
        return self._begun.value > self._ended.value

    def kill(self):
        self.process.kill()
        self.process.join()


def _run(config, log, begun, ended, batch_seconds):
    commit = Committer.commit

    def timed_commit(*arguments):
        started = time.monotonic()
        begun.value += 1
        try:
            return commit(*arguments)
        finally:
            ended.value += 1
            batch_seconds.value = time.monotonic() - started

    Committer.commit = timed_commit
    with log.open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.exit(main(["run", str(config), "--json"]))
