"""The benchmark of dirty logs, with two tests for each fault."""

import pytest

from benchmarks.dirty import LIFT, share, watch
from benchmarks.dirty_shop import FAULTS, LIKE_AN_EFFECT, TIME, day, mildly_dirty, shop

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_in_one_arm_gets_no_wrong_decision(fault):
    reached = watch(fault.into(shop(1, 2, fault.lift), ["B"]), **fault.settings)
    assert len(reached["wait"] | reached["blocked"]) == 2
    assert share(reached, fault.wrong, 2) == 0


def test_mild_dirt_in_both_arms_blocks_nothing_and_a_winner_still_ships():
    reached = watch(mildly_dirty(shop(1, 10, 2 * LIFT), 1))
    assert not reached["blocked"]
    assert len(reached["ship"]) == 10


def test_an_arm_whose_orders_are_logged_late_is_blocked_once_its_log_is_not_a_broken_arms():
    log = LIKE_AN_EFFECT[1].into(shop(1, 4), ["B"])
    assert log.filter(day(4) > TIME, arm="B", event="order").is_empty()
    assert len(watch(log)["`stalled`"]) == 4
