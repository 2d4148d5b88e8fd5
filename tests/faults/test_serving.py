import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.deployment import PATIENCE_SECONDS, prelude_of, scrape
from tests.services import eventually

pytestmark = pytest.mark.slow

POSTED = """
store = "{store}"
listen = "${{LISTEN}}"
sources.events.url = "http"
rates.signups = {{ success = "ok", by = "plan" }}
"""


def trials(worker):
    return sum(scrape(worker).get("rate_trials", {}).values())


def test_a_post_that_is_repeated_counts_once_even_after_a_kill(product, store_url, tmp_path):
    def post(worker, key):
        events, headers = [{"ok": True, "plan": "pro"}] * 5, {"Idempotency-Key": key}
        answer = worker.post("/v1/sources/events/events", json=events, headers=headers)
        return answer.json()["repeated"]

    (tmp_path / "posted.toml").write_text(POSTED.format(store=store_url))
    first = product("run", "posted.toml").ready()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(post, [first] * 4, ["one"] * 4)) == [False, True, True, True]
    first.kill()
    second = product("run", "posted.toml").ready()
    assert post(second, "one")
    assert not post(second, "two")
    # Posts are counted in order, so once this one shows, all before it do.
    second.post("/v1/sources/events/events", json={"ok": True, "plan": "last"})
    eventually(lambda: len(scrape(second).get("rate_trials", {})) == 2)
    assert trials(second) == 11


def test_under_endless_scrapes_the_log_stays_bounded_and_each_is_one_snapshot(product, tmp_path):
    (tmp_path / "posted.toml").write_text(POSTED.format(store="posted.db"))
    limit, log = 2**18, tmp_path / "posted.db-wal"
    worker = product("run", "posted.toml", prelude=prelude_of(f"small_log({limit})")).ready()
    enough, sizes = threading.Event(), []

    def keep_scraping():
        totals = set()
        while not enough.is_set():
            metrics = scrape(worker)
            # Every event succeeds, so counts of two moments would differ.
            assert metrics.get("rate_successes") == metrics.get("rate_trials")
            totals.add(sum(metrics.get("rate_trials", {}).values()))
        return totals

    with ThreadPoolExecutor(3) as pool:
        scrapers = [pool.submit(keep_scraping) for _ in range(3)]
        try:
            events = [{"ok": True, "plan": f"p{n % 5}", "note": "x" * 2_000} for n in range(50)]
            for _ in range(60):
                assert worker.post("/v1/sources/events/events", json=events).status_code == 200
                sizes.append(log.stat().st_size)
            eventually(lambda: trials(worker) == 3_000)
        finally:
            enough.set()
        assert len(set().union(*(scraper.result() for scraper in scrapers))) > 1
    assert (tmp_path / "posted.db").stat().st_size > 16 * limit
    assert max(sizes) < 4 * limit


def test_scrapes_show_the_priors_weight_falling_as_a_topic_is_followed(broker, product):
    topic, model = broker.topic(2), ["--success", "ok", "--prior", "5%:100"]
    worker = product("rate", topic.url, *model, "--follow", "--listen", "{listen}").ready()
    weights = []
    for total in (100, 400, 900):
        topic.send([{"ok": n % 10 == 0} for n in range(total - int(trials(worker)))])
        eventually(lambda total=total: trials(worker) == total, PATIENCE_SECONDS)
        weights += scrape(worker)["rate_prior_weight"].values()
    assert weights == pytest.approx([0.5, 0.2, 0.1])
    assert worker.stop() == 0
