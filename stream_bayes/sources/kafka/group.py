"""Membership of a consumer group, used only to assign partitions to workers.

It fetches nothing and has a thread of its own, so a long transaction never holds up a rebalance,
and a rebalance never holds up reading. Two workers may overlap for a moment; the store fences one.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, errors
from kafka.coordinator.assignors.abstract import (
    AbstractPartitionAssignor,
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

from stream_bayes.sources.kafka.endpoint import TopicEndpoint, as_commit, explained

_POLL_MS = 500
_NEW_PARTITIONS_MS = 5_000
_STUCK_SECONDS = 30
_BATCH_SECONDS = 300  # As max.poll.interval.ms is by default.
# A broker won't convert a group to Kafka's newer protocol while its assignments hold user data.
_MARK = b"stream-bayes"


class WorkerPoolAssignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """Assigns all of a topic's partitions to each pool: the workers that feed the same models.

    Kafka's own assignors would give two configs that share a group half of the events each.
    """

    name = "stream-bayes"

    def __init__(self, worker_pool: str, partitions: int) -> None:
        # The group's leader may have no metadata for this topic yet, so send the partition count.
        self._user_data = f"{worker_pool} {partitions}".encode()
        self.was_passed_over, self.led_at = False, -math.inf

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolSubscription(0, list(topics), self._user_data)

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        self.led_at = time.monotonic()
        pools: dict[tuple[str, bytes], list[str]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        for member in members:
            (topic,) = member.metadata.topics
            name, size = bytes(member.metadata.user_data).split()[:2]
            pools[topic, name].append(member.member_id)
            sizes[topic] = max(
                sizes[topic], int(size), len(cluster.partitions_for_topic(topic) or ())
            )
        assignments = {}
        for (topic, _), worker_pool in pools.items():
            for rank, member_id in enumerate(sorted(worker_pool)):
                assignment = [(topic, list(range(rank, sizes[topic], len(worker_pool))))]
                assignments[member_id] = ConsumerProtocolAssignment(0, assignment, _MARK)
        return assignments

    def on_assignment(self, assignment: Any, generation: int) -> None:
        """In a group of the newer protocol the broker assigns, and gives no user data."""
        self.was_passed_over = assignment.user_data is None


class GroupMember(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, endpoint: TopicEndpoint, group: str, assignor: WorkerPoolAssignor) -> None:
        self._endpoint, self._group, self._assignor = endpoint, group, assignor
        self._assignment: frozenset[int] | None = None
        self._joining_since = math.inf
        self._stored: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._failure: Exception | None = None
        self._leave_at = time.monotonic() + _STUCK_SECONDS
        self._thread = threading.Thread(target=self._run, name="kafka-group", daemon=True)
        self._thread.start()

    def assignment(self) -> frozenset[int] | None:
        """This worker's partitions, or None until the group has assigned them."""
        if self._failure:
            raise explained(self._endpoint.url, self._failure) from self._failure
        return self._assignment

    def has_left(self) -> bool:
        return not self._thread.is_alive() and not self._failure

    def keep_alive(self, *, has_batch: bool) -> None:
        """Note that the worker still polls. A stuck one leaves, freeing its partitions."""
        self._leave_at = time.monotonic() + (_BATCH_SECONDS if has_batch else _STUCK_SECONDS)

    def drop_batch(self) -> None:
        """A worker that fails to store its batch doesn't get the time of one that is busy."""
        self._leave_at = min(self._leave_at, time.monotonic() + _STUCK_SECONDS)

    def commit_group_offsets(self, offsets: dict[int, int]) -> None:
        """Commit these offsets soon. Only lag monitors depend on them."""
        self._stored = self._stored | offsets

    def leave(self) -> None:
        self._leave_at = 0
        self._thread.join(_STUCK_SECONDS)

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._joining_since = time.monotonic()

    def on_partitions_lost(self, lost: Iterable[Any]) -> None:
        self._joining_since, self._assignment = time.monotonic(), None

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        for topic_partition in assigned:
            self._consumer.seek(topic_partition, 0)
            self._consumer.pause(topic_partition)
        if self._assignor.was_passed_over:
            self._assignment = None
            return
        assignment = frozenset(topic_partition.partition for topic_partition in assigned)
        self._stored = {p: offset for p, offset in self._stored.items() if p in assignment}
        self._assignment, self._committed = assignment, {}
        self._joining_since = math.inf

    def _join_by(self) -> float:
        """A join that times out ends this membership, and the source makes another.

        When kafka-python 3.0 leads a rebalance for changed metadata, and a poll ends halfway, it
        never finishes: it sends no heartbeats and spins. Others get longer, since one that gives
        up holds the rest up for a session, and they could go on giving up in turn.
        """
        sessions = 2 * self._endpoint.options.session_timeout_ms / 1000
        if self._assignor.led_at > self._joining_since:
            return self._assignor.led_at + sessions
        return self._joining_since + sessions + _STUCK_SECONDS

    def _run(self) -> None:
        try:
            self._consumer = self._connect()
            try:
                self._consumer.subscribe([self._endpoint.topic], listener=self)
                # A member that joins before it has heard of the topic must join a second time.
                self._consumer.bootstrap(self._endpoint.options.bootstrap_timeout_ms, refresh=True)
                while time.monotonic() < min(self._leave_at, self._join_by()):
                    self._consumer.poll(_POLL_MS)
                    if self._assignor.was_passed_over:
                        raise errors.InconsistentGroupProtocolError
                    self._commit()
                self._commit()
            finally:
                self._consumer.close(autocommit=False, timeout_ms=2 * _POLL_MS)
        except Exception as error:
            self._failure = error

    def _connect(self) -> Any:
        session = self._endpoint.options.session_timeout_ms
        return self._endpoint.connect(
            KafkaConsumer,
            group_id=self._group,
            partition_assignment_strategy=[self._assignor],
            enable_auto_commit=False,
            metrics_enabled=False,
            session_timeout_ms=session,
            heartbeat_interval_ms=min(session // 4, 1_000),
            # A heavy batch slows this thread too, and a late poll would cost the partitions.
            max_poll_interval_ms=session + _STUCK_SECONDS * 1_000,
            metadata_max_age_ms=_NEW_PARTITIONS_MS,
            # With nothing to fetch, this is how long a poll sleeps.
            retry_backoff_ms=_POLL_MS,
        )

    def _commit(self) -> None:
        due = {p: offset for p, offset in self._stored.items() if p in (self._assignment or ())}
        joining = self._joining_since < math.inf
        if not joining and due and due != self._committed:
            with suppress(errors.KafkaError):
                self._consumer.commit(as_commit(self._endpoint.topic, due), timeout_ms=2 * _POLL_MS)
                self._committed = due
