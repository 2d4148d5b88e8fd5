"""A user or an event id such as `undefined` is missing, and not one that many share."""

import pytest

from stream_bayes import Experiment, Rate, Updater


@pytest.mark.parametrize("placeholder", ["undefined", "null", "NULL", None])
def test_thirty_of_them_are_neither_one_user_nor_one_event(placeholder):
    events = [{"x": x, "arm": "A", "won": True} for x in ["a", "b", *[placeholder] * 30]]
    by_user = Updater({"m": Experiment(unit="x", variant="arm", control="A", goal="won")})
    by_id = Updater({"m": Rate(success="won")}, id="x")
    for updater in (by_user, by_id):
        updater.update(events)
        report = updater.report()["m"]
        assert (report.rows[0].trials, report.rejected, report.duplicates) == (2, 30, 0)
