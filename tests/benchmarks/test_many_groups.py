from benchmarks import choosing, pooling


def test_pools_beat_one_prior_which_beats_the_mle():
    errors, off_scipy = pooling.catalogue_errors(3_000)
    assert errors["pool_by"] < 0.8 * errors["pooled"] < 0.5 * errors["mle"]
    assert off_scipy < 0.001


def test_the_priors_of_flights_agree_with_scipy(public_data):
    assert pooling.flights_errors(public_data / "flights.csv.gz", weeks=6)[1] < 0.001


def test_with_a_half_life_choose_follows_a_new_best_arm():
    before, _, after = choosing.best_arm_shares(2, "2d", weeks=(1, 2))
    assert before > 0.6
    assert after > 0.8
