"""A simulated shop: its true rates, the models that estimate them, and its events.

The events are the same on every run, each with the second at which it is due.
"""

import heapq
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import count, islice, takewhile
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import msgspec
from kafka import KafkaAdminClient, KafkaProducer, errors
from river.datasets import Phishing

from stream_bayes.errors import SourceError
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model
from stream_bayes.sources.kafka.endpoint import TopicAdmin, TopicEndpoint
from stream_bayes.sources.settings import SourceSettings

SIGNUP_RATES = {"ads": 0.25, "search": 0.35}
LATE_RATE = 0.15
PAYMENT_RATES = {"card": 0.97, "invoice": 0.78}
PURCHASE_RATES = {"control": 0.20, "one-page": 0.28}
REFUND_RATE = 0.03
MEAN_ORDER = 40
CLICK_RATES = {"boots": 0.12, "socks": 0.05}
PARCEL_ENDS = {"delivered": 0.85, "lost": 0.03, "returned": 0.12}

OUTAGE_PROVIDER, OUTAGE_RATE = "card", 0.3
OUTAGE_START, OUTAGE_END = 10, 30
"""In seconds from the demo's start."""

FULL_SPEED_SECONDS = 125
"""By now the priors have faded, the test is decided and every web page has been learned."""
PAST_SECONDS = 22 * 60
"""Payments begin this long before the rest, since an alarm needs 20 past windows."""

_SHOPPERS_A_SECOND = 40
_PAGES_A_SECOND = 10
_PAYMENTS_A_SECOND = 3
_THINGS_A_SECOND, _SECONDS_TO_SETTLE = 5, 3
_ANONYMOUS_SHARE = 0.4
_MOST_TRIALS_A_SECOND = 10
_SLOWER_AFTERWARDS = 5
_PAGE_FEATURES = (
    *("empty_server_form_handler", "popup_window", "https", "request_from_other_domain"),
    *("anchor_from_other_domain", "is_popular", "long_url", "age_of_domain", "ip_in_url"),
)
log = logging.getLogger(__name__)
PARTITIONS = 6
_LAST_SEND_SECONDS = 5


def models() -> dict[str, Model]:
    return {
        "signups": Rate(where="event=Visit", success="signed_up", by="channel", prior="30%:20"),
        "late_parcels": Rate(where="event=Delivery", success="late", prior="60%:20"),
        "payments": Rate(
            where="event=Payment", success="paid", by="provider", window="1m", prior="past"
        ),
        "promo_clicks": Rate(
            unit="impression",
            exposure="event=Impression",
            success="event=Click",
            within="5s",
            by="ad",
        ),
        "parcel_ends": Rate(key="parcel", where="state!=sent", outcome="state"),
        "checkout": Experiment(
            unit="user",
            anonymous="device",
            exposure="event=Checkout",
            variant="variant",
            control="control",
            planned_users=3_000,
            goals={
                "purchase": {"when": "event=Purchase", "prior": "20%:100"},
                "revenue": {"when": "event=Purchase", "sum": "total", "prior": "8:100"},
                "refund": {"when": "event=Refund", "prior": "3%:100", "better": "lower"},
            },
        ),
        "phishing": Classifier(where="event=Page", label="kind", category=list(_PAGE_FEATURES)),
    }


def in_words() -> str:
    return (
        "This shop is simulated, so the true rates are known:\n"
        f"  signups       {_each(SIGNUP_RATES)}. The prior, 30%, is close.\n"
        f"  late_parcels  {LATE_RATE:.0%}. The prior, 60%, is wrong.\n"
        f"  payments      {_each(PAYMENT_RATES)}; {OUTAGE_PROVIDER} is {OUTAGE_RATE:.0%} "
        f"from second {OUTAGE_START} to {OUTAGE_END}.\n"
        f"  promo_clicks  {_each(CLICK_RATES)}. A click is an event of its own.\n"
        f"  parcel_ends   {_each(PARCEL_ENDS)}, by the latest state.\n"
        f"  checkout      purchase: {_each(PURCHASE_RATES)}.\n"
        f"                In both, an order is {MEAN_ORDER} on average, and refund is "
        f"{REFUND_RATE:.0%}.\n"
        "  phishing      learns real web pages, from UCI's Website Phishing data."
    )


class ScheduledEvent(NamedTuple):
    second: float
    event: dict[str, Any]

    def stamped(self, began: float) -> dict[str, Any]:
        """With its `time`, for a demo that began at that Unix time."""
        return {**self.event, "time": round(began + self.second, 3)}


def events() -> Iterator[ScheduledEvent]:
    """It never ends, but slows down after two minutes, so that it can be left running."""
    streams = [
        *(
            _trials({"event": "Visit", "channel": channel}, "signed_up", rate)
            for channel, rate in SIGNUP_RATES.items()
        ),
        _trials({"event": "Delivery"}, "late", LATE_RATE),
        *_with_later(_impressions),
        *_with_later(_parcels),
        _shoppers(),
        _web_pages(),
    ]
    # Payments keep their pace, since a fall in their number is an alarm, and would page.
    merged = heapq.merge(
        *map(_slowed, streams), *map(_payments, PAYMENT_RATES), key=lambda due: due.second
    )
    for number, (second, event) in enumerate(merged):
        yield ScheduledEvent(second, {"id": number, **event})


def _slowed(stream: Iterator[ScheduledEvent]) -> Iterator[ScheduledEvent]:
    for second, event in stream:
        afterwards = max(second - FULL_SPEED_SECONDS, 0)
        yield ScheduledEvent(second + afterwards * (_SLOWER_AFTERWARDS - 1), event)


