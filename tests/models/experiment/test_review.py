"""A company's experiments: each plan's own goals and aim, the review, and the export."""

import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError
from stream_bayes.models.experiment.decisions import decide
from stream_bayes.models.experiment.maturity import Progress
from stream_bayes.models.experiment.measures import Measure
from stream_bayes.models.experiment.settings import Goal
from stream_bayes.models.experiment.verdicts import ArmComparison, GoalArms, analyze
from stream_bayes.stats.experiment.evidence import Moments
from tests.models.experiment.test_facts import exported
from tests.models.experiment.test_maturity import DAY, HOUR, START, report, updater_of
from tests.models.experiment.test_plans import RAMP, spread

GOALS = {"never": "event=refunded", "bought": {"when": "event=bought", "within": "2d"}}


def test_a_plan_is_judged_on_its_own_goals_and_the_review_has_a_line_for_each():
    arms = pl.concat([spread("A", 1_000, 0.1, 0, 9, HOUR), spread("B", 1_000, 0.3, 0, 9, HOUR)])
    both = [arms.with_columns(test=pl.lit(name), user=name + pl.col("user")) for name in "xy"]
    plans = {"x": {"goals": ["bought"], "margins": {"bought": "3%"}, "end": START + 12 * DAY}}
    found = report(*both, experiment="test", goals=GOALS, primary="never", plans=plans)
    x, y = found.experiments
    assert (x.decision, x.primary, y.decision) == ("ship", "bought", "wait")
    own = found.only("x")
    assert [(row.group["goal"], row.margin) for row in own.rows] == [("bought", 0.03)] * 2
    assert (x.leader, x.lift, x.relative_low) == ("B", own.rows[1].lift, own.rows[1].relative_low)
    # The last order comes an hour into the tenth day, and the last window closes after fourteen.
    assert (x.age_days, x.days_left, y.days_left) == (10, 5, None)
    [table] = found.review()
    assert table.parts == [x, y]
    assert own.review() == own.tables()


@pytest.mark.parametrize(
    ("rate", "margin", "decision"),
    [(0.5, "20%", "ship"), (0.45, "20%", "ship"), (0.5, "1%", "wait"), (0.4, "5%", "roll_back")],
)
def test_no_worse_ships_what_does_no_harm_past_the_margin(rate, margin, decision):
    arms = spread("A", 8_000, 0.5, 0, 2), spread("B", 8_000, rate, 0, 2)
    found = report(*arms, aim="no_worse", margin=margin)
    assert found.experiments[0].decision == decision
    assert (found.rows[1].verdict == "worse") == (rate < 0.5)


@pytest.mark.parametrize(("better", "margin"), [("higher", 0.05), ("lower", 0.5)])
def test_no_worse_seldom_ships_where_the_harm_is_the_margin(better, margin):
    tests, looks, step = 200, 10, 1_000
    rates = np.array([0.1, 0.1 * (1 + (margin if better == "lower" else -margin))])
    k = np.random.default_rng(0).binomial(step, rates, (tests, looks, 2)).cumsum(axis=1)
    n = np.broadcast_to(step * np.arange(1, looks + 1)[:, None], k.shape)
    arms = Moments.of_rate(k.reshape(-1, 1), n.reshape(-1, 1))
    groups = [{"experiment": "e", "goal": "g", "variant": name} for name in "AB"]
    own = ArmComparison(groups, 2, True, 1, is_guardrail=True, planned_users=looks * step)
    goal = Goal(when="any", better=better, margin=margin)
    judged = GoalArms(Measure(goal.rule), [own] * tests * looks, arms, arms)
    ships = [
        decide(rows, "g", Progress(), aim="no_worse").decision == "ship"
        for rows in analyze(judged, goal, with_chances=False)
    ]
    assert np.reshape(ships, (tests, looks)).any(axis=1).mean() < 0.05


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"goals": ["bough"]}, 'plans.e.goals: there is no goal "bough"'),
        ({"goals": []}, "plans.e.goals: name at least one"),
        ({"goals": ["bought"], "primary": "never"}, "plans.e.primary: .* not among"),
        ({"margins": {"bought": "-1%"}}, "plans.e.margins.bought: it must be above 0"),
        ({"aim": "no_worse"}, "plans.e.aim: .* needs a margin"),
    ],
)
def test_a_plan_that_makes_no_sense_is_refused(plan, message):
    with pytest.raises(ConfigError, match=message):
        updater_of(goals=GOALS, plans={"e": plan})


def test_the_mature_rows_of_an_export_give_the_reports_difference():
    phases = [{"start": START, "split": "A=9,B=1"}, {"start": START + 4 * DAY, "split": "A=1,B=1"}]
    updater = updater_of(*RAMP[:3], spread("B", 5_000, 0.2, 4, 8, HOUR), goals=GOALS, phases=phases)
    mature = exported(updater, "e").filter("bought_mature").group_by("phase", "variant")
    cells = mature.agg(pl.len(), pl.mean("bought")).sort("phase", "variant")
    n, mean = (cells[name].to_numpy().reshape(2, 2) for name in ("len", "bought"))
    *_, control, row = updater.report()["e"].rows
    assert row.waiting
    assert [control.mature_trials, row.mature_trials] == n.sum(axis=0).tolist()
    expected = np.average(mean[:, 1] - mean[:, 0], weights=n.prod(axis=1) / n.sum(axis=1))
    assert row.difference == pytest.approx(expected)
