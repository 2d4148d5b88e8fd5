"""Variants are compared on the users whose time to convert is over."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError, Experiment, Updater

START, HOUR, DAY = 1_699_920_000, 3_600, 86_400  # A midnight.
SHOP = {"unit": "user", "variant": "variant", "control": "A", "exposure": "event=saw"}


def arm(variant, exposed, delays, goal="bought"):
    """Users exposed at these times. The first ones convert, each after their delay."""
    exposed = np.asarray(exposed, dtype=np.int64)
    users = [f"{variant}{at}-{n}" for n, at in enumerate(exposed)]
    converted = exposed[: len(delays)] + np.asarray(delays, dtype=np.int64)
    return pl.DataFrame(
        {
            "event": ["saw"] * len(users) + [goal] * len(delays),
            "user": users + users[: len(delays)],
            "variant": [variant] * len(users) + [None] * len(delays),
            "t": START + np.concatenate([exposed, converted]),
        },
        schema_overrides={"variant": pl.String},
    )


def updater_of(*arms, **settings):
    model = Experiment(
        **SHOP | ({} if "goals" in settings else {"goal": "event=bought"}) | settings
    )
    updater = Updater({"e": model}, time="t")
    if arms:
        updater.update(pl.concat(arms))
    return updater


def report(*arms, **settings):
    return updater_of(*arms, **settings).report()["e"]


@pytest.mark.parametrize("within", ["7d", None])
@pytest.mark.parametrize("sooner", "AB")
def test_a_variant_that_only_changes_the_delay_wins_nothing(within, sooner):
    chance, updater = np.random.default_rng(1), updater_of(within=within)
    events = pl.concat(
        arm(
            variant,
            chance.integers(0, 14 * DAY, 14_000),
            chance.integers(*((0, 12 * HOUR) if variant == sooner else (DAY, 6 * DAY)), 1_400),
        )
        for variant in "AB"
    )
    rows, decisions = [], set()
    for day in range(1, 22):
        updater.update(events.filter((pl.col("t") - START) // DAY == day - 1))
        rows.append(updater.report()["e"].rows[1])
        decisions.add(updater.report()["e"].experiments[0].decision)
    assert decisions == {"wait"}
    assert {row.verdict for row in rows} == {"undecided"}
    assert (rows[5].mature_trials, rows[5].difference, rows[5].chance_to_beat_control) == (
        0,
        None,
        None,
    )
    assert rows[-1].mature_trials > 12_000 if within else "still arriving" in rows[-1].summary
    assert all(row.waiting == row.trials - row.mature_trials for row in rows)


def test_while_nobody_is_mature_the_sentence_says_how_to_go_on():
    arms = arm("A", [0] * 900, [60] * 90), arm("B", [0] * 900, [60] * 200)
    found = report(*arms, within="7d")
    assert "nobody is mature, since a user waits 7d" in found.rows[1].summary
    assert "--as-of" in found.rows[1].summary
    assert found.as_of.timestamp() == START + 60
    assert "waiting" in found.tables()[1].columns

    closed = report(*arms, within="7d", as_of=datetime.fromtimestamp(START + 7 * DAY, UTC))
    assert (closed.rows[1].verdict, closed.rows[1].mature_successes) == ("better", 200)
    assert closed.as_of.timestamp() == START + 7 * DAY
    assert "waiting" not in closed.tables()[0].columns


@pytest.mark.parametrize(
    ("control", "variant", "within", "wait"),
    [
        ([0] * 20, [], "1d", 0),
        ([0] * 20, [1], "1d", DAY),
        ([100] * 20, [3] * 20, None, 512),
        ([100] * 19 + [DAY], [3] * 20, None, 512),
        ([100] * 18 + [HOUR] * 2, [3] * 20, None, 16_384),
        ([20 * DAY] * 20, [3] * 20, None, 4 * 2**21),
        ([20 * DAY] * 20, [], None, 4 * 2**21),
        ([], [100] * 20, None, None),
        ([100] * 20, [], None, 7 * DAY),
    ],
)
def test_the_wait_of_a_goal(control, variant, within, wait):
    found = report(arm("A", [0] * 50, control), arm("B", [0] * 50, variant), within=within)
    assert [row.wait for row in found.rows] == [wait, wait]


@pytest.mark.parametrize("step", [HOUR, 997])
def test_the_mature_users_are_a_recount_to_within_a_bucket(step):
    exposed = np.arange(0, 10 * DAY, step)
    found = report(arm("A", exposed, [5] * 100), arm("B", exposed, [5] * 100), within="3d")
    cutoff = exposed[-1] - 3 * DAY
    assert found.rows[0].mature_trials == (exposed <= cutoff // HOUR * HOUR).sum()


def test_the_curve_ends_at_the_mature_comparison():
    exposed = np.random.default_rng(0).integers(0, 10 * DAY, 3_000)
    updater = updater_of(arm("A", exposed, [5] * 300), arm("B", exposed, [5] * 400), within="3d")
    row, last = updater.report()["e"].rows[1], updater.history("e").filter(variant="B")[-1]
    assert row.waiting > 0
    assert last.select("trials", "difference_low").row(0) == (row.trials, row.difference_low)


@pytest.mark.parametrize(
    ("control", "variant", "better", "warns"),
    [
        ((24, 3_000), (72, 3_000), "lower", True),
        ((270, 2_700), (0, 300), "higher", True),
        ((24, 3_000), (72, 3_000), "higher", False),
        ((24, 3_000), (40, 3_000), "lower", False),
    ],
)
def test_great_harm_warns_while_the_windows_are_open(control, variant, better, warns):
    arms = (arm(name, [0] * n, [60] * k) for name, (k, n) in (("A", control), ("B", variant)))
    split = {"A": control[1], "B": variant[1]}
    rows = report(*arms, within="7d", better=better, split=split).rows
    assert [(row.early_warning, row.verdict) for row in rows] == [
        (None, None),
        (warns, "undecided"),
    ]
    assert rows[1].summary.startswith("Early warning") == warns


def test_no_window_closes_while_the_orders_stand_still(cli, tmp_path):
    def write(name, events):
        with (tmp_path / name).open("a") as file:
            file.write(events.write_ndjson())

    def mature():
        found = cli("run", "shop.toml", "--until-end", "--json").json["models"]["e"]
        return found["rows"][0]["mature_trials"]

    (tmp_path / "shop.toml").write_text("""
        sources.views = { url = "views.jsonl", time = "t" }
        sources.orders = { url = "orders.jsonl", time = "t" }
        [experiments.e]
        source = ["views", "orders"]
        unit = "user"
        variant = "variant"
        control = "A"
        exposure = "event=saw"
        goal = "event=bought"
        within = "1d"
    """)
    events = arm("A", np.arange(10) * DAY, [60] * 10)
    orders = events.filter(event="bought")
    write("views.jsonl", events.filter(event="saw"))
    write("orders.jsonl", orders[:3])
    assert mature() == 2
    write("orders.jsonl", orders[3:])
    assert mature() == 9


def test_a_ramp_that_nobody_declared_blocks_the_verdict_and_gives_its_day():
    def days(first, users):
        return first * DAY + np.random.default_rng(users).integers(0, 3 * DAY, users)

    before = arm("A", days(0, 9_000), [0] * 450), arm("B", days(0, 1_000), [0] * 50)
    after = arm("A", days(3, 5_000), [0] * 400), arm("B", days(3, 5_001), [0] * 400)
    found = report(*before, *after, split="A=70,B=30")
    assert found.rows[1].verdict == "blocked"
    assert "changed on 2023-11-17" in found.experiments[0].summary
    assert report(*after).rows[1].verdict == "undecided"


def test_without_times_the_order_of_a_file_is_no_ramp():
    events = [{"user": n, "variant": "AB"[n >= 2_000], "won": n % 9 == 0} for n in range(4_000)]
    updater = Updater({"e": Experiment(unit="user", variant="variant", control="A", goal="won")})
    updater.update(events)
    assert updater.report()["e"].rows[1].verdict == "undecided"


@pytest.mark.parametrize(
    ("settings", "reading", "complaint"),
    [
        ({"crossover": "first"}, {}, "crossover: needs to know when"),
        ({"as_of": "2024-01-01"}, {}, "as_of: needs to know when"),
        ({"as_of": "soon"}, {"time": "t"}, 'as_of: "soon" is not a time'),
    ],
)
def test_what_needs_a_time_is_refused_without_one(settings, reading, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Updater({"e": Experiment(**SHOP, goal="won", **settings)}, **reading)
