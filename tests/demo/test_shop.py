from itertools import islice, takewhile

import pytest

from stream_bayes import Updater
from stream_bayes.demo import shop

pytestmark = pytest.mark.slow


def report_at(second):
    updater = Updater(shop.models(), time="time", id="id")
    due = takewhile(lambda due: due.second < second, shop.events())
    updater.update([one.stamped(1_700_000_040) for one in due])
    return updater.report()


def verdicts(report):
    return {row.group["goal"]: row.verdict for row in report["checkout"].rows if row.verdict}


def test_every_run_has_the_same_events_in_the_order_that_they_are_due():
    first, second = (list(islice(shop.events(), 25_000)) for _ in range(2))
    assert first == second
    seconds = [due.second for due in first]
    assert seconds == sorted(seconds)
    assert seconds[-1] > shop.FULL_SPEED_SECONDS


def test_priors_fade_within_half_a_minute():
    early, later = report_at(5), report_at(30)
    for name in ("signups", "late_parcels"):
        assert all(row.prior_weight > 0.5 for row in early[name].rows)
        assert all(row.prior_weight < 0.15 for row in later[name].rows)
    assert early["checkout"].experiments[0].decision == "wait"


def test_the_decision_comes_within_a_minute():
    report = report_at(60)
    assert verdicts(report).items() >= {"purchase": "better", "refund": "undecided"}.items()
    (test,) = report["checkout"].experiments
    assert (test.decision, test.winner) == ("ship", "one-page")


def test_the_outage_is_found_and_ends_and_no_other_alarm_follows():
    def alarms(second):
        return {row.group["provider"]: row.alarm for row in report_at(second)["payments"].rows}

    assert alarms(shop.OUTAGE_START) == {"card": None, "invoice": None}
    assert alarms(shop.OUTAGE_END) == {"card": "low", "invoice": None}
    (alarm,) = report_at(400)["payments"].alarms
    assert (alarm.group, alarm.alarm) == ({"provider": "card"}, "low")
    assert alarm.end is not None


def test_the_estimates_end_near_the_true_rates():
    report = report_at(shop.FULL_SPEED_SECONDS)
    names = ("signups", "late_parcels", "promo_clicks", "parcel_ends", "checkout")
    rows = [row for name in names for row in report[name].rows]
    assert not any(model.rejected for model in report.models.values())
    true_rates = [
        *shop.SIGNUP_RATES.values(),
        shop.LATE_RATE,
        *shop.CLICK_RATES.values(),
        *shop.PARCEL_ENDS.values(),
        *shop.PURCHASE_RATES.values(),
        *[shop.REFUND_RATE] * 2,
    ]
    for row, rate in zip((row for row in rows if row.is_share), true_rates, strict=True):
        assert row.mle == pytest.approx(rate, abs=3 * (rate * (1 - rate) / row.trials) ** 0.5)
    revenue = [rate * shop.MEAN_ORDER for rate in shop.PURCHASE_RATES.values()]
    assert [row.mle for row in rows if not row.is_share] == pytest.approx(revenue, rel=0.15)
    assert [name for name, model in report.models.items() if model.warnings] == ["late_parcels"]


def test_each_web_page_comes_once_however_long_it_runs():
    pages = [due for due in islice(shop.events(), 40_000) if due.event["event"] == "Page"]
    assert len(pages) == 1_250
    assert pages[-1].second < shop.FULL_SPEED_SECONDS
