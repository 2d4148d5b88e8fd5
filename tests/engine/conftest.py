import pytest

from stream_bayes.config import Binding, Config
from stream_bayes.engine.committer import NO_BACKLOG, Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.events.json_records import DictRecords
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.sources.source import BEGINNING, Batch
from stream_bayes.store.database import Database


class Engine:
    """A committer that is fed by hand, under a clock that the test sets."""

    def __init__(self, url, models, source="-", **reading):
        self.now = 1_700_000_000
        self.settings = SourceSettings(url=source, **reading)
        bindings = {name: Binding(model, ("s",)) for name, model in models.items()}
        config = Config(sources={"s": self.settings}, models=bindings)
        self.database = Database(url, durable=False)
        self.committer = Committer(config, self.database, self.clock)
        self.reporter = Reporter(config, self.database, clock=self.clock, committer=self.committer)

    def clock(self):
        return self.now * 10**6

    def commit(self, events, start=None, partition="p", lag=0, backlog=NO_BACKLOG):
        if start is None:
            offset_range = self.committer.offset_ranges("s").get(partition)
            start = offset_range.min if offset_range else BEGINNING
        first = max(start, 0)
        records = DictRecords(events, range(first, first + len(events)), self.settings)
        return self.committer.commit(
            "s", Batch(partition, start, first + len(events), records, lag=lag), backlog
        )

    def report(self, name="m"):
        return self.reporter.model_report(name)

    def rows_in(self, table):
        with self.database.reading() as connection:
            return connection.run(f"SELECT COUNT(*) FROM {table}")[0][0]


@pytest.fixture
def open_engine(store_url):
    opened = []

    def opened_engine(models, **reading):
        opened.append(
            Engine(store_url, models if isinstance(models, dict) else {"m": models}, **reading)
        )
        return opened[-1]

    yield opened_engine
    for one in opened:
        one.database.close()
