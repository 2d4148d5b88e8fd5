"""`since`, `until` and `step`."""

from collections import Counter
from datetime import UTC, date, datetime

import numpy as np
import pytest

from stream_bayes import ConfigError, Experiment, Rate, Updater

DAY = 86_400
START = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp())
_random = np.random.default_rng(4)
# Some fall right on the edges of hours and days.
TIMES = START + _random.integers(0, 60 * 48, 3_000) * 1_800
EVENTS = [
    {"t": time, "p": "ab"[at % 2], "ok": at % 5 > 0, "u": at}
    for at, time in enumerate(TIMES.tolist())
]
TEST = Experiment(unit="u", variant="p", control="a", goal="ok")


def updater_of(models, **reading):
    updater = Updater(models, **reading)
    updater.update(EVENTS)
    return updater


@pytest.fixture(scope="module")
def updater():
    return updater_of({"r": Rate(success="ok", by="p", window="1h"), "e": TEST}, time="t")


def recount(since, until, step):
    return Counter(
        (one["p"], one["t"] - (one["t"] - since) % step)
        for one in EVENTS
        if since <= one["t"] < until
    )


@pytest.mark.parametrize(
    ("since", "until", "step"), [(3, 9, DAY), (3, 13, 7 * DAY), (40.25, 41.5, 3_600)]
)
def test_a_period_includes_its_start_and_not_its_end(updater, since, until, step):
    since, until = (int(START + day * DAY) for day in (since, until))
    ends = {
        "since": datetime.fromtimestamp(since, UTC),
        "until": datetime.fromtimestamp(until, UTC),
    }
    whole, steps = updater.report(**ends)["r"], updater.report(**ends, step=f"{step}s")["r"]
    expected = recount(since, until, until - since)
    assert {(row.group["p"], since): row.trials for row in whole.rows} == expected
    found = {(row.group["p"], row.start.timestamp()): row.trials for row in steps.rows}
    assert found == recount(since, until, step)
    assert max(row.end for row in steps.rows) <= ends["until"]
    assert ([whole.window.start, whole.window.end], whole.warnings) == ([*ends.values()], [])


def test_steps_alone_cover_everything_and_weeks_start_on_monday(updater):
    rows = updater.report(step="1w")["r"].rows
    assert sum(row.trials for row in rows) == len(EVENTS)
    assert {row.start.weekday() for row in rows} == {0}


def test_an_edge_within_a_bucket_moves_and_the_report_says_so(updater):
    found = updater.report(since="2025-01-04T05:00", until=date(2025, 1, 5))["r"]
    assert found.window.start == datetime(2025, 1, 4, tzinfo=UTC)
    assert "the period starts at 2025-01-04 00:00:00 UTC" in found.warnings[0]
    assert (
        sum(row.trials for row in found.rows)
        == recount(START + 3 * DAY, START + 4 * DAY, 1).total()
    )


@pytest.mark.parametrize("period", [{"since": "2030-01-01"}, {"until": "1960-01-01"}])
def test_an_empty_period_has_groups_without_trials(updater, period):
    assert [row.trials for row in updater.report(**period)["r"].rows] == [0, 0]
    assert updater.report(**period, step="1d")["r"].rows == []


@pytest.mark.parametrize(
    ("period", "message"),
    [
        (
            {"step": "1h"},
            "before 2025-01-25 00:00:00 UTC are kept in buckets of up to 1d",
        ),
        ({"step": "0.5s"}, "step: give a whole number of seconds"),
        ({"since": "soon"}, 'since: "soon" is not a time'),
        ({"since": "2025-01-02", "until": "2025-01-02"}, "until: it must be after `since`"),
    ],
)
def test_a_wrong_period_is_refused(updater, period, message):
    with pytest.raises(ConfigError, match=message):
        updater.report(**period)


def test_a_model_without_periods_is_left_out_or_refuses(updater):
    beside = updater.report(since="2025-01-02")["e"]
    assert not beside.rows
    assert "Its rows are left out, as an experiment" in beside.warnings[-1]
    with pytest.raises(ConfigError, match="since: it is only for rates"):
        updater_of({"e": TEST}, time="t").report(since="2025-01-02")
    with pytest.raises(ConfigError, match="step: needs to know when events happened"):
        updater_of({"r": Rate(success="ok")}).report(step="1d")


def test_the_commands_take_a_period(cli, tmp_path):
    rows = "t,ok\n2025-01-01T23:59:59,1\n2025-01-02,1\n2025-01-02T08:00,0\n2025-01-03,1\n"
    (tmp_path / "a.csv").write_text(rows)
    (tmp_path / "a.toml").write_text(
        'store = "a.db"\nsources.a = { url = "a.csv", time = "t" }\nrates.rate.success = "ok"'
    )
    period = ["--since", "2025-01-02", "--until", "2025-01-03", "--step", "1d"]
    cli("run", "a.toml", "--until-end")
    for command in (["rate", "a.csv", "--success", "ok", "--time", "t"], ["show", "a.toml"]):
        [row] = cli(*command, *period, "--json").json["models"]["rate"]["rows"]
        assert (row["start"], row["trials"], row["successes"]) == ("2025-01-02T00:00:00Z", 2, 1)
        assert "2025-01-02 00:00" in cli(*command, *period, "--html", "a.html").out
        assert "2025-01-02T00:00:00+00:00" in cli(*command, *period, "--csv").out


def test_the_blizzard_alarms_at_all_three_airports(cli, public_data):
    flags = "--success flew --by airport --time time --window 1d --prior past --json"

    def alarms(*period):
        found = cli("rate", public_data / "flights.csv.gz", *flags.split(), *period)
        return found.json["models"]["rate"]["alarms"]

    assert len(alarms()) <= 20
    blizzard = alarms("--since", "2013-02-09", "--until", "2013-02-10")
    assert [(one["group"]["airport"], one["alarm"], one["start"]) for one in blizzard] == [
        (airport, "low", "2013-02-08T00:00:00Z") for airport in ("EWR", "JFK", "LGA")
    ]
