import pytest

from tests.faults.deployment import PATIENCE_SECONDS, scrape
from tests.services import eventually

pytestmark = pytest.mark.slow

SHARED = ["postgres"]


def group_of(broker, topic):
    """The stable group that reads a topic: its name, and each member's partitions."""
    with broker.admin() as admin:
        names = [group["group_id"] for group in admin.list_groups(states_filter=["Stable"])]
        groups = admin.describe_groups(names) if names else {}
    for name, group in groups.items():
        shares = [
            assigned["partitions"]
            for member in group["members"]
            if group["group_state"] == "Stable"
            for assigned in member["member_assignment"]["assigned_partitions"]
            if assigned["topic"] == topic.name
        ]
        if shares:
            return name, sorted(shares)
    return None, []


def await_shares(broker, topic, shares):
    eventually(lambda: group_of(broker, topic)[1] == shares, PATIENCE_SECONDS, every=0.2)


def wake_a_zombie(deployment, *faults):
    """One worker freezes, another does its work, and then the first goes on alone."""
    deployment.send(400)
    zombie = deployment.follow(*faults)
    eventually(lambda: "frozen" in zombie.err, PATIENCE_SECONDS)
    other = deployment.follow()
    deployment.assert_exact()
    assert other.stop() == 0
    zombie.thaw()
    deployment.send(200)
    deployment.await_the_end()


@pytest.mark.parametrize(
    ("setup", "freeze"),
    [
        ("sqlite", "freeze_with_a_batch_in_hand()"),
        ("postgres", "freeze_after_reading_the_checkpoint()"),
        ("postgres", "freeze_holding_locks()"),
    ],
)
def test_a_frozen_worker_loses_its_partitions_and_is_fenced_when_it_wakes(deployment, freeze):
    wake_a_zombie(deployment, freeze)
    deployment.assert_exact()


@pytest.mark.parametrize("setup", ["postgres"])
def test_without_the_compare_and_set_a_woken_worker_counts_events_twice(deployment):
    wake_a_zombie(deployment, "drop_the_compare_and_set()", "freeze_after_reading_the_checkpoint()")
    assert deployment.counted()["events"] > deployment.workload.recount()["events"]


def test_workers_join_leave_and_die_under_load_and_every_partition_moves(deployment, broker):
    def await_every_partition_moving():
        before = deployment.offsets()
        eventually(
            lambda: all(deployment.offsets().get(p, 0) > before.get(p, 0) for p in (0, 1)),
            PATIENCE_SECONDS,
            every=0.2,
        )

    deployment.weighted = True
    with deployment.under_load():
        first = deployment.follow()
        await_every_partition_moving()
        second = deployment.follow()
        await_shares(broker, deployment.topic, [[0], [1]])
        assert first.stop() == 0
        await_every_partition_moving()
        deployment.follow()
        await_shares(broker, deployment.topic, [[0], [1]])
        second.kill()
        await_shares(broker, deployment.topic, [[0, 1]])
        await_every_partition_moving()
    deployment.assert_exact()

    def committed_offsets():
        group, _ = group_of(broker, deployment.topic)
        with broker.admin() as admin:
            offsets = admin.list_group_offsets(group)[group] if group else {}
        return {place.partition: committed.offset for place, committed in offsets.items()}

    eventually(lambda: committed_offsets() == deployment.offsets(), every=0.2)


@pytest.mark.parametrize("setup", SHARED)
def test_an_exposure_and_a_purchase_that_race_on_two_workers_are_one_conversion(deployment, broker):
    workers = [deployment.follow(session_ms=10_000) for _ in range(2)]
    await_shares(broker, deployment.topic, [[0], [1]])
    producer = deployment.topic.producer()
    for first in range(0, 400, 50):
        users = [f"u{number}" for number in range(first, first + 50)]
        pair = [{"event": "view", "variant": "A", "time": 1e9}, {"event": "purchase", "time": 1e9}]
        # The partitions take turns, so one worker gets every view and the other every purchase.
        deployment.topic.produce(
            producer, [{"user": user, **event} for user in users for event in pair]
        )
        deployment.await_the_end()
    assert deployment.counted()["shop"] == [("A", 400, 400)]
    assert all(worker.running for worker in workers)


@pytest.mark.parametrize("setup", ["postgres"])
def test_two_workers_export_what_one_did_and_predict_alike(deployment, broker):
    def figures(worker):
        its_own = ("source_", "process_", "http_")
        return {name: one for name, one in scrape(worker).items() if not name.startswith(its_own)}

    def prediction(worker):
        features = {"features": {"subject": "invoice please", "plan": "pro"}}
        return worker.post("/v1/models/routing/predict", json=features).json()

    first = deployment.follow().ready()
    deployment.send(600)
    deployment.assert_exact()
    trials = sum(trials for _, trials, _ in deployment.workload.recount()["payments"])
    eventually(lambda: sum(figures(first)["rate_trials"].values()) == trials)
    second = deployment.follow().ready()
    await_shares(broker, deployment.topic, [[0], [1]])
    assert figures(first) == figures(second)
    deployment.send(600)
    deployment.assert_exact()
    eventually(lambda: figures(first) == figures(second))
    eventually(lambda: prediction(first) == prediction(second))
    assert prediction(first)["decision"] == "billing"
