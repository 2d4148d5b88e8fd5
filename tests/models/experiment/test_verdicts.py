import math

import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError, Experiment, Updater

BASE = {"unit": "user", "variant": "variant", "control": "A", "goal": "won"}


def users(counts, **columns):
    """`counts` gives each variant's conversions and users."""
    arms = [
        pl.DataFrame({"variant": variant, "won": np.arange(n) < k, **columns})
        for variant, (k, n) in counts.items()
    ]
    return pl.concat(arms)


def updater_of(*frames, **settings):
    updater = Updater({"e": Experiment(**BASE | settings)})
    updater.update(pl.concat(frames).with_row_index("user"))
    return updater


def report(counts, **settings):
    return updater_of(users(counts), **settings).report()["e"]


def test_a_rare_goal_stays_undecided_though_the_chance_looks_sure():
    control, arm = report({"A": (40, 100_000), "B": (20, 100_000)}).rows
    assert (control.verdict, arm.verdict) == (None, "undecided")
    assert arm.log_evidence == pytest.approx(0.364938, abs=1e-6)
    assert arm.chance_to_beat_control < 0.01
    assert arm.summary.startswith("Too early to tell B from A")


def test_the_chance_to_beat_control_keeps_its_digits():
    arm = report({"A": (0, 1000), "B": (30, 1000)}, prior="flat").rows[1]
    assert arm.chance_to_beat_control == pytest.approx(0.9999999996, abs=5e-11)


def test_a_verdict_says_which_arm_and_by_how_much():
    arm = report({"A": (500, 5000), "B": (700, 5000)}).rows[1]
    assert (arm.verdict, arm.difference, arm.lift) == (
        "better",
        pytest.approx(0.04),
        pytest.approx(0.4),
    )
    assert 0 < arm.difference_low < 0.04 < arm.difference_high
    assert arm.summary.startswith("B is better than A: +4.00 percentage points, or +40.0%.")


@pytest.mark.parametrize("prior", ["flat", "pooled", "discrete:0.1=1,0.12=1,0.14=1"])
def test_where_lower_is_better_the_sides_swap(prior):
    counts = {"A": (500, 5000), "B": (700, 5000)}
    higher, lower = (report(counts, better=way, prior=prior).rows for way in ("higher", "lower"))
    assert (higher[1].verdict, lower[1].verdict) == ("better", "worse")
    assert lower[1].chance_to_beat_control == pytest.approx(
        1 - higher[1].chance_to_beat_control, abs=1e-9
    )
    assert lower[1].expected_loss == pytest.approx(higher[0].expected_loss)
    assert lower[1].difference == higher[1].difference


def test_a_broken_split_blocks_the_verdicts():
    found = report({"B": (10, 1000), "C": (500, 1000)}, split="A=1,B=1,C=1")
    assert found.experiments[0].split_mismatch
    assert [(row.trials, row.verdict) for row in found.rows] == [
        (0, None),
        (1000, "blocked"),
        (1000, "blocked"),
    ]


def test_an_undeclared_uneven_split_says_how_to_declare_it():
    counts = {"A": (90, 900), "B": (10, 100)}
    assert "--split A=90,B=10" in report(counts).experiments[0].summary
    for split in ("A=90%, B=10%", {"A": 9, "B": 1}, {"e": "A=9,B=1"}, {"e": {"A": 0.9, "B": 0.1}}):
        assert report(counts, split=split).rows[1].verdict == "undecided"


def test_a_variant_that_the_split_does_not_declare_is_named():
    found = report({"A": (1, 9), "B": (1, 9), "C": (1, 9)}, split="A=50,B=50")
    assert found.warnings == ['"e" has "C", which its split does not declare.']


def test_rounded_weights_are_scaled_to_one():
    counts = dict.fromkeys("ABCDEF", (1, 9))
    split = report(counts, split=dict.fromkeys(counts, 0.167)).experiments[0]
    assert [planned for planned, _ in split.shares.values()] == pytest.approx([1 / 6] * 6)
    assert split.split_log_evidence == pytest.approx(
        report(counts).experiments[0].split_log_evidence
    )


def test_an_unknown_control_lists_the_variants_seen():
    found = report({"old": (1, 9), "new": (1, 9)})
    assert found.warnings == ['"e" has no user of the control, "A". Seen: "new", "old".']
    assert {row.difference for row in found.rows} == {None}


def test_a_goal_that_nothing_has_matched_is_said_so():
    [found] = report({"A": (0, 9), "B": (0, 9)}).experiments
    assert 'no event has matched the goal "won"' in found.summary


def test_segments_must_clear_a_bar_that_rises_with_their_number():
    close, even = {"A": (500, 5000), "B": (610, 5000)}, {"A": (5, 50), "B": (5, 50)}
    assert report(close).rows[1].verdict == "better"
    segments = [users(close, plan="a"), *(users(even, plan=f"p{n}") for n in range(19))]
    found = updater_of(*segments, by="plan").report()["e"]
    assert (found.rows[1].group["plan"], found.rows[1].verdict) == ("a", "undecided")
    assert found.rows[1].log_threshold == pytest.approx(math.log(20 * 20))
    assert found.overall[1].log_threshold == pytest.approx(math.log(20))
    assert sum(row.trials for row in found.rows) == sum(row.trials for row in found.overall)


