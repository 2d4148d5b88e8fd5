"""A quick part of the benchmark of dirty logs: amounts, repeats, a stall, and mild dirt."""

import pytest

from benchmarks.dirty import LIFT, share, watch
from benchmarks.dirty_shop import FAULTS, mildly_dirty, shop

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("fault", FAULTS[:12], ids=lambda fault: fault.name)
def test_a_fault_in_one_arm_gets_no_wrong_decision(fault):
    reached = watch(fault.into(shop(1, 2, fault.lift), ["B"]), **fault.settings)
    assert len(reached["wait"] | reached["blocked"]) == 2
    assert share(reached, fault.wrong, 2) == 0


def test_mild_dirt_in_both_arms_blocks_nothing_and_a_winner_still_ships():
    reached = watch(mildly_dirty(shop(1, 10, 2 * LIFT), 1))
    assert not reached["blocked"]
    assert len(reached["ship"]) == 10
