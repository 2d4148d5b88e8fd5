"""One decision for each experiment, the lift's posterior, and the sentences about them."""

import math
import re

import numpy as np
import polars as pl
import pytest
from rich.console import Console

from stream_bayes import ConfigError, Experiment, Updater
from stream_bayes.outputs.table import ReportTables
from stream_bayes.stats.experiment import evidence
from tests.models.experiment.test_verdicts import report, updater_of, users

GOALS = {"won": "won", "refund": {"when": "refund", "better": "lower"}}


def status(arms, refund=(), n=5_000, **settings):
    """`arms` gives each variant's wins and refunds, of n users."""
    frames = [
        pl.DataFrame({"variant": name, "won": np.arange(n) < wins, "refund": np.arange(n) < back})
        for name, (wins, back) in arms.items()
    ]
    goals = GOALS | {"refund": GOALS["refund"] | dict(refund)}
    return updater_of(*frames, goal=None, goals=goals, **settings).report()["e"].experiments[0]


@pytest.mark.parametrize(
    ("variants", "settings", "decision", "winner", "harmful", "says"),
    [
        ({"B": (700, 250)}, {}, "ship", "B", [], "Ship B: it is better on won"),
        ({"B": (700, 250), "C": (800, 250)}, {}, "ship", "C", [], "Ship C"),
        ({"B": (700, 250), "C": (800, 600)}, {}, "ship", "B", ["C"], "Stop C"),
        ({"B": (510, 250)}, {}, "wait", None, [], "no variant is shown to be better on won yet"),
        ({"B": (300, 250)}, {}, "roll_back", None, ["B"], "B is worse on won"),
        ({"B": (700, 600)}, {}, "roll_back", None, ["B"], "B is worse on refund"),
        ({"B": (300, 250), "C": (500, 250)}, {}, "wait", None, ["B"], "Stop B"),
        ({"B": (700, 250)}, {"split": "A=9,B=1"}, "blocked", None, [], "not split as declared"),
        (
            {"B": (700, 250)},
            {"refund": {"margin": "5%"}},
            "wait",
            None,
            [],
            "refund worse by over 5%",
        ),
        ({"B": (700, 250)}, {"refund": {"margin": "90%"}}, "ship", "B", [], "Ship B"),
        ({"B": (510, 250)}, {"planned_users": 10_000}, "keep_control", None, [], "planned size"),
        ({"B": (510, 250)}, {"planned_users": 10_001}, "wait", None, [], "Users to go: 1."),
        ({"B": (510, 250)}, {"margin": "50%"}, "keep_control", None, [], "by as much as 50%"),
        ({"B": (500, 100)}, {"primary": "refund"}, "ship", "B", [], "better on refund"),
    ],
)
def test_the_decision_and_its_reason(variants, settings, decision, winner, harmful, says):
    found = status({"A": (500, 250)} | variants, **settings)
    assert (found.decision, found.winner, found.harmful) == (decision, winner, harmful)
    assert says in found.summary


@pytest.mark.parametrize(("comparisons", "value"), [(1, 2.3447), (2, 2.5936), (3, 2.7304)])
def test_the_bound_at_the_planned_size(comparisons, value):
    assert evidence.critical_value(comparisons) == pytest.approx(value, abs=5e-5)


@pytest.mark.parametrize(("size", "widening"), [(10_000, 1), (40_000, 2), (2_500, 2)])
def test_a_planned_size_makes_the_interval_narrowest_there(size, widening):
    arm = report({"A": (500, 5_000), "B": (580, 5_000)}, planned_users=size).rows[1]
    error = math.sqrt(0.108 * 0.892 * 2 / 5_000)
    assert arm.difference_high - 0.016 == pytest.approx(2.3447 * widening * error, rel=1e-4)
    assert arm.verdict == ("better" if widening == 1 else "undecided")


def test_the_lifts_map_lies_between_no_lift_and_its_mle():
    arm = report({"A": (100, 1_000), "B": (150, 1_000)}, expected_lift=0.2).rows[1]
    variance = 0.9 / 100 + 0.85 / 150
    weight = variance / (0.04 + variance)
    assert (arm.lift, arm.lift_prior_weight) == pytest.approx((0.5, weight))
    assert arm.lift_map == pytest.approx(1.5 ** (1 - weight) - 1)
    reach = 1.959964 * math.sqrt(variance * (1 - weight))
    assert math.log((1 + arm.lift_high) / (1 + arm.lift_map)) == pytest.approx(reach)


@pytest.mark.parametrize(("wins", "defies"), [(2, True), (150, True), (60, False)])
def test_a_lift_far_outside_its_prior_is_not_put_down_to_luck(wins, defies):
    found = report({"A": (50, 500), "B": (wins, 500)})
    notes = " ".join(note for table in found.tables() for note in table.notes)
    assert ("the MAP understates the lift" in notes) == defies
    assert ("prior's weight" in notes) != defies
    assert "luck" not in notes


def test_no_sentence_gives_a_lift_that_the_verdict_rules_out():
    found = report({"A": (25, 250), "B": (1, 250)}, better="lower", planned_users=500)
    assert found.rows[1].lift_prior_conflict > 0.001
    assert found.experiments[0].summary == (
        "Ship B: it is better on won, which changes by -9.60 percentage points, or -96.0% "
        "(from -100.0% to -49.4%)."
    )
    assert not any(f"{found.rows[1].lift_map:.1%}" in str(one.notes) for one in found.tables())


