"""A topic, a store and real workers between them."""

import threading
from contextlib import closing, contextmanager

from prometheus_client.parser import text_string_to_metric_families

from stream_bayes.store.database import Database
from tests.faults.workload import Workload, counted, write_config
from tests.services import eventually

PATIENCE_SECONDS = 180


class Deployment:
    def __init__(self, folder, topic, store, product):
        self.topic, self.store = topic, store
        self._folder, self._product = folder, product
        self.workload, self.weighted = Workload(folder), False

    def config(self, **settings):
        path = self._folder / "worker.toml"
        return write_config(path, self.topic.url, self.store, weighted=self.weighted, **settings)

    def send(self, count, **options):
        self.topic.send(self.workload.events(count), **options)

    @contextmanager
    def under_load(self):
        enough, producer = threading.Event(), self.topic.producer()

        def produce():
            while not enough.wait(0.3):
                self.topic.produce(producer, self.workload.events(100))

        (thread := threading.Thread(target=produce)).start()
        try:
            yield
        finally:
            enough.set()
            thread.join()

    def follow(self, *faults, **settings):
        """A worker that serves. Each fault is a call of a function in `injection`."""
        config = self.config(listen="${LISTEN}", **settings)
        return self._product("run", config, "--json", prelude=prelude_of(*faults))

    def run_to_end(self, *faults, code=0):
        config = self.config()
        worker = self._product("run", config, "--until-end", "--json", prelude=prelude_of(*faults))
        assert worker.wait() == code
        return worker

    def offsets(self):
        with closing(Database(self.store)) as database, database.reading() as connection:
            found = connection.run("SELECT part, MIN(reached) FROM checkpoints GROUP BY part")
        return {int(name.rpartition("/")[2]): reached for name, reached in found}

    def await_the_end(self):
        eventually(lambda: self.offsets() == self.topic.ends(), PATIENCE_SECONDS, every=0.2)

    def counted(self):
        path = self._folder / "reading.toml"
        return counted(write_config(path, self.topic.url, self.store))

    def assert_exact(self):
        self.await_the_end()
        assert self.counted() == self.workload.recount()


def prelude_of(*faults):
    calls = "".join(f"injection.{fault}\n" for fault in faults)
    return calls and f"from tests.faults import injection\n{calls}"


def scrape(worker):
    """Each metric's values, by labels."""
    answer = worker.get("/metrics")
    assert answer.status_code == 200
    metrics = {}
    for family in text_string_to_metric_families(answer.text):
        for sample in family.samples:
            series = metrics.setdefault(sample.name.removeprefix("stream_bayes_"), {})
            series[tuple(sorted(sample.labels.items()))] = sample.value
    return metrics
