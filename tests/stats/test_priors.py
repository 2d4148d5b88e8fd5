import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_bayes.errors import ConfigError
from stream_bayes.stats.priors import BetaPrior, DiscretePrior, fit_pooled, parse_prior


@given(st.integers(0, 1000), st.integers(0, 10**6), st.booleans())
def test_a_rate_and_a_strength_are_the_priors_mode_and_worth(per_mille, strength, as_percent):
    rate = per_mille / 1000
    prior = parse_prior(f"{per_mille / 10}%:{strength}" if as_percent else f" {rate} : {strength}")
    assert prior.strength == strength
    assert prior.alpha - 1 == pytest.approx(rate * strength, abs=1e-9)


@pytest.mark.parametrize(
    ("text", "prior"),
    [
        ("Beta: 2, 38", BetaPrior(2, 38)),
        ("FLAT", BetaPrior(1, 1)),
        ("jeffreys", BetaPrior(0.5, 0.5)),
        ("discrete:50%=3,0=1", DiscretePrior((0, 0.5), (0.25, 0.75))),
    ],
)
def test_each_form_is_read(text, prior):
    assert parse_prior(text) == prior


@pytest.mark.parametrize(
    "text",
    ["", "5%", "5:100", "5%:-1", "5%:inf", "nan:1", "beta:0,1", "beta:1", "discrete:0.5=0"],
)
def test_a_wrong_prior_is_quoted_back(text):
    with pytest.raises(ConfigError, match=f'"{text}"'):
        parse_prior(text)


def test_a_percentage_without_its_sign_is_shown_the_form():
    with pytest.raises(ConfigError, match="Write it as 5%:100"):
        parse_prior("95:100")


@given(st.lists(st.sampled_from([*":,=%.-015e", "beta", "discrete", "inf", "nan"])).map("".join))
def test_any_text_is_a_proper_prior_or_a_config_error(text):
    try:
        prior = parse_prior(text)
    except ConfigError as error:
        assert text in str(error)
    else:
        is_beta = isinstance(prior, BetaPrior)
        assert 0 < prior.alpha < np.inf if is_beta else np.isclose(sum(prior.probabilities), 1)


def test_a_pooled_prior_recovers_the_law_that_the_groups_came_from():
    random = np.random.default_rng(3)
    trials = np.full(5000, 200.0)
    prior = fit_pooled(random.binomial(200, random.beta(4, 36, 5000)).astype(float), trials)
    assert (prior.alpha, prior.beta) == pytest.approx((4, 36), rel=0.08)


@pytest.mark.parametrize(
    ("k", "n", "strength"),
    [(500, 1_000, 1_000), (200, 10**6, 500_000), (999_800, 10**6, 500_000), (1, 10, 90)],
)
def test_groups_that_are_alike_give_a_pooled_prior_of_the_capped_strength(k, n, strength):
    prior = fit_pooled(np.full(9, float(k)), np.full(9, float(n)))
    assert prior.strength == pytest.approx(strength, rel=1e-3)
    assert prior.alpha / prior.strength == pytest.approx(k / n, rel=0.05)
