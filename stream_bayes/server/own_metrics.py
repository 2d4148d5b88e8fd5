"""The server's metrics of itself: its build, its process, its requests and its outboxes."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPMethod, HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Info,
    PlatformCollector,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_bayes.outputs.metrics import PREFIX
from stream_bayes.publishing.messages import DestinationHealth

log = logging.getLogger(__name__)

OWN = {
    "build_info": "1, with the server's `version`",
    "http_requests_total": "Requests answered, by `method`, `route` and `status`",
    "http_request_duration_seconds": "A histogram of the time to answer, by `route`",
    "outbox_messages": "Messages that wait for a `destination`",
    "outbox_dropped_total": "Messages that were dropped, since its outbox was full",
    "outbox_set_aside_total": "Messages that were set aside, since it will never take them",
    "destination_up": "0 while this worker's attempts to send to a `destination` fail",
}
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_OTHER = "other"
_OUTBOX_METRICS: list[tuple[str, Any, Callable[[DestinationHealth], int]]] = [
    ("outbox_messages", GaugeMetricFamily, lambda health: health.waiting),
    ("outbox_dropped_total", CounterMetricFamily, lambda health: health.dropped),
    ("outbox_set_aside_total", CounterMetricFamily, lambda health: health.set_aside),
    ("destination_up", GaugeMetricFamily, lambda health: not health.problem),
]


class _Outboxes(Collector):
    def __init__(self, destinations: Callable[[], Mapping[str, DestinationHealth]]) -> None:
        self._destinations = destinations

    def collect(self) -> Iterator[Metric]:
        for name, kind, value in _OUTBOX_METRICS:
            family = kind(PREFIX + name, OWN[name], labels=["destination"])
            for destination, health in self._destinations().items():
                family.add_metric([destination], value(health))
            if family.samples:
                yield family


class OwnMetrics:
    def __init__(self, destinations: Callable[[], Mapping[str, DestinationHealth]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        PlatformCollector(registry=registry)
        registry.register(_Outboxes(destinations))
        build = Info(f"{PREFIX}build", OWN["build_info"], registry=registry)
        build.info({"version": version("stream-bayes")})
        name, labels = "http_requests_total", ["method", "route", "status"]
        self._requests = Counter(PREFIX + name, OWN[name], labels, registry=registry)
        name = "http_request_duration_seconds"
        self._durations = Histogram(
            PREFIX + name, OWN[name], ["route"], registry=registry, buckets=_SECONDS
        )

    def measured(self, app: ASGIApp, routes_of: FastAPI) -> ASGIApp:
        """Labels hold a route's template and nothing of the caller's, so their number is fixed."""
        # A route doesn't know its prefix. One that has several goes by the first.
        contexts = reversed(list(iter_route_contexts(routes_of.routes)))
        paths = {id(context.original_route): context.path for context in contexts}

        async def measure(scope: Scope, receive: Receive, send: Send) -> None:
            began, status = time.perf_counter(), int(HTTPStatus.INTERNAL_SERVER_ERROR)

            async def note_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, note_status)
            finally:
                route = paths.get(id(scope.get("route")), _OTHER)
                method = scope["method"] if scope["method"] in HTTPMethod.__members__ else _OTHER
                self._requests.labels(method, route, status).inc()
                self._durations.labels(route).observe(time.perf_counter() - began)
                log.debug("%s %s %d", method, route, status)  # The path may hold a write key.

        return measure
