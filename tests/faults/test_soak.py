import pytest

from benchmarks.soak import soak

pytestmark = pytest.mark.slow


def test_a_short_soak_ends_with_the_counts_of_a_recount(broker, postgres):
    assert soak(broker, postgres, kills=6)
