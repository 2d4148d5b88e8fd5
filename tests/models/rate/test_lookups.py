import threading

import numpy as np
import pytest
from scipy import integrate, stats

from stream_bayes import ConfigError, InputError, Rate, Updater
from stream_bayes.models.rate.operator import RateOperator
from tests.models.rate.test_pools import catalogue, updater_of
from tests.services import eventually


def arms(prior, **counts):
    updater = Updater({"r": Rate(successes="k", trials="n", by="g", prior=prior)})
    updater.update([{"g": name, "k": k, "n": n} for name, (k, n) in counts.items()])
    return updater


@pytest.mark.parametrize(
    "settings", [{}, {"prior": "5%:20"}, {"pool_by": "category"}, {"prior": "discrete:.1=1,.4=1"}]
)
def test_a_lookup_gives_the_reports_rows_in_the_order_asked(settings):
    expected = updater_of(catalogue(40), **settings).report()["r"].rows[::-7] * 2
    found = updater_of(catalogue(40), **settings).estimate("r", [row.group for row in expected])
    assert [row.group for row in found] == [row.group for row in expected]
    for name in ("trials", "map", "low", "prior_weight", "prior_conflict"):
        values = [[getattr(row, name) for row in rows] for rows in (found, expected)]
        assert values[0] == pytest.approx(values[1])


def test_a_lookup_leaves_the_refit_to_another_thread(monkeypatch):
    updater, new = updater_of(catalogue(), pool_by="category"), {"category": "books", "item": "x"}
    before = updater.estimate("r", [new])[0].prior_rate
    readers, fit = [], RateOperator.priors
    monkeypatch.setattr(
        RateOperator, "priors", lambda *given: readers.append(threading.get_ident()) or fit(*given)
    )
    updater.update([new | {"k": 5, "n": 5}] * 20)
    row, unseen = updater.estimate("r", [new, other := new | {"item": "y"}])
    assert (row.trials, unseen.prior_rate) == (100, before)
    eventually(lambda: updater.estimate("r", [other])[0].prior_rate > before)
    assert len(readers) == 1
    assert threading.get_ident() not in readers


def test_a_prior_fitted_to_far_fewer_events_is_not_used():
    updater = arms(None, a=(0, 10))
    assert updater.estimate("r", [{"g": "new"}])[0].map == pytest.approx(1 / 12)
    updater.update({"g": "b", "k": 10, "n": 10})
    assert updater.estimate("r", [{"g": "new"}])[0].map == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("sent", "asked"),
    [
        (7, "7"),
        ("7", 7.0),
        (7, np.int64(7)),
        (" a ", "a"),
        ("é", "e\u0301 "),
        (True, True),
        ("", None),
        (None, ""),
        (0.5, 0.5),
        ("a\tb", "a\tb"),
    ],
)
def test_a_value_is_read_as_an_events_is(sent, asked):
    updater = Updater({"r": Rate(success="c", by="g")})
    updater.update({"g": sent, "c": 1})
    assert updater.estimate("r", [{"g": asked}])[0].trials == 1


@pytest.mark.parametrize(
    ("groups", "complaint"),
    [
        ([{"category": "a", "itme": "b"}], r'groups\[0\]: "itme" .* Did you mean "item"'),
        ([{"category": "a"}], '"item" is missing'),
        ([{"category": "a", "item": ["b"]}], r"groups\[0\].item: give a number"),
        ([{"category": "a", "item": "\ud800"}], "give a number"),
        (["a"], "give each as"),
        ({"category": "a", "item": "b"}, "give a list"),
        ([{"category": "a", "item": "b"}] * 10_001, "at most 10,000"),
    ],
)
def test_a_wrong_request_is_refused_by_name(groups, complaint):
    with pytest.raises(InputError, match=complaint):
        updater_of([]).estimate("r", groups)


def test_an_unknown_model_is_named():
    with pytest.raises(ConfigError, match='no model "x"'):
        updater_of([]).estimate("x", [])


def test_a_group_is_chosen_as_often_as_it_is_likely_to_be_best():
    updater, random = arms("flat", a=(3, 10), b=(10, 20)), np.random.default_rng(0)
    a, b = stats.beta(4, 8), stats.beta(11, 11)
    chance = integrate.quad(lambda x: a.pdf(x) * b.cdf(x), 0, 1)[0]
    groups = [{"g": "a"}, {"g": "b"}, {"g": "a"}]
    picks = [updater.choose("r", groups, seed=random)[0].group["g"] for _ in range(1_000)]
    assert picks.count("a") / 1_000 == pytest.approx(chance, abs=0.035)


def test_a_choice_is_best_first_and_holds_each_group_once():
    groups = [{"g": name} for name in "abcab"]
    rows = arms("flat", a=(3, 10)).choose("r", groups, top=9)
    assert sorted(row.group["g"] for row in rows) == ["a", "b", "c"]
    assert [row.draw for row in rows] == sorted((row.draw for row in rows), reverse=True)
    assert arms("flat").choose("r", []) == []


def test_under_a_discrete_prior_a_tie_goes_by_chance():
    updater, groups = arms("discrete:0.5=1"), [{"g": "a"}, {"g": "b"}]
    rows = [updater.choose("r", groups, seed=seed)[0] for seed in range(20)]
    assert {(row.group["g"], row.draw) for row in rows} == {("a", 0.5), ("b", 0.5)}