def write_at_once(path: Path) -> None:
    """The first two minutes of events."""
    first = takewhile(lambda due: due.second < FULL_SPEED_SECONDS, events())
    # On a whole minute, so that every run has the same windows.
    began = (time.time() - FULL_SPEED_SECONDS) // 60 * 60
    path.write_bytes(msgspec.json.Encoder().encode_lines(due.stamped(began) for due in first))


@contextmanager
def growing(path: Path) -> Iterator[None]:
    """Append events to a file in the background."""
    stopping = threading.Event()
    with path.open("wb", buffering=0) as file:
        lines = (event + b"\n" for event in paced(stopping))
        writer = threading.Thread(target=file.writelines, args=(lines,), daemon=True)
        writer.start()
        try:
            yield
        finally:
            stopping.set()
            writer.join()


def paced(stopping: threading.Event, skip: int = 0) -> Iterator[bytes]:
    """Each event as JSON, when it is due."""
    began = None
    for due in islice(events(), skip, None):
        if began is None:
            began = time.time() - max(due.second, 0)
        if stopping.wait(began + due.second - time.time()):
            return
        yield msgspec.json.encode(due.stamped(began))


def _trials(fields: Mapping[str, str], outcome: str, rate: float) -> Iterator[ScheduledEvent]:
    """One a second at first, so that each can be seen to move the MLE."""
    chance, second = Random(" ".join(fields.values())), 0.0
    for trial in count():
        yield ScheduledEvent(second, {**fields, outcome: chance.random() < rate})
        second += 1 / min(math.sqrt(1 + trial / 2), _MOST_TRIALS_A_SECOND)


def _payments(provider: str) -> Iterator[ScheduledEvent]:
    chance = Random(provider)
    for number in count():
        second, rate = number / _PAYMENTS_A_SECOND - PAST_SECONDS, PAYMENT_RATES[provider]
        if provider == OUTAGE_PROVIDER and OUTAGE_START <= second < OUTAGE_END:
            rate = OUTAGE_RATE
        paid = chance.random() < rate
        yield ScheduledEvent(second, {"event": "Payment", "provider": provider, "paid": paid})


_Story = tuple[dict[str, Any], dict[str, Any] | None]
"""A thing's first event, and the one that follows, if any."""


def _with_later(story: Callable[[int], _Story]) -> list[Iterator[ScheduledEvent]]:
    def part(place: int) -> Iterator[ScheduledEvent]:
        for number in count():
            if event := story(number)[place]:
                yield ScheduledEvent(number / _THINGS_A_SECOND + place * _SECONDS_TO_SETTLE, event)

    return [part(0), part(1)]


def _impressions(number: int) -> _Story:
    chance = Random(f"Impression {number}")
    ad = chance.choice(list(CLICK_RATES))
    click = {"event": "Click", "impression": number} if chance.random() < CLICK_RATES[ad] else None
    return {"event": "Impression", "impression": number, "ad": ad}, click


def _parcels(number: int) -> _Story:
    [end] = Random(f"Parcel {number}").choices(list(PARCEL_ENDS), list(PARCEL_ENDS.values()))
    sent = {"event": "Parcel", "parcel": number, "state": "sent"}
    return sent, sent | {"state": end}


def _shoppers() -> Iterator[ScheduledEvent]:
    """Some reach the checkout as anonymous visitors, and log in only to buy."""
    chance, details, variants = Random("Checkout"), Random("Order"), list(PURCHASE_RATES)
    for number in count():
        second, user = number / _SHOPPERS_A_SECOND, {"user": f"u{number}"}
        variant, luck = variants[int(chance.random() * len(variants))], chance.random()
        shopper = {"device": f"d{number}"} if details.random() < _ANONYMOUS_SHARE else user
        yield ScheduledEvent(second, {"event": "Checkout", **shopper, "variant": variant})
        if luck < PURCHASE_RATES[variant]:
            if shopper != user:
                yield ScheduledEvent(second, {"event": "Login", **shopper, **user})
            total = round(details.gammavariate(2, MEAN_ORDER / 2), 2)
            yield ScheduledEvent(second, {"event": "Purchase", **user, "total": total})
        if luck < REFUND_RATE:
            yield ScheduledEvent(second, {"event": "Refund", **user})


def _web_pages() -> Iterator[ScheduledEvent]:
    """Real pages, each once: a page that came again would flatter the scores."""
    for number, (features, phishing) in enumerate(Phishing()):
        kind = "phishing" if phishing else "genuine"
        yield ScheduledEvent(number / _PAGES_A_SECOND, {"event": "Page", **features, "kind": kind})


def _each(rates: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {rate:.0%}" for name, rate in rates.items())


def produce(url: str) -> None:
    """Until interrupted. It goes on from the topic's length, so a restart repeats no event."""
    endpoint = TopicEndpoint(SourceSettings(url=url))
    try:
        with closing(endpoint.connect(KafkaAdminClient)) as client:
            if endpoint.topic not in client.list_topics():
                topic = {endpoint.topic: {"num_partitions": PARTITIONS}}
                client.create_topics(topic, wait_for_metadata=True)
        with closing(TopicAdmin(endpoint)) as admin:
            written = sum(bounds.end for bounds in admin.metadata().partitions.values())
        log.info("Writing events to %s, which has had %s. Ctrl-C stops.", url, f"{written:,}")
        _send(endpoint, written)
    except errors.KafkaError as error:
        raise SourceError(f"{url} can't be written to: {error}. Check the broker.") from None


def _send(endpoint: TopicEndpoint, skip: int) -> None:
    producer = endpoint.connect(KafkaProducer, linger_ms=100)
    failures: list[Exception] = []
    try:
        for event in paced(threading.Event(), skip):
            producer.send(endpoint.topic, event).add_errback(failures.append)
            if failures:
                raise failures[0]
    finally:
        producer.close(timeout=_LAST_SEND_SECONDS)
