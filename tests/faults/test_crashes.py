import signal

import pytest

EVERY_PAIR = [
    "kafka-python sqlite",
    "kafka-python postgres",
    "confluent sqlite",
    "confluent postgres",
]
KILLED = -signal.SIGKILL
SMALL = "small_batches(150)"


@pytest.mark.parametrize("setup", EVERY_PAIR)
def test_kills_around_commit_and_a_lost_answer_leave_the_counts_exact(rig):
    rig.send(1_500)
    rig.run_to_end(SMALL, "die_before_commit(2)", code=KILLED)
    rig.run_to_end(SMALL, "die_after_commit(1)", code=KILLED)
    assert 0 < sum(rig.positions().values()) < 1_500
    last = rig.run_to_end(SMALL, "lose_the_answer(1, 3)")
    assert last.err.count("the connection was cut") >= 1
    rig.assert_exact()


def test_a_kill_in_the_middle_of_a_transaction_leaves_the_counts_exact(rig):
    rig.send(1_000)
    for statement in (15, 70):
        rig.run_to_end(SMALL, f"die_at_statement({statement})", code=KILLED)
    rig.run_to_end()
    rig.assert_exact()


def test_a_restart_with_nothing_new_changes_nothing(rig):
    rig.send(500)
    assert rig.run_to_end().json["models"] == rig.run_to_end().json["models"]
    rig.assert_exact()


def test_a_restart_in_the_middle_of_a_compressed_batch_is_exact(rig):
    rig.send(1_000, partition=0, codec="zstd", **{"linger.ms": 10_000})
    rig.run_to_end(SMALL, "die_after_commit(1)", code=KILLED)
    assert 0 < rig.positions()[0] <= 150
    rig.run_to_end()
    rig.assert_exact()


def test_with_positions_committed_apart_from_counts_a_kill_loses_events(rig):
    rig.send(600)
    rig.run_to_end("commit_positions_apart()", "die_before_commit(1)", code=KILLED)
    rig.run_to_end()
    rig.await_the_end()
    assert rig.counted()["events"] < rig.workload.recount()["events"]