def test_many_variants_each_meet_the_control():
    counts = {"A": (5, 20)} | {f"v{n:02}": (9, 20) for n in range(60)}
    pair = report({"A": (5, 20), "B": (9, 20)}, prior="flat").rows[1]
    assert (
        report(counts, prior="flat").rows[-1].chance_to_beat_control == pair.chance_to_beat_control
    )


def test_an_experiment_called_none_hides_no_other():
    tests = [users({"A": (5, 50), "B": (7, 50)}, test=name) for name in ("None", "other")]
    found = updater_of(*tests, experiment="test").report()["e"]
    assert [one.experiment for one in found.experiments] == ["None", "other"]


def test_an_arms_history_ends_at_its_row():
    updater = updater_of(
        users({"A": (50, 500), "B": (70, 500)}).sample(fraction=1, shuffle=True, seed=1)
    )
    arm, history = updater.report()["e"].rows[1], updater.history("e").filter(variant="B")
    names = ("trials", "map", "difference_low", "log_evidence")
    assert history.select(names).row(-1) == tuple(getattr(arm, name) for name in names)
    assert len(history) > 20


def test_each_segments_history_ends_at_its_row_under_a_pooled_prior():
    segments = [users({"A": (k, 50), "B": (2 * k, 60)}, city=f"c{k}") for k in (3, 9, 20)]
    updater = updater_of(*segments, by="city", prior="pooled")
    history = updater.history("e")
    ends = [history.filter(**row.group)["map"][-1] for row in updater.report()["e"].rows]
    assert ends == pytest.approx([row.map for row in updater.report()["e"].rows])
    assert len(set(ends)) == 6


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"goal": None}, "goal: give one"),
        ({"goal": None, "goals": {"g": {"wen": "x"}}}, 'goals.g.wen: .* "when"'),
        ({"within": "soon"}, 'within: "soon"'),
        ({"split": "A=50"}, "split: .* two or more"),
        ({"split": "50/50"}, "split: .* not a split"),
        ({"by": "variant"}, "by: every row has"),
        ({"unit": ""}, "unit: "),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Experiment(**BASE | settings)


@pytest.mark.parametrize("names", [("0.0", "1.0"), ("e\u0301", "o\u0302")])
def test_a_variant_may_be_typed_as_the_events_spell_it(names):
    control, other = names
    counts, split = {control: (5, 90), other: (1, 10)}, f"{control}=9,{other}=1"
    for settings in (
        {"split": split},
        {"split": {control: 9, other: 1}},
        {"split": {control: split}, "experiment": "test"},
    ):
        found = updater_of(users(counts, test=control), control=control, **settings).report()["e"]
        assert [(row.trials, row.verdict) for row in found.rows] == [(90, None), (10, "undecided")]
        assert not found.warnings


def test_weights_too_large_to_add_are_refused():
    with pytest.raises(ConfigError, match="split: "):
        Experiment(**BASE, split="A=1e308,B=1e308")


def test_a_misspelt_split_is_not_blamed_on_assignment():
    found = report({"A": (9, 900), "B": (9, 900)}, split="A=50,b=50")
    assert "Check the names in the split" in found.experiments[0].summary


def test_a_high_chance_beside_undecided_is_explained():
    def notes(counts):
        return " ".join(report(counts).tables()[1].notes)

    assert "by luck" in notes({"A": (100, 1_000), "B": (130, 1_000)})
    assert "by luck" not in notes({"A": (100, 1_000), "B": (105, 1_000)})


@pytest.mark.parametrize("split", [None, "A=50,B=50"])
def test_a_stray_variant_is_named_and_blocks_nothing(split):
    found = report({"A": (200, 2_000), "B": (300, 2_000), "undefined": (0, 2)}, split=split)
    assert [row.verdict for row in found.rows] == [None, "better", None]
    assert found.rows[1].log_threshold == pytest.approx(math.log(20))
    assert (found.rows[2].chance_best, found.experiments[0].strays) == (None, ["undefined"])
    assert ['"undefined"' in warning for warning in found.warnings] == [True]


def test_a_small_arm_without_conversions_does_not_beat_a_rare_control():
    arm = report({"A": (20, 20_000), "B": (0, 200)}, split="A=100,B=1").rows[1]
    assert arm.chance_to_beat_control == pytest.approx(0.33, abs=0.01)
    strength = 20_202 / 21
    assert arm.prior_weight == pytest.approx(strength / (strength + 200))
    assert arm.map == pytest.approx(1 / (strength + 200))


def test_the_default_prior_is_sure_of_no_small_arm_in_aa_tests():
    chance = np.random.default_rng(0)
    for control, small in zip(*chance.binomial([[20_000], [200]], 0.001, (2, 12)), strict=True):
        arm = report({"A": (control, 20_000), "B": (small, 200)}, split="A=100,B=1").rows[1]
        assert arm.chance_to_beat_control < 0.95


@pytest.mark.parametrize("counts", [{"A": (0, 9_000), "B": (0, 1_000)}, {"A": (1, 9)}])
def test_with_nothing_to_compare_there_is_no_chance(counts):
    rows = report(counts, split="A=9,B=1").rows
    assert {(row.chance_to_beat_control, row.chance_best) for row in rows} == {(None, None)}
    assert "nobody has converted" in rows[1].summary
