"""Which rows are sent as estimates, and when."""

from types import SimpleNamespace

import msgspec

from stream_bayes import Rate, Updater
from stream_bayes.publishing import sender


def test_rows_that_only_a_fitted_prior_moved_go_less_often_and_end_as_the_reports(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(sender, "time", clock)
    updater = Updater({"r": Rate(trials="n", successes="k", by="item")})
    updater.update([{"item": item, "k": item % 17, "n": 50} for item in range(3_000)])
    rows, latest = sender.ChangedRows(updater._reporter, lambda: 0, every=1), {}

    def sent(is_last=False):
        rows.refill(is_last=is_last)
        found, rows.unsent = [msgspec.json.decode(one.body) for one in rows.unsent], []
        latest.update({one["group"]["item"]: one["figures"] for one in found})
        return [one["group"]["item"] for one in found]

    def is_current():
        reported = updater.report().to_dict()["models"]["r"]["rows"]
        return latest == {row["group"]["item"]: row for row in reported}

    now = 0
    assert len(sent()) == 3_000
    updater.update([{"item": 7, "k": 1, "n": 1}])
    now = 1
    assert sent() == ["7"]
    now = 2
    assert sent() == [] and not is_current()
    now = 3
    assert len(sent()) == 2_999 and is_current()
    updater.update([{"item": 8, "k": 1, "n": 1}])
    assert len(sent(is_last=True)) == 3_000 and is_current()
