"""An export's word for null must not drop the users who bought nothing."""

import pytest

from stream_bayes import Experiment, Rate, Updater

NULLS = ["NULL", "null", "\\N", "NA", "None", " NULL "]


def reported(model, *values):
    with Updater({"m": model}) as updater:
        updater.update([{"arm": "A", "x": value} for value in values])
        return updater.report()["m"]


@pytest.mark.parametrize("goal", [{"goal": "x"}, {"goal": "x>0"}, {"sum": "x"}])
def test_a_user_with_a_null_counts_and_adds_nothing(goal):
    found = reported(Experiment(variant="arm", control="A", **goal), "1", "maybe", *NULLS)
    rejected = 0 if "sum" in goal else 1  # An unreadable amount fails a check instead.
    assert (found.rows[0].total, found.rejected) == (1, rejected)
    assert found.rows[0].trials == 2 + len(NULLS) - rejected


@pytest.mark.parametrize("success", ["x", "x>0"])
def test_a_rate_does_not_take_a_null_for_a_failure(success):
    found = reported(Rate(success=success), *["1", "0"] * 100, *NULLS)
    assert (found.rows[0].trials, found.rejected) == (200, len(NULLS))
    assert not reported(Rate(success=success), "1", *NULLS).rows
