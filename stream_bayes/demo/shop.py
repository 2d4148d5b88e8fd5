"""The demo's events: the same ones on every run, each with the second at which it is due."""

import heapq
import math
from collections.abc import Iterator, Mapping
from itertools import count
from random import Random
from typing import Any, NamedTuple

from stream_bayes.demo.truth import LATE_RATE, PURCHASE_RATES, REFUND_RATE, SIGNUP_RATES

FULL_SPEED_SECONDS = 125
"""By now the priors have faded, the test is decided and every web page has been learned."""

_SHOPPERS_A_SECOND = 40
_PAGES_A_SECOND = 10
_MOST_TRIALS_A_SECOND = 10
_SLOWER_AFTERWARDS = 5


class ScheduledEvent(NamedTuple):
    second: float
    event: dict[str, Any]


def events() -> Iterator[ScheduledEvent]:
    """It never ends, but slows down after two minutes, so that it can be left running."""
    streams = [
        *(
            _trials({"event": "Visit", "channel": channel}, "signed_up", rate)
            for channel, rate in SIGNUP_RATES.items()
        ),
        _trials({"event": "Delivery"}, "late", LATE_RATE),
        _shoppers(),
        _web_pages(),
    ]
    for second, event in heapq.merge(*streams, key=lambda due: due.second):
        afterwards = max(second - FULL_SPEED_SECONDS, 0)
        yield ScheduledEvent(second + afterwards * (_SLOWER_AFTERWARDS - 1), event)


def _trials(fields: Mapping[str, str], outcome: str, rate: float) -> Iterator[ScheduledEvent]:
    """One a second at first, so that each can be seen to move the MLE."""
    chance, second = Random(" ".join(fields.values())), 0.0
    for trial in count():
        yield ScheduledEvent(second, {**fields, outcome: chance.random() < rate})
        second += 1 / min(math.sqrt(1 + trial / 2), _MOST_TRIALS_A_SECOND)


def _shoppers() -> Iterator[ScheduledEvent]:
    chance, variants = Random("Checkout"), list(PURCHASE_RATES)
    for number in count():
        second, user = number / _SHOPPERS_A_SECOND, f"u{number}"
        variant, luck = variants[int(chance.random() * len(variants))], chance.random()
        yield ScheduledEvent(second, {"event": "Checkout", "user": user, "variant": variant})
        if luck < PURCHASE_RATES[variant]:
            yield ScheduledEvent(second, {"event": "Purchase", "user": user})
        if luck < REFUND_RATE:
            yield ScheduledEvent(second, {"event": "Refund", "user": user})


def _web_pages() -> Iterator[ScheduledEvent]:
    """Real pages, each once: a page that came again would flatter the scores."""
    from river.datasets import Phishing

    for number, (features, phishing) in enumerate(Phishing()):
        kind = "phishing" if phishing else "genuine"
        yield ScheduledEvent(number / _PAGES_A_SECOND, {"event": "Page", **features, "kind": kind})
