"""The simulation of alarms, small."""

import numpy as np
import pytest

from benchmarks.alarms import false_alarms, minutes_to_find


def test_steady_groups_raise_at_most_one_alarm_in_300_days():
    assert false_alarms(100, 300) <= 1


@pytest.mark.parametrize(("trials", "minutes"), [(1_000, 2), (100, 5)])
def test_a_fall_from_95_to_80_is_found_in_time(trials, minutes):
    found = minutes_to_find(trials, 200)
    assert found.min() > 0
    assert np.quantile(found, 0.99) <= minutes
