from stream_bayes import limits
from tests.faults.rig import PATIENCE_SECONDS, scrape
from tests.services import eventually

NEVER_COUNTED = [{"event": "payment", "status": "ok", "provider": "x", "time": 1.7e9}] * 20


def assert_it_stops_until_the_gap_is_skipped(rig, cli, worker, gap):
    assert worker.wait() == 1
    last_line = worker.err.splitlines()[-1]
    assert gap in last_line
    assert "stream-bayes skip-gap" in last_line
    assert cli("skip-gap", rig.config()).code == 0
    report = rig.run_to_end().json["models"]
    assert all(gap in " ".join(model["warnings"]) for model in report.values())
    rig.assert_exact()


def test_aborted_events_are_not_counted_and_a_log_that_ends_in_a_marker_has_an_end(rig):
    rig.topic.send_transaction(rig.workload.events(300), commit=True)
    rig.topic.send_transaction(NEVER_COUNTED, commit=False)
    eventually(lambda: rig.topic.ends() == {0: 162, 1: 162})
    rig.run_to_end()
    rig.assert_exact()
    worker = rig.follow().ready()
    rig.topic.send_transaction(NEVER_COUNTED, commit=False)
    eventually(lambda: rig.positions() == {0: 173, 1: 173}, PATIENCE_SECONDS)
    eventually(lambda: 0 in (lags := scrape(worker)["source_lag"].values()) and not any(lags))
    rig.assert_exact()


def test_a_partition_emptied_by_retention_with_nothing_unread_starts_normally(rig):
    rig.send(400)
    rig.run_to_end()
    rig.topic.expire(0, before=200)
    rig.send(100, partition=1)
    assert not rig.run_to_end().json["models"]["payments"]["warnings"]
    rig.assert_exact()


def test_retention_that_passed_the_position_stops_the_worker_until_that_is_accepted(rig, cli):
    rig.send(400)
    rig.run_to_end()
    rig.topic.send(NEVER_COUNTED, partition=0)
    rig.topic.expire(0, before=220)
    rig.send(100)
    assert_it_stops_until_the_gap_is_skipped(rig, cli, rig.follow(), "offsets 200 to 219")


def test_a_re_created_topic_stops_the_worker_until_that_is_accepted(rig, cli):
    rig.send(200)
    worker = rig.follow()
    rig.await_the_end()
    rig.topic.delete()
    rig.topic.create(2)
    rig.send(600)
    assert_it_stops_until_the_gap_is_skipped(rig, cli, worker, "re-created")


def test_a_partition_that_is_added_is_read_from_its_start(rig):
    rig.send(200)
    rig.follow()
    rig.await_the_end()
    rig.topic.grow(3)
    rig.send(300)
    rig.assert_exact()


def test_bad_records_are_passed_and_their_neighbours_count(rig):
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
    worker = rig.follow().ready()
    rig.topic.send([sent for record in bad for sent in (record, *rig.workload.events(30))])
    rig.assert_exact()

    def rejected():
        series = scrape(worker).get("rejected_total", {})
        return sum(count for labels, count in series.items() if ("model", "payments") in labels)

    eventually(lambda: rejected() == len(bad))
