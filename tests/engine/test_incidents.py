"""Outages of every shape, and the incidents and messages that they make."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from stream_bayes import ConfigError, Rate
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.engine.reporter import Reporter
from stream_bayes.outputs.metrics import model_lines
from stream_bayes.publishing.announcer import Announcer, read_changes
from stream_bayes.selection import FOR_METRICS

pytestmark = pytest.mark.slow

START, WINDOW, DAY = 1_700_006_400, 300, 288  # At midnight.
COUNTRIES = [f"c{number}" for number in range(40)]


@pytest.fixture
def store_url(tmp_path):
    return str(tmp_path / "store.db")


class Payments:
    """A following worker, whose groups have had 110 windows at their `usual` rate.

    Settings of traffic are numbers, or functions of a group's values.
    """

    def __init__(self, open_engine, trials=1_000, usual=0.92, seed=1, windows=110, **settings):
        self.fields = settings.pop("fields", {"provider": ["acme", "zip"]})
        counted = {} if "outcome" in settings else {"successes": "k"}
        settings = {"by": list(self.fields), "window": "5m", **counted, **settings}
        self.engine = open_engine(Rate(trials="n", prior="past", **settings), time="t")
        worker = SimpleNamespace(committer=self.engine.committer, follow=True)
        self.announcer = Announcer(worker, self.engine.reporter)
        self.time, self.random = START, np.random.default_rng(seed)
        self.trials, self.usual = trials, usual
        self.run(windows)

    def events(self, windows, rate=None, trials=None, parts=1):
        rate, trials = (
            self.usual if rate is None else rate,
            self.trials if trials is None else trials,
        )
        found = []
        for _ in range(round(windows * parts)):
            for values in product(*self.fields.values()):
                p, n = (one(*values) if callable(one) else one for one in (rate, trials))
                if n := int(n if parts == 1 else self.random.poisson(n / parts)):
                    group = dict(zip(self.fields, values, strict=True))
                    found.append({"t": self.time, **group, "n": n, "k": self.random.binomial(n, p)})
            self.time += WINDOW // parts
        return found

    def send(self, events):
        self.engine.now = self.time
        if events:
            self.engine.commit(events)
        self.announcer.announce_model("m", up_to_date=True)
        return self.engine.report()

    def run(self, windows, **traffic):
        return self.send(self.events(windows, **traffic))

    def watch(self, windows, parts=5, **traffic):
        """Looked at as the window slides."""
        return [self.run(1 / parts, parts=parts, **traffic) for _ in range(windows * parts)][-1]

    @property
    def messages(self):
        return read_changes(self.engine.reporter.config, self.engine.database, 100).changes

    @property
    def pages(self):
        return [(*one.group.values(), one.state) for one in self.messages]

    @property
    def incidents(self):
        return [(*one.group.values(), one.alarm) for one in self.engine.report().incidents]

    @property
    def alerts(self):
        lines = model_lines("m", self.engine.reporter.model_report("m", rows=FOR_METRICS), 25_000)
        text = b"".join(lines.values()).decode()
        return [
            line for line in text.splitlines() if line.startswith("stream_bayes_rate_incident{")
        ]

    def afresh(self):
        engine = self.engine
        return Reporter(engine.reporter.config, engine.database, clock=engine.clock).model_report(
            "m"
        )


@pytest.fixture
def payments(open_engine):
    return lambda **settings: Payments(open_engine, **settings)


def only(name, value, others):
    return lambda *values: value if name in values else others


def window_of(time):
    return time and (time.timestamp() - START) / WINDOW


@pytest.mark.parametrize(
    ("before", "windows", "rate"), [(110, 102, 0), (110, 900, 0.8), (3_000, 1_500, 0)]
)
def test_a_long_outage_is_one_alarm_until_it_recovers(payments, before, windows, rate):
    shop = payments(windows=before)
    for _ in range(6):
        report = shop.run(windows // 6, rate=only("acme", rate, 0.92))
        assert (report.rows[0].alarm, report.rows[0].recovering) == ("low", False)
        assert report.rows[0].usual == pytest.approx(0.92, abs=0.015)
    assert shop.run(1).rows[0].recovering
    for some in (2, 2, 100, 2 * DAY):
        report = shop.run(some)
    [alarm], [incident], (_, over) = report.alarms, report.incidents, shop.messages
    assert (window_of(alarm.start), window_of(alarm.end)) == (before, before + windows)
    assert (incident.start, incident.end, incident.ended_as) == (alarm.start, alarm.end, "ok")
    assert incident.lost == pytest.approx(1_000 * windows * (0.92 - rate), rel=0.03)
    assert shop.pages == [("acme", "low"), ("acme", "ok")]
    assert f"back to normal since {alarm.end:%F %H:%M} UTC" in over.text


@pytest.mark.parametrize(("start", "windows"), [(1, 3), (11, 5)])
def test_an_outage_before_alarms_begin_does_not_make_the_true_rate_high(payments, start, windows):
    shop = payments(windows=start)
    shop.run(windows, rate=0.1)
    assert shop.run(200).rows[0].usual == pytest.approx(0.92, abs=0.005)
    assert shop.incidents == []


@pytest.mark.parametrize("silenced", [["acme"], ["acme", "zip"]])
def test_a_low_rate_that_falls_silent_is_never_called_normal(payments, silenced):
    shop = payments(fields={"provider": ["acme", "zip", "pay"]})
    shop.run(10, rate=only("acme", 0.5, 0.92))
    for _ in range(4):
        report = shop.run(2, trials=lambda provider: 0 if provider in silenced else 1_000)
    assert [one.ended_as for one in report.alarms if one.alarm == "low"] == ["superseded"]
    assert [one.ended_as for one in report.incidents if one.alarm == "low"] == ["superseded"]
    assert "silent" in {state for *_, state in shop.pages}
    assert not any("back to normal" in one.text for one in shop.messages)


def test_a_partial_recovery_is_no_end(payments):
    shop = payments()
    shop.run(10, rate=only("acme", 0, 0.92))
    shop.run(100, rate=only("acme", 0.87, 0.92))
    assert [one.end for one in shop.engine.report().alarms] == [None]


@pytest.mark.parametrize(
    ("traffic", "kind"),
    [({"rate": only("acme", 0.7, 0.92)}, "low"), ({"trials": only("acme", 0, 1_000)}, "silent")],
)
def test_after_a_week_it_is_the_new_normal_and_says_so(payments, traffic, kind):
    shop = payments()
    for windows in (10, 7 * DAY - 11):
        assert shop.run(windows, **traffic).rows[0].alarm == kind
    for windows in (3, 10, 30, 8 * DAY):
        report = shop.run(windows, **traffic)
        assert report.rows[0].alarm is None
    assert [one.ended_as for one in [*report.alarms, *report.incidents]] == ["new_normal"] * 2
    assert shop.pages == [("acme", kind), ("acme", "new_normal")]
    assert "for a week, and that is now taken as normal" in shop.messages[1].text
    if kind == "low":
        assert report.rows[0].usual == pytest.approx(0.7, abs=0.02)
        assert shop.run(2, rate=only("acme", 0.5, 0.92)).rows[0].alarm == "low"


@pytest.mark.parametrize(("hours", "trials"), [(6, 100), (6, 20), (24, 100), (2, 5_000)])
def test_a_slow_fall_is_low_and_never_usual(payments, hours, trials):
    shop = payments(trials=trials, fields={})
    falling = np.linspace(0.92, 0.5, 12 * hours)
    report = shop.send([one for rate in falling for one in shop.events(1, rate=rate)])
    [alarm], [row] = report.alarms, report.rows
    assert (alarm.alarm, alarm.end) == ("low", None)
    assert falling[int(window_of(alarm.start)) - 110] > 0.7
    assert row.usual > 0.89
    assert row.usual_low >= 0.4


@pytest.mark.parametrize("trickle", [1, 14, 250])
def test_a_drop_in_traffic_is_volume_and_then_silent(payments, trickle):
    shop = payments()
    for windows in (1, 5):
        row = shop.run(windows, trials=only("acme", trickle, 1_000)).rows[0]
        assert (row.alarm, row.trials, row.usual_trials) == ("volume", trickle, 1_000)
    assert shop.run(3, trials=only("acme", 0, 1_000)).rows[0].alarm == "silent"
    assert shop.run(3, trials=only("acme", trickle, 1_000)).rows[0].alarm == "volume"
    report = [shop.run(2), shop.run(2)][-1]
    assert shop.pages == [("acme", "volume"), ("acme", "silent"), ("acme", "ok")]
    assert f"{trickle} trials, and usually 1,000" in shop.messages[0].text
    [incident] = report.incidents
    assert incident.lost == pytest.approx(0.92 * (12_000 - 9 * trickle), rel=0.01)


@pytest.mark.parametrize("minutes", [6, 7, 11, 23])
def test_a_pause_between_deliveries_is_no_silence(payments, minutes):
    shop = payments(windows=0)

    def deliver(times, rate=0.92):
        shop.time += 60 * minutes * times
        past = range(shop.time - 60 * minutes * times, shop.time, 60 * minutes)
        wins = shop.random.binomial(1_000, rate, times).tolist()
        rows = zip(past, wins, strict=True)
        shop.send([{"t": t, "provider": "acme", "n": 1_000, "k": k} for t, k in rows])

    deliver(9 * 1_440 // minutes)
    for _ in range(8):
        deliver(1)
    deliver(3, rate=0.5)
    assert shop.incidents == shop.pages == [("acme", "low")]


def test_blanks_take_the_rows_away_but_no_page(payments):
    shop = payments()
    shop.send([{"t": shop.time - 1, "provider": "acme", "n": 5}] * 50)
    report = shop.run(2, rate=only("acme", 0.5, 0.92))
    assert (report.rows, shop.pages, len(shop.alerts)) == ([], [("acme", "low")], 1)
    assert 'no "k"' in report.warnings[0]


@pytest.mark.parametrize("minutes", [0, 1, 4])
def test_traffic_that_stops_pages_once_wherever_in_a_window(payments, minutes):
    shop = payments(windows=0)
    shop.run(110 + minutes / 5, parts=5)
    shop.watch(3, trials=only("acme", 0, 1_000))
    shop.watch(4)
    assert shop.pages == [("acme", "silent"), ("acme", "ok")]


@pytest.mark.parametrize(
    ("late", "seconds", "share"),
    [("approvals", 60, 1), ("approvals", 60, 0.005), ("all", 70, 1), ("all", 400, 0.005)],
)
def test_events_that_come_late_raise_nothing_and_hide_no_outage(payments, share, late, seconds):
    trials = only("acme", 2_000, 2_000 / share)
    shop = payments(trials=trials, windows=0)
    shop.run(110, parts=5)
    shop.engine.committer.follows, shop.engine.committer.live_sources = True, {"s"}
    waiting = []

    def run(windows, is_watched=True, **traffic):
        for _ in range(10 * windows):
            for event in shop.events(0.1, parts=10, **traffic):
                wait = seconds * (event["provider"] == "acme")
                declines = event | {"n": event["n"] - event["k"], "k": 0}
                waiting.append((event["t"] + wait * (late == "all"), declines))
                waiting.append((event["t"] + wait, event | {"n": event["k"]}))
            due = [
                event for time, event in sorted(waiting, key=lambda one: one[0]) if time < shop.time
            ]
            waiting[:] = [one for one in waiting if one[0] >= shop.time]
            shop.engine.now = shop.time
            shop.engine.commit(due)
            if is_watched:
                yield shop.send([]).groups_in_alarm

    list(run(2, is_watched=False))  # A delay takes three minutes to learn.
    assert not any(run(3))
    assert shop.pages == []
    assert any(run(5, rate=only("acme", 0.5, 0.92)))
    assert shop.pages == [("acme", "low")]
    assert shop.engine.report() == shop.afresh()


@pytest.mark.parametrize(("rate", "trials"), [(0, 1_000), (0.6, 100), (1, 1_000)])
def test_the_map_follows_the_data_in_a_conflict_and_the_past_otherwise(payments, rate, trials):
    shop = payments(trials=trials, fields={})
    calm = shop.engine.report().rows[0]
    assert calm.prior_weight > 0.7
    row = shop.run(1, rate=rate).rows[0]
    assert row.map == pytest.approx(row.mle, abs=0.01)
    assert row.low - 0.003 <= row.mle <= row.high + 0.003
    assert row.prior_weight < 0.03
    assert row.prior_conflict < 1e-6


@pytest.mark.parametrize("seed", [0, 3])
def test_a_provider_that_falls_in_all_its_slices_pages_once(payments, seed):
    shop = payments(
        trials=100, seed=seed, fields={"provider": ["acme", "zip", "pay"], "country": COUNTRIES}
    )
    shop.run(1 + seed / 5, parts=5)
    report = shop.watch(3, rate=only("acme", 0.5, 0.92))
    [incident], [message] = report.incidents, shop.messages
    assert (incident.group, incident.groups, report.groups_in_alarm) == (
        {"provider": "acme"},
        40,
        40,
    )
    assert incident.lost == pytest.approx(3 * 4_000 * 0.42, rel=0.1)
    assert message.text.startswith("m, provider acme: the rate is low since")
    assert "in 40 groups" in message.text
    assert shop.alerts == [
        'stream_bayes_rate_incident{alarm="low",by_provider="acme",group="acme",model="m"} 1.0'
    ]
    shop.watch(5)
    shop.run(30)
    assert shop.pages == [("acme", "low"), ("acme", "ok")]
    assert (shop.incidents, shop.alerts) == ([("acme", "low")], [])
    assert shop.engine.report() == shop.afresh()


@pytest.mark.parametrize(("trials", "seed"), [(2, 1), (5, 2), (10, 3)])
def test_a_slight_fall_over_many_thin_slices_is_their_providers(payments, trials, seed):
    shop = payments(
        trials=trials, seed=seed, fields={"provider": ["acme", "zip", "pay"], "country": COUNTRIES}
    )
    for _ in range(12):
        shop.run(2, rate=only("acme", 0.82, 0.92))
    assert shop.incidents == shop.pages == [("acme", "low")]


@pytest.mark.parametrize(
    ("falls", "names"),
    [
        ([()], [()]),
        ([("c1",)], [("c1",)]),
        ([("acme", "c1")], [("acme", "c1")]),
        ([("acme", "c1", "card")], [("acme", "c1", "card")]),
        ([("acme",), ("zip",)], [("acme",), ("zip",)]),
        ([("acme",), ("zip", "c2")], [("acme",), ("zip", "c2")]),
    ],
)
@pytest.mark.parametrize("kind", ["low", "volume"])
def test_each_cause_is_named_by_the_simplest_slice(payments, falls, names, kind):
    fields = {"provider": ["acme", "zip", "pay"], "country": COUNTRIES[:5], "way": ["card", "bank"]}
    shop = payments(trials=300, fields=fields)
    setting, fallen, usual = ("rate", 0.6, 0.92) if kind == "low" else ("trials", 30, 300)

    def traffic(*values):
        return fallen if any(set(one) <= set(values) for one in falls) else usual

    for _ in range(4):
        shop.run(1, **{setting: traffic})
    assert sorted(shop.incidents) == sorted(shop.pages) == [(*name, kind) for name in names]


def test_a_slow_fall_of_everything_is_one_incident(payments):
    shop = payments(windows=30, fields={"provider": ["acme", "zip"], "country": COUNTRIES[:3]})
    falling = 0.92 - 0.08 * np.sin(np.linspace(0, np.pi / 2, 140)) ** 2
    shop.send([one for rate in falling for one in shop.events(1, rate=rate)])
    assert shop.incidents == [("low",)]


def test_a_later_cause_is_another_incident_and_each_ends_alone(payments):
    shop = payments(fields={"provider": ["acme", "zip", "pay"], "country": COUNTRIES[:4]})
    shop.run(30, rate=only("acme", 0.5, 0.92))
    shop.run(5, rate=lambda provider, _: 0.92 if provider == "pay" else 0.5)
    for _ in range(3):
        shop.run(2, rate=only("zip", 0.5, 0.92))
    assert shop.pages == [("acme", "low"), ("zip", "low"), ("acme", "ok")]


def test_an_incident_that_spreads_is_renamed_and_not_called_over(payments):
    shop = payments(fields={"provider": ["acme", "zip"], "country": COUNTRIES[:6]})
    shop.run(2, rate=lambda *values: 0.5 if values == ("acme", "c0") else 0.92)
    for _ in range(4):
        report = shop.run(2, rate=only("acme", 0.5, 0.92))
    assert [(one.group, window_of(one.start)) for one in report.incidents] == [
        ({"provider": "acme"}, 110)
    ]
    assert shop.pages == [("acme", "c0", "low"), ("acme", "low")]


@pytest.mark.parametrize("windows", [1, 30])
def test_a_fault_that_is_rolled_out_country_by_country_pages_three_times(payments, windows):
    shop = payments(fields={"provider": ["acme", "zip", "pay"], "country": COUNTRIES[:8]})
    fallen = set()
    for group in [*(("acme", country) for country in COUNTRIES[:7]), ("zip", "c7")]:
        fallen.add(group)
        shop.run(windows, rate=lambda *values: 0.5 if values in fallen else 0.92)
    names = [("acme", "c0"), ("acme", "c1"), ("acme",), ("zip", "c7")]
    assert shop.pages == [(*name, "low") for name in names]
    for _ in range(3):
        shop.run(3)
    assert sorted(shop.pages[4:]) == sorted((*name, "ok") for name in names)
    assert shop.engine.report() == shop.afresh()


def test_a_shift_in_the_mix_or_a_new_poor_provider_is_no_incident(payments):
    shop = payments(
        usual=only("zip", 0.6, 0.95),
        fields={"provider": ["acme", "zip", "new"]},
        trials=only("new", 0, 1_000),
    )
    shop.run(10, trials=lambda name: {"acme": 600, "zip": 2_000, "new": 0}[name])
    shop.run(30)
    shop.run(60, trials=1_000, rate=lambda name: 0.95 if name == "acme" else 0.6)
    assert shop.incidents == shop.pages == []


@pytest.mark.parametrize(
    ("better", "paged"), [("higher", ["zip"]), ("lower", ["acme"]), (None, ["acme", "zip"])]
)
def test_good_news_is_shown_and_pages_nobody(payments, better, paged):
    shop = payments(better=better)
    report = shop.run(3, rate=only("acme", 0.99, 0.8))
    assert [row.alarm for row in report.rows] == ["high", "low"]
    assert sorted(shop.incidents) == [("acme", "high"), ("zip", "low")]
    assert sorted(name for name, _ in shop.pages) == paged
    assert len(shop.alerts) == len(paged)


def test_better_needs_alarms():
    with pytest.raises(ConfigError, match="better: it is for alarms"):
        Rate(success="ok", better="higher")


@pytest.mark.parametrize(("usual", "rising"), [(10, 300), (0, 300), (100, 3_000)])
def test_one_outcome_that_rises_is_one_incident_that_names_it(payments, usual, rising):
    shop = payments(outcome="code", windows=0)

    def run(windows, stolen, size=10_000):
        events = []
        for _ in range(windows):
            for provider, count in (("acme", stolen), ("zip", usual)):
                shares = np.array([10_000 - 700 - count, 500, 200, count]) / 10_000
                counts = shop.random.multinomial(size if provider == "acme" else 10_000, shares)
                codes = zip(["ok", "funds", "expired", "stolen"], counts.tolist(), strict=True)
                events += [
                    {"t": shop.time, "provider": provider, "code": code, "n": n}
                    for code, n in codes
                    if n
                ]
            shop.time += WINDOW
        return shop.send(events)

    run(110, usual)
    for _ in range(4):
        report = run(1, rising)
    assert shop.incidents == shop.pages == [("acme", "stolen", "high")]
    assert {"provider": "acme", "code": "stolen"} in [row.group for row in report.rows if row.alarm]
    run(10, usual)
    run(3, usual, size=100)
    assert shop.incidents[1:] == [("acme", "volume")]
    assert shop.engine.report() == shop.afresh()


def test_a_message_keeps_the_digits_of_a_rare_rate(payments):
    shop = payments(trials=10**6, usual=0.0001, fields={})
    shop.send([{"t": shop.time, "n": 10**6, "k": 400}])
    assert "0.040% of 1,000,000 trials, and usually 0.010%." in shop.messages[0].text


def test_counts_too_large_for_single_precision_stay_exact(payments):
    shop = payments(trials=2**24 + 1, fields={})
    assert set(shop.engine.reporter.history("m", [{}])[0].columns["trials"]) == {2**24 + 1}


def test_with_many_groups_hourly_counts_give_the_weekend(payments, monkeypatch):
    monkeypatch.setattr("stream_bayes.limits.PAST_BUCKETS", 2 * 3 * DAY)
    shop = payments(windows=0)

    def run(days, fall=0.0):
        events = []
        for _ in range(round(days * DAY)):
            day, window = divmod((shop.time - START) // WINDOW, DAY)
            rate = 0.7 if 24 <= window < 28 else 0.85 if day % 7 > 4 else 0.95
            events += shop.events(1, rate=only("acme", rate - fall, rate))
        shop.send(events)
        Maintenance(shop.engine.committer).run()
        return shop.engine.report()

    report = run(26.5)
    assert "Alarms go back to" in report.warnings[0]
    assert report.rows[0].usual == pytest.approx(0.85, abs=0.02)
    assert report.alarms == run(2).alarms == []
    assert [one.alarm for one in run(5, fall=0.1).alarms if not one.end] == ["low"]
    assert shop.engine.report() == shop.afresh()
