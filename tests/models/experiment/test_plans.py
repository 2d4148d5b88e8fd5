"""Tests over time: ramps, ends, reruns and progress."""

import re
import tomllib
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import polars as pl
import pytest

from tests.models.experiment.test_maturity import (
    DAY,
    HOUR,
    START,
    arm,
    report,
    updater_of,
)


def day(number):
    return datetime.fromtimestamp(START + number * DAY, UTC)


def spread(variant, users, rate, first, last, delay=0):
    """Exposed evenly from one day to another, and converting evenly among them."""
    exposed = np.linspace(first * DAY, last * DAY - 1, users).astype(int)
    order = np.argsort(np.diff(np.floor(rate * np.arange(users + 1))) == 0, kind="stable")
    return arm(variant, exposed[order], [delay] * int(rate * users))


def tick(on):
    """Enough events to be no strays."""
    return [{"event": "tick", "t": START + on * DAY}] * 100


RAMP = [
    *(spread("A", 9_000, 0.05, 0, 4), spread("B", 1_000, 0.05, 0, 4)),
    *(spread("A", 5_000, 0.08, 4, 8), spread("B", 5_000, 0.08, 4, 8)),
]


def test_the_warning_about_a_ramp_gives_phases_under_which_aa_is_undecided():
    undeclared = report(*RAMP)
    assert undeclared.experiments[0].decision == "blocked"
    settings = tomllib.loads(re.search(r"phases = .*", undeclared.experiments[0].summary)[0])
    assert [phase["split"] for phase in settings["phases"]] == ["A=90,B=10", "A=50,B=50"]
    declared = report(*RAMP, **settings)
    control, variant = declared.rows
    assert variant.mle - control.mle > 0.014
    assert (variant.verdict, variant.difference) == ("undecided", pytest.approx(0, abs=1e-12))
    assert [phase.users for phase in declared.experiments[0].phases] == [10_000, 10_000]
    assert not declared.warnings


def test_one_broken_phase_blocks_the_experiment():
    phases = [{"start": START + first * DAY, "split": "A=90,B=10"} for first in (0, 4)]
    found = report(*RAMP, phases=phases)
    assert [phase.split_mismatch for phase in found.experiments[0].phases] == [False, True]
    assert found.experiments[0].decision == "blocked"
    assert f"in the phase from {day(4):%F}" in found.experiments[0].summary


@pytest.mark.parametrize("within", ["2d", None])
def test_an_ended_test_stands_still(within):
    arms = [spread(variant, 2_000, 0.1, 0, 9, HOUR) for variant in "AB"]
    updater = updater_of(*arms, end=START + 10 * DAY, within=within)
    assert updater.report()["e"].experiments[0].decision == "wait"
    updater.update(tick(12))
    final = updater.report()["e"]
    [experiment] = final.experiments
    assert (experiment.decision, experiment.ended) == ("keep_control", True)
    assert experiment.ends_at == day(12 if within else 10)
    # The variant is rolled out to all, and the first users buy at last.
    late = [
        one.filter(event="saw").with_columns(event=pl.lit("bought"), t=START + 13 * DAY)
        for one in arms
    ]
    updater.update(pl.concat([*late, spread("B", 3_000, 0.5, 13, 400)], how="vertical_relaxed"))
    later = updater.report()["e"]
    assert msgspec.to_builtins([later.rows, later.experiments]) == msgspec.to_builtins(
        [final.rows, final.experiments]
    )


def test_where_the_end_leaves_nobody_mature_the_sentence_says_to_set_within():
    updater = updater_of(*(spread(v, 200, 0.1, 0, 3, DAY) for v in "AB"), end=START + 3 * DAY)
    updater.update(tick(30))
    assert "Set within" in updater.report()["e"].rows[1].summary


def test_users_drawn_again_spoil_a_test_unless_the_second_run_has_a_plan():
    first = pl.concat([spread(variant, 5_000, 0.1, 0, 5) for variant in "AB"])
    again = first.filter(event="saw").with_columns(
        t=pl.col("t") + 20 * DAY, variant=pl.Series(np.tile(["A", "B"], 5_000))
    )
    spoiled = report(first, again)
    assert spoiled.experiments[0].saw_two == 5_000
    assert "50.0% of the users saw two variants" in spoiled.experiments[0].summary
    planned = report(first, again, plans={"e-2": {"of": "e", "start": START + 20 * DAY}})
    assert [(row.successes, row.trials) for row in planned.rows] == [(500, 5_000)] * 2 + [
        (0, 5_000)
    ] * 2
    assert not any(one.excluded for one in planned.experiments)


def test_nothing_ships_before_min_duration_but_harm_rolls_back():
    def updater(rate):
        return updater_of(
            spread("A", 2_000, 0.2, 0, 2), spread("B", 2_000, rate, 0, 2), min_duration="7d"
        )

    assert updater(0.05).report()["e"].experiments[0].decision == "roll_back"
    better = updater(0.4)
    [early] = better.report()["e"].experiments
    assert (early.decision, f"until {day(7):%F}" in early.summary) == ("wait", True)
    better.update(tick(8))
    assert better.report()["e"].experiments[0].decision == "ship"


def test_a_running_test_says_how_far_it_has_to_go():
    arms = [spread(variant, 5_000, 0.1, 0, 10, HOUR) for variant in "AB"]
    [found] = report(*arms, planned_users=20_000, within="2d").experiments
    assert found.users_to_go == pytest.approx(12_000, rel=0.01)
    assert abs(found.ends_at - day(22)) < timedelta(hours=6)
