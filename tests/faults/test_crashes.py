import signal

import pytest

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
SMALL = "small_batches(150)"


@pytest.fixture(autouse=True)
def with_the_default_classifier(deployment):
    deployment.weighted = True


def test_kills_around_commit_and_a_lost_answer_leave_the_counts_exact(deployment):
    deployment.send(1_500)
    deployment.run_to_end(SMALL, "die_before_commit(2)", code=KILLED)
    deployment.run_to_end(SMALL, "die_after_commit(1)", code=KILLED)
    assert 0 < sum(deployment.offsets().values()) < 1_500
    last = deployment.run_to_end(SMALL, "lose_the_answer(1, 3)")
    assert last.err.count("the connection was cut") >= 1
    deployment.assert_exact()


def test_a_kill_in_the_middle_of_a_transaction_leaves_the_counts_exact(deployment):
    deployment.send(1_000)
    for statement in (15, 70):
        deployment.run_to_end(SMALL, f"die_at_statement({statement})", code=KILLED)
    deployment.run_to_end()
    deployment.assert_exact()


def test_a_restart_with_nothing_new_changes_nothing(deployment):
    deployment.send(500)
    assert deployment.run_to_end().json["models"] == deployment.run_to_end().json["models"]
    deployment.assert_exact()


def test_a_restart_in_the_middle_of_a_compressed_batch_is_exact(deployment):
    deployment.send(1_000, partition=0, codec="zstd", **{"linger.ms": 10_000})
    deployment.run_to_end(SMALL, "die_after_commit(1)", code=KILLED)
    assert 0 < deployment.offsets()[0] <= 150
    deployment.run_to_end()
    deployment.assert_exact()


def test_with_checkpoints_committed_apart_from_counts_a_kill_loses_events(deployment):
    deployment.send(600)
    deployment.run_to_end("commit_checkpoints_apart()", "die_before_commit(1)", code=KILLED)
    deployment.run_to_end()
    deployment.await_the_end()
    assert deployment.counted()["events"] < deployment.workload.recount()["events"]
