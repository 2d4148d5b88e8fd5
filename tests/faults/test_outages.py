import signal

import pytest

from tests.faults.deployment import PATIENCE_SECONDS, scrape
from tests.services import eventually

pytestmark = pytest.mark.slow


def await_waiting(worker):
    eventually(lambda: "waiting" in worker.err, PATIENCE_SECONDS)
    eventually(lambda: worker.get("/readyz").status_code == 503)
    assert worker.get("/healthz").status_code == 200


def assert_it_went_on(deployment, worker):
    deployment.send(200)
    deployment.assert_exact()
    worker.ready()
    assert "going on" in worker.err
    assert "Traceback" not in worker.err


def test_a_worker_waits_for_a_broker_that_restarts_and_says_so(deployment, broker):
    deployment.send(400)
    deployment.run_to_end()
    worker = deployment.follow(bootstrap_ms=2_000).ready()
    with deployment.under_load():
        eventually(lambda: sum(deployment.offsets().values()) > 400, PATIENCE_SECONDS)
        broker.stop()
        try:
            await_waiting(worker)
            up = scrape(worker)["source_up"]
            assert {up[labels] for labels in up if ("source", "events") in labels} == {0}
        finally:
            broker.start()
    assert_it_went_on(deployment, worker)


@pytest.mark.parametrize("setup", ["postgres"])
def test_while_the_database_is_down_a_worker_waits_and_exports_no_estimate(deployment, postgres):
    deployment.send(400)
    worker = deployment.follow().ready()
    eventually(lambda: scrape(worker).get("rate_estimate"), PATIENCE_SECONDS)
    with deployment.under_load():
        postgres.stop(crash=True)
        try:
            await_waiting(worker)
            metrics = scrape(worker)
            assert metrics["store_up"] == {(): 0}
            assert not [name for name in metrics if name.startswith(("rate", "exp", "class"))]
        finally:
            postgres.start()
    assert_it_went_on(deployment, worker)
    assert scrape(worker)["store_up"] == {(): 1}
    assert postgres.password not in worker.err


@pytest.mark.parametrize("setup", ["sqlite"])
def test_a_full_disk_is_answered_with_503_and_the_counts_are_exact_once_it_is_freed(deployment):
    def learn():
        lesson = {"features": {"plan": "pro"}, "label": "posted"}
        status = worker.post("/v1/models/routing/learn", json=lesson).status_code
        statuses.append(status)
        return status

    statuses, worker = [], deployment.follow("fill_the_disk_on_signal()").ready()
    deployment.send(400)
    deployment.assert_exact()
    worker.process.send_signal(signal.SIGUSR1)
    eventually(lambda: learn() == 503)
    deployment.send(400)
    eventually(lambda: worker.get("/readyz").status_code == 503)
    worker.process.send_signal(signal.SIGUSR2)
    eventually(lambda: learn() == 200)

    def is_exact():
        stored, recount = deployment.counted(), deployment.workload.recount()
        assert (stored["payments"], stored["shop"]) == (recount["payments"], recount["shop"])
        classes = {name: events for name, _, events in recount["routing"]}
        posted = {"posted": statuses.count(200)}
        return {name: events for name, _, events in stored["routing"]} == classes | posted

    eventually(is_exact, every=0.5)
