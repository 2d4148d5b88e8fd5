import pytest

from stream_bayes import Classifier, Updater
from stream_bayes.models.classifier.replica import negated
from stream_bayes.models.classifier.scoring import expiry
from stream_bayes.store.counts import StoredCounts


class Trained:
    """A classifier on a store of its own."""

    def __init__(self, events, batch, time, settings):
        self.model = Classifier(**{"label": "y"} | settings)
        self.updater = Updater({"model": self.model}, time=time)
        self.learn(events, batch)

    def learn(self, events, batch=None):
        size = batch or len(events) or 1
        for start in range(0, len(events), size):
            self.updater.update(events[start : start + size])
        return self

    def predict(self, **features):
        return self.updater.predict("model", features)

    @property
    def report(self):
        return self.updater.report().models["model"]

    @property
    def classes(self):
        return {row.group["class"]: row.successes for row in self.report.rows}

    def tables(self, *names):
        """What the store holds: the named tables, or all of the model's own."""
        with self.updater._database.reading() as connection:
            counts = StoredCounts(connection, self.updater._committer.ids["model"])
            names = names or [name for name in counts.tables() if not name.startswith("_")]
            return {name: rows for name in names if (rows := counts.totals(name).rows())}

    def current_tables(self):
        """Without the rows that nothing reads again, which are removed only now and then."""
        with self.updater._database.reading() as connection:
            counts = StoredCounts(connection, self.updater._committer.ids["model"])
            outdated = {name: negated(rows) for name, rows in expiry(counts.totals).items()}
        tables = {name: set(rows) for name, rows in self.tables().items()}
        return tables | {name: tables[name] - set(old.rows()) for name, old in outdated.items()}


@pytest.fixture(scope="session")
def trained():
    def train(events=(), *, batch=None, time=None, **settings):
        return Trained(events, batch, time, settings)

    return train
