import threading
from contextlib import closing

import pytest

from stream_bayes import Rate, SourceError, UnavailableError
from stream_bayes.config import Binding, Config
from stream_bayes.engine import worker
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.events.json_records import DictRecords
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.sources.source import BEGINNING, Batch, Source
from stream_bayes.store.checkpoints import WriteConflictError
from stream_bayes.store.database import Database
from tests.services import eventually

SETTINGS, RATE = SourceSettings(url="-"), Rate(success="c")


class Scripted(Source):
    """Ten events a batch, with a failure scripted before some of the polls."""

    switch_seconds = 0.02

    def __init__(self, size, failures=()):
        self.size, self.failures, self.next = size, list(failures), None

    def poll(self, offset_ranges, timeout):
        if self.failures and (failure := self.failures.pop(0)):
            raise failure
        if self.next is None:
            self.next = offset_ranges()["p"].min if offset_ranges() else BEGINNING
        start, offsets = self.next, range(max(self.next, 0), self.size)[:10]
        self.caught_up = not offsets
        if not offsets:
            threading.Event().wait(0.01)
            return []
        self.next = offsets.stop
        events = [{"c": True, "g": offset} for offset in offsets]
        return [Batch("p", start, offsets.stop, DictRecords(events, offsets, SETTINGS))]

    def rewind(self):
        self.next, self.caught_up = None, False


@pytest.fixture
def start(tmp_path, monkeypatch):
    database, started = Database(str(tmp_path / "store.db"), durable=False), []

    def start_worker(sources, models, follow):
        monkeypatch.setattr(worker, "open_source", lambda _, context: sources[context.name])
        bindings = {name: Binding(model, (source,)) for name, (model, source) in models.items()}
        config = Config(sources=dict.fromkeys(sources, SETTINGS), models=bindings)
        started.append(worker.Worker(Committer(config, database), follow=follow))
        started[-1].start()
        return started[-1], lambda name: Reporter(config, database).model_report(name)

    with closing(database):
        yield start_worker
        for one in started:
            one.close()


def test_an_outage_is_waited_out_and_said_once(start, caplog):
    away = UnavailableError("the broker is away")
    running, report = start({"s": Scripted(35, [None, away, away])}, {"m": (RATE, "s")}, False)
    assert running.wait(60)
    assert (running.failure, report("m").events) == (None, 35)
    assert caplog.messages == ["s: waiting, since the broker is away", "s: going on."]


def test_a_read_to_the_end_does_not_wait_for_ever(start, monkeypatch):
    monkeypatch.setattr(worker, "_PATIENCE_SECONDS", 0.05)
    away = UnavailableError("away")
    running, _ = start({"s": Scripted(5, [away] * 99)}, {"m": (RATE, "s")}, False)
    assert running.wait(60)
    assert running.failure is away


def test_a_broken_source_stops_alone_and_health_says_why(start):
    sources = {"bad": Scripted(5, [SourceError("a gap")]), "good": Scripted(25)}
    running, report = start(sources, {"a": (RATE, "bad"), "b": (RATE, "good")}, True)
    eventually(
        lambda: report("b").events == 25 and running.health().sources["bad"].problem == "a gap"
    )
    assert (running.failure, running.health().ready) == (None, False)


def test_a_model_with_too_many_groups_stops_alone(start):
    models = {"full": (Rate(success="c", by="g", max_groups=15), "s"), "fine": (RATE, "s")}
    running, report = start({"s": Scripted(50)}, models, True)
    eventually(lambda: report("fine").events == 50)
    assert report("full").events == 10
    assert "max_groups" in report("full").stopped
    assert (report("fine").stopped, running.health().sources["s"].problem) == (None, None)


def test_the_other_models_go_on_while_a_new_one_catches_up(start):
    first, _ = start({"s": Scripted(10)}, {"old": (RATE, "s")}, False)
    assert first.wait(60)
    with first.committer.database.writing() as connection:
        connection.run("UPDATE checkpoints SET reached = ?", 10**9)
    _, report = start({"s": Scripted(10**9 + 30)}, {"old": (RATE, "s"), "new": (RATE, "s")}, True)
    eventually(lambda: report("old").events == 40)
    so_far = report("new").events
    eventually(lambda: report("new").events > so_far)


def go_back(running, name, offset):
    """As a restore would, for the checkpoint alone: what is read again shows in the count."""
    with running.committer.database.writing() as connection:
        sql = "UPDATE checkpoints SET reached = ?" if offset else "DELETE FROM checkpoints"
        values = [offset] if offset else []
        connection.run(f"{sql} WHERE model = ?", *values, running.committer.ids[name])


@pytest.mark.parametrize("offset", [20, None])
@pytest.mark.parametrize("counted_by", ["this worker", "an earlier one"])
def test_a_quiet_source_reads_again_for_the_one_model_that_went_back(
    start, monkeypatch, caplog, offset, counted_by
):
    monkeypatch.setattr(worker, "_COMPARE_SECONDS", 0.01)
    models = {"behind": (RATE, "s"), "whole": (RATE, "s")}
    if counted_by == "an earlier one":
        assert start({"s": Scripted(50)}, models, False)[0].wait(60)
    running, report = start({"s": Scripted(50)}, models, True)
    eventually(running.has_read_all)
    go_back(running, "behind", offset)
    eventually(lambda: report("behind").events == 100 - (offset or 0) and running.has_read_all())
    assert report("whole").events == 50
    assert caplog.messages == ["s: the store has gone back, so what it lacks is read again."]


def test_a_read_to_the_end_does_not_end_ahead_of_the_store(start):
    source, has_started = Scripted(30), threading.Event()
    losses = [20]

    def committed(batches):
        if not batches and losses and has_started.wait(60):
            go_back(running, "m", losses.pop())

    source.committed = committed
    running, report = start({"s": source}, {"m": (RATE, "s")}, False)
    has_started.set()
    assert running.wait(60)
    assert report("m").events == 40


def test_batches_that_are_always_dropped_are_tried_with_pauses_and_not_for_ever(start, monkeypatch):
    monkeypatch.setattr(worker, "_LONGEST_RETRY_SECONDS", 0.2)
    monkeypatch.setattr(worker, "_PATIENCE_SECONDS", 0.2)
    source = Scripted(5, [WriteConflictError()] * 10)
    running, _ = start({"s": source}, {"m": (RATE, "s")}, False)
    assert running.wait(60)
    assert "takes none of its batches" in str(running.failure)
    assert source.failures


@pytest.mark.parametrize("ending", ["wait", "close"])
def test_a_source_that_hangs_does_not_keep_a_worker_from_stopping(start, monkeypatch, ending):
    monkeypatch.setattr(worker, "_STOPPING_SECONDS", 0.05)
    source, hangs, released = Scripted(5), threading.Event(), threading.Event()
    source.poll = lambda *_: hangs.set() or (released.wait(60) and [])
    running, _ = start({"s": source}, {"m": (RATE, "s")}, True)
    assert hangs.wait(60)
    running.stopping.set()
    eventually(lambda: running.wait(0.01)) if ending == "wait" else running.close()
    released.set()
    assert "did not end" in str(running.failure)
