"""The simulation of alarms, small."""

import numpy as np
import pytest

from benchmarks import holidays, traffic
from benchmarks.alarms import false_alarms, minutes_to_find, ours, scored

pytestmark = pytest.mark.slow


def test_steady_groups_raise_at_most_one_alarm_in_300_days():
    assert false_alarms(100, 300) <= 1


@pytest.mark.parametrize(("trials", "minutes"), [(1_000, 2), (100, 5)])
def test_a_fall_from_95_to_80_is_found_in_time(trials, minutes):
    found = minutes_to_find(trials, 200)
    assert found.min() > 0
    assert np.quantile(found, 0.99) <= minutes


@pytest.mark.parametrize("seed", [0, 2], ids=["Monday", "Wednesday"])
def test_a_holiday_is_told_from_an_outage_that_leaves_as_few_trials(seed):
    found = holidays.alarmed(("nights", 0.1, 2_000), seed, days=3)
    # A group that stays at Sunday's level on Monday has not fallen.
    quiet = ["a holiday", "one falls at midnight"] if seed == 0 else ["a holiday"]
    assert found == {case: 0 if case in quiet else 3 for case in holidays.CASES}


@pytest.mark.parametrize("shapes", [traffic.SHAPES, traffic.HARDER], ids=["ordinary", "harder"])
def test_real_rhythms_raise_few_alarms_and_hide_few_faults(shapes):
    false, minutes = scored(ours, shapes, seed=11)
    faults = 2 * len(traffic.groups(shapes))
    assert len(false) <= 15
    for kind, found in minutes.items():
        assert len(found) >= faults * (36 if kind == "slight" else 44) / 48, kind