def test_a_pooled_lift_prior_learns_that_most_lifts_are_small():
    random = np.random.default_rng(2)
    true = random.normal(0, 0.02, 20)
    tests = [
        users({"A": (a, 500), "B": (b, 500)}, test=f"{place:02}")
        for place, (a, b) in enumerate(random.binomial(500, 0.3 * np.exp([0 * true, true])).T)
    ]

    def error(tests, **settings):
        rows = updater_of(*tests, experiment="test", **settings).report()["e"].rows[1::2]
        return np.std(np.log1p([row.lift_map for row in rows]) - true[: len(rows)])

    assert error(tests, lift_prior="pooled") < 0.8 * error(tests)
    assert error(tests[:19], lift_prior="pooled") == error(tests[:19])


@pytest.mark.parametrize("scale", [0.02, 0.3])
def test_the_fit_finds_the_spread_of_true_lifts(scale):
    random = np.random.default_rng(0)
    variance = random.uniform(0.01, 0.05, 5_000) ** 2
    measured = random.normal(0, np.sqrt(scale**2 + variance))
    assert evidence.fit_lift_scale(measured, variance) == pytest.approx(scale, rel=0.07)


def test_no_interval_is_shown_past_what_is_possible():
    arm = report({"A": (2, 521), "B": (1, 62)}, split="A=9,B=1").rows[1]
    assert arm.difference_low < arm.possible_low == pytest.approx(-2 / 521)
    assert arm.possible_high <= 1 - 2 / 521
    assert arm.relative_low == pytest.approx(-1)
    assert "too few users" in arm.summary


def test_a_narrow_interval_says_how_small_any_effect_is():
    found = report({"A": (20_000, 200_000), "B": (20_010, 200_000)})
    assert found.rows[1].difference_high == pytest.approx(0.003, abs=5e-4)
    assert found.rows[1].summary.startswith("Any difference between B and A is small")
    assert "early" not in found.experiments[0].summary


def test_a_difference_of_two_points_is_never_printed_as_two_percent():
    console = Console(width=200, record=True)
    whole = updater_of(users({"A": (2_000, 20_000), "B": (2_400, 20_000)})).report()
    console.print(ReportTables(whole))
    text = console.export_text()
    assert "+2.00 percentage points, or +20.0%" in text
    assert "difference, points" in text
    assert not re.search(r"(?<![\d.])[+-]?[1-3](\.\d+)?%", text)


def test_a_verdict_in_one_segment_does_not_read_as_only_there():
    desktop = users({"A": (1_000, 10_000), "B": (1_300, 10_000)}, device="desktop")
    phone = users({"A": (50, 500), "B": (65, 500)}, device="phone")
    rows = updater_of(desktop, phone, by="device").report()["e"].rows
    assert [row.verdict for row in rows[1::2]] == ["better", "undecided"]
    assert "The other segments may have the same lift" in rows[1].summary


def test_a_split_broken_in_one_segment_blocks_it_and_the_decision():
    ios = users({"A": (150, 1_500), "B": (180, 900)}, os="iOS")
    web = users({"A": (2_500, 25_000), "B": (2_500, 25_000)}, os="web")
    found = updater_of(ios, web, by="os").report()["e"]
    [experiment] = found.experiments
    assert [row.verdict for row in found.rows[1::2]] == ["blocked", "blocked"]
    assert (experiment.decision, experiment.broken_segments) == ("blocked", [{"os": "iOS"}])
    assert "os iOS" in experiment.summary


def test_each_experiment_has_its_own_control_and_a_new_one_is_judged_too():
    tests = [
        users({control: (500, 5_000), "B": (700, 5_000)}, test=name)
        for name, control in (("old", "baseline"), ("new", "A"))
    ]
    found = updater_of(*tests, experiment="test", plans={"old": {"control": "baseline"}})
    assert [(one.control, one.decision) for one in found.report()["e"].experiments] == [
        ("A", "ship"),
        ("baseline", "ship"),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"primary": "wno"}, 'primary: there is no goal "wno". Did you mean "won"'),
        ({"plans": {"e": {"primary": "x"}}}, "plans.e.primary"),
        ({"plans": {"e": {"planned_users": 0}}}, "plans.e.planned_users"),
        ({"plans": {"e": {"min_duration": "long"}}}, "plans.e.min_duration"),
        ({"start": "2026-03-01", "end": "2026-03-02", "min_duration": "7d"}, "min_duration"),
        ({"goals": {"won": {"when": "won", "margin": 5}}}, "goals.won.margin"),
        ({"goals": {"won": {"sum": "x", "prior": "jeffreys"}}}, "goals.won.prior"),
        ({"lift_prior": "flat"}, "lift_prior"),
    ],
)
def test_a_plan_that_makes_no_sense_is_refused_by_name(settings, message):
    with pytest.raises(ConfigError, match=message):
        model = Experiment(**{"variant": "v", "control": "A", "goals": GOALS} | settings)
        Updater({"e": model}, time="t")
