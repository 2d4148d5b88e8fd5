"""The demo's events: the same ones on every run, each with the second at which it is due."""

import heapq
import math
from collections.abc import Iterator, Mapping
from itertools import count
from random import Random
from typing import Any, NamedTuple

from stream_bayes.demo import truth

FULL_SPEED_SECONDS = 125
"""By now the priors have faded, the test is decided and every web page has been learned."""
PAST_SECONDS = 22 * 60
"""Payments begin this long before the rest, since an alarm needs 20 past windows."""

_SHOPPERS_A_SECOND = 40
_PAGES_A_SECOND = 10
_PAYMENTS_A_SECOND = 3
_ANONYMOUS_SHARE = 0.4
_MOST_TRIALS_A_SECOND = 10
_SLOWER_AFTERWARDS = 5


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
            for channel, rate in truth.SIGNUP_RATES.items()
        ),
        _trials({"event": "Delivery"}, "late", truth.LATE_RATE),
        *map(_payments, truth.PAYMENT_RATES),
        _shoppers(),
        _web_pages(),
    ]
    for number, (second, event) in enumerate(heapq.merge(*streams, key=lambda due: due.second)):
        afterwards = max(second - FULL_SPEED_SECONDS, 0)
        yield ScheduledEvent(
            second + afterwards * (_SLOWER_AFTERWARDS - 1), {"id": number, **event}
        )


def _trials(fields: Mapping[str, str], outcome: str, rate: float) -> Iterator[ScheduledEvent]:
    """One a second at first, so that each can be seen to move the MLE."""
    chance, second = Random(" ".join(fields.values())), 0.0
    for trial in count():
        yield ScheduledEvent(second, {**fields, outcome: chance.random() < rate})
        second += 1 / min(math.sqrt(1 + trial / 2), _MOST_TRIALS_A_SECOND)


def _payments(provider: str) -> Iterator[ScheduledEvent]:
    chance = Random(provider)
    for number in count():
        second, rate = number / _PAYMENTS_A_SECOND - PAST_SECONDS, truth.PAYMENT_RATES[provider]
        if provider == truth.OUTAGE_PROVIDER and truth.OUTAGE_START <= second < truth.OUTAGE_END:
            rate = truth.OUTAGE_RATE
        paid = chance.random() < rate
        yield ScheduledEvent(second, {"event": "Payment", "provider": provider, "paid": paid})


def _shoppers() -> Iterator[ScheduledEvent]:
    """Some reach the checkout as anonymous visitors, and log in only to buy."""
    chance, details, variants = Random("Checkout"), Random("Order"), list(truth.PURCHASE_RATES)
    for number in count():
        second, user = number / _SHOPPERS_A_SECOND, {"user": f"u{number}"}
        variant, luck = variants[int(chance.random() * len(variants))], chance.random()
        shopper = {"device": f"d{number}"} if details.random() < _ANONYMOUS_SHARE else user
        yield ScheduledEvent(second, {"event": "Checkout", **shopper, "variant": variant})
        if luck < truth.PURCHASE_RATES[variant]:
            if shopper != user:
                yield ScheduledEvent(second, {"event": "Login", **shopper, **user})
            total = round(details.gammavariate(2, truth.MEAN_ORDER / 2), 2)
            yield ScheduledEvent(second, {"event": "Purchase", **user, "total": total})
        if luck < truth.REFUND_RATE:
            yield ScheduledEvent(second, {"event": "Refund", **user})


def _web_pages() -> Iterator[ScheduledEvent]:
    """Real pages, each once: a page that came again would flatter the scores."""
    from river.datasets import Phishing

    for number, (features, phishing) in enumerate(Phishing()):
        kind = "phishing" if phishing else "genuine"
        yield ScheduledEvent(number / _PAGES_A_SECOND, {"event": "Page", **features, "kind": kind})
