"""A weekday with a weekend's traffic pages nobody, and an outage to that level does."""

import pytest

from tests.engine.test_incidents import DAY, START, WINDOW, Payments, only

pytestmark = pytest.mark.slow

WEEKDAY, WEEKEND = 1_000, 150


@pytest.fixture
def store_url(tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture
def shop(open_engine):
    """At the midnight that starts a Wednesday, after three weekends."""
    shop, events = Payments(open_engine, windows=0), []
    for day in range(21):  # The first is a Wednesday.
        events += shop.events(DAY, trials=WEEKEND if day % 7 in (3, 4) else WEEKDAY)
    # At their windows' ends, so that a window that slides past midnight has its share of them.
    shop.send([event | {"t": event["t"] + WINDOW - 1} for event in events])
    assert (shop.time - START, shop.pages) == (21 * DAY * WINDOW, [])
    return shop


def test_a_holiday_pages_nobody_and_hides_no_outage_on_it_or_after_it(shop):
    shop.watch(7, trials=WEEKEND)
    shop.run(120, trials=WEEKEND)
    assert shop.pages == []
    shop.run(3, trials=only("acme", 0, WEEKEND))
    assert [page[-1] for page in shop.pages] == ["silent"]
    shop.run(DAY - 130, trials=WEEKEND)
    shop.run(60)
    shop.run(3, trials=WEEKEND)
    assert [page[-1] for page in shop.pages] == ["silent", "ok", "volume"]
    assert shop.engine.report() == shop.afresh()


@pytest.mark.parametrize(
    ("windows", "trials", "page"),
    [
        (120, WEEKEND, ("volume",)),
        (0, only("acme", WEEKEND, WEEKDAY), ("acme", "volume")),
        (0, WEEKEND // 5, ("volume",)),
    ],
    ids=["in the morning", "one group at midnight", "under a weekend's at midnight"],
)
def test_a_drop_that_is_unlike_a_weekends_start_pages(shop, windows, trials, page):
    shop.run(windows)
    shop.run(3, trials=trials)
    assert shop.pages == [page]
