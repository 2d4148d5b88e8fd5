import copy

import numpy as np
import pytest

from benchmarks import choosing, pooling
from stream_bayes import Rate, Updater

pytestmark = pytest.mark.slow


def test_pools_beat_one_prior_which_beats_the_mle():
    errors, off_scipy = pooling.catalogue_errors(3_000)
    assert errors["pool_by"] < 0.8 * errors["pooled"] < 0.5 * errors["mle"]
    assert off_scipy < 0.001


def test_the_priors_of_flights_agree_with_scipy(public_data):
    assert pooling.flights_errors(public_data / "flights.csv.gz", weeks=6)[1] < 0.001


def test_thompson_sampling_has_under_half_the_regret_of_the_best_mle():
    by_draws, by_mle = choosing.regrets(60, rounds=3_000, trials=20)
    assert by_draws[-1] < by_mle[-1] / 2


def test_only_with_a_half_life_does_it_follow_a_new_best_arm():
    assert choosing.best_arm_shares(50, 72)[4] > 0.8
    assert choosing.best_arm_shares(50, np.inf)[4] < 0.5


@pytest.mark.parametrize(("half_life", "rounds"), [(None, np.inf), ("12h", 12)])
def test_the_simulation_chooses_as_the_product_does(half_life, rounds):
    model = Rate(successes="k", trials="n", by="arm", prior="flat", half_life=half_life)
    updater, groups = Updater({"r": model}, time="t"), [{"arm": arm} for arm in range(4)]

    def both(k, n, random):
        [chosen] = updater.choose("r", groups, seed=copy.deepcopy(random))
        simulated = choosing.thompson(k, n, random)
        assert int(chosen.group["arm"]) == simulated[0]
        return simulated

    rates = np.tile([0.1, 0.12, 0.14, 0.16], (40, 1, 1))
    for hour, ([arm], [successes]) in enumerate(choosing.play(rates, both, 20, rounds)):
        updater.update({"arm": arm, "k": successes, "n": 20, "t": (470_000 + hour) * 3_600})
