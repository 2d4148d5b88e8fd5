"""Membership of a consumer group, which only says who should read what.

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

from stream_bayes.sources.kafka.access import Access
from stream_bayes.sources.kafka.cluster import as_commit
from stream_bayes.sources.kafka.failures import explained

_TURN_MS = 500
_NEW_PARTITIONS_MS = 5_000
_STUCK_SECONDS = 30


class CrewAssignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """Deals a topic's partitions to each crew: the workers that feed the same models.

    Kafka's own assignors would give two configs that share a group half of the events each.
    """

    name = "stream-bayes"

    def __init__(self, crew: str, partitions: int) -> None:
        # The member that deals may not have heard of this topic yet, so it is told the size.
        self._introduction = f"{crew} {partitions}".encode()

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolSubscription(0, list(topics), self._introduction)

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        crews: dict[tuple[str, bytes], list[str]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        for member in members:
            (topic,) = member.metadata.topics
            name, size = bytes(member.metadata.user_data).split()[:2]
            crews[topic, name].append(member.member_id)
            sizes[topic] = max(
                sizes[topic], int(size), len(cluster.partitions_for_topic(topic) or ())
            )
        shares = {}
        for (topic, _), crew in crews.items():
            for rank, member_id in enumerate(sorted(crew)):
                share = [(topic, list(range(rank, sizes[topic], len(crew))))]
                shares[member_id] = ConsumerProtocolAssignment(0, share, b"")
        return shares

    def on_assignment(self, assignment: Any, generation: int) -> None:
        """Nothing is carried from one generation to the next."""


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, access: Access, group: str, assignor: CrewAssignor) -> None:
        self._access, self._group, self._assignor = access, group, assignor
        self._share: frozenset[int] | None = None
        self._join_by = math.inf
        self._stored: dict[int, int] = {}
        self._published: dict[int, int] = {}
        self._failure: Exception | None = None
        self._leave_at = time.monotonic() + _STUCK_SECONDS
        self._thread = threading.Thread(target=self._run, name="kafka-group", daemon=True)
        self._thread.start()

    def share(self) -> frozenset[int] | None:
        """This worker's partitions, or None until the group has dealt them."""
        if self._failure:
            raise explained(self._access.url, self._failure) from self._failure
        return self._share

    def has_left(self) -> bool:
        return not self._thread.is_alive() and not self._failure

    def stay(self) -> None:
        """Say that reading goes on. A worker that is stuck leaves its partitions to the others."""
        self._leave_at = time.monotonic() + _STUCK_SECONDS

    def publish(self, offsets: dict[int, int]) -> None:
        """Commit these offsets soon. Only lag monitors depend on them."""
        self._stored = self._stored | offsets

    def leave(self) -> None:
        self._leave_at = 0
        self._thread.join(_STUCK_SECONDS)

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._begin_joining()

    def on_partitions_lost(self, lost: Iterable[Any]) -> None:
        self._begin_joining()
        self._share = None

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        for place in assigned:
            self._consumer.seek(place, 0)
            self._consumer.pause(place)
        share = frozenset(place.partition for place in assigned)
        self._stored = {p: offset for p, offset in self._stored.items() if p in share}
        self._share, self._published = share, {}
        self._join_by = math.inf

    def _begin_joining(self) -> None:
        """A join that overruns ends this membership, and the source makes another.

        When kafka-python 3.0 rejoins because a topic's metadata changed, and a poll ends halfway,
        it never finishes: it sends no heartbeats and spins. A sound join takes a session at most.
        """
        session_seconds = self._access.options.session_timeout_ms / 1000
        self._join_by = time.monotonic() + 2 * session_seconds

    def _run(self) -> None:
        try:
            self._consumer = self._connect()
            try:
                self._consumer.subscribe([self._access.topic], listener=self)
                # A member that joins before it has heard of the topic must join a second time.
                self._consumer.bootstrap(self._access.options.bootstrap_timeout_ms, refresh=True)
                while time.monotonic() < min(self._leave_at, self._join_by):
                    self._consumer.poll(_TURN_MS)
                    self._commit()
                self._commit()
            finally:
                self._consumer.close(autocommit=False, timeout_ms=2 * _TURN_MS)
        except Exception as error:
            self._failure = error

    def _connect(self) -> Any:
        session = self._access.options.session_timeout_ms
        return self._access.connect(
            KafkaConsumer,
            group_id=self._group,
            partition_assignment_strategy=[self._assignor],
            enable_auto_commit=False,
            metrics_enabled=False,
            session_timeout_ms=session,
            heartbeat_interval_ms=min(session // 4, 1_000),
            max_poll_interval_ms=session,
            metadata_max_age_ms=_NEW_PARTITIONS_MS,
            # With nothing to fetch, this is how long a poll sleeps.
            retry_backoff_ms=_TURN_MS,
        )

    def _commit(self) -> None:
        due = {p: offset for p, offset in self._stored.items() if p in (self._share or ())}
        joining = self._join_by < math.inf
        if not joining and due and due != self._published:
            with suppress(errors.KafkaError):
                self._consumer.commit(as_commit(self._access.topic, due), timeout_ms=2 * _TURN_MS)
                self._published = due
