import pytest

from stream_bayes import limits
from tests.faults.deployment import PATIENCE_SECONDS, scrape
from tests.services import eventually

pytestmark = pytest.mark.slow

NEVER_COUNTED = [{"event": "payment", "status": "ok", "provider": "x", "time": 1.7e9}] * 20


def assert_it_stops_until_the_gap_is_skipped(deployment, cli, worker, gap):
    assert worker.wait() == 1
    last_line = worker.err.splitlines()[-1]
    assert gap in last_line
    assert "stream-bayes skip-gap" in last_line
    assert cli("skip-gap", deployment.config()).code == 0
    report = deployment.run_to_end().json["models"]
    assert all(gap in " ".join(model["warnings"]) for model in report.values())
    deployment.assert_exact()


def test_aborted_events_are_not_counted_and_a_log_that_ends_in_a_marker_has_an_end(deployment):
    deployment.topic.send_transaction(deployment.workload.events(300), commit=True)
    deployment.topic.send_transaction(NEVER_COUNTED, commit=False)
    eventually(lambda: deployment.topic.ends() == {0: 162, 1: 162})
    deployment.run_to_end()
    deployment.assert_exact()
    worker = deployment.follow().ready()
    deployment.topic.send_transaction(NEVER_COUNTED, commit=False)
    eventually(lambda: deployment.offsets() == {0: 173, 1: 173}, PATIENCE_SECONDS)
    eventually(lambda: 0 in (lags := scrape(worker)["source_lag"].values()) and not any(lags))
    deployment.assert_exact()


def test_a_partition_emptied_by_retention_with_nothing_unread_starts_normally(deployment):
    deployment.send(400)
    deployment.run_to_end()
    deployment.topic.expire(0, before=200)
    deployment.send(100, partition=1)
    assert not deployment.run_to_end().json["models"]["payments"]["warnings"]
    deployment.assert_exact()


def test_retention_that_passed_the_checkpoint_stops_the_worker_until_that_is_accepted(
    deployment, cli
):
    deployment.send(400)
    deployment.run_to_end()
    deployment.topic.send(NEVER_COUNTED, partition=0)
    deployment.topic.expire(0, before=220)
    deployment.send(100)
    assert_it_stops_until_the_gap_is_skipped(
        deployment, cli, deployment.follow(), "offsets 200 to 219"
    )


def test_a_re_created_topic_stops_the_worker_until_that_is_accepted(deployment, cli):
    deployment.send(200)
    worker = deployment.follow()
    deployment.await_the_end()
    deployment.topic.delete()
    deployment.topic.create(2)
    deployment.send(600)
    assert_it_stops_until_the_gap_is_skipped(deployment, cli, worker, "re-created")


def test_a_partition_that_is_added_is_read_from_its_start(deployment):
    deployment.send(200)
    deployment.follow()
    deployment.await_the_end()
    deployment.topic.grow(3)
    deployment.send(300)
    deployment.assert_exact()


def test_bad_records_are_passed_and_their_neighbours_count(deployment):
    payment = b'{"event": "payment", "status": "ok", "time": 1700000000, "provider": "%s"}'
    huge = payment % (b"x" * limits.RECORD_BYTES)
    bad = [
        None,
        payment % rb"a\u0000b",
        payment % rb"\ud800",
        payment % b"\xff",
        huge,
        b'{"ev',
        b"",
    ]
    worker = deployment.follow().ready()
    deployment.topic.send(
        [sent for record in bad for sent in (record, *deployment.workload.events(30))]
    )
    deployment.assert_exact()

    def rejected():
        series = scrape(worker).get("rejected_total", {})
        return sum(count for labels, count in series.items() if ("model", "payments") in labels)

    eventually(lambda: rejected() == len(bad))
