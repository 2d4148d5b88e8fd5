"""Seeded events as Segment delivers them: pages, identifies and tracks, with optional fields."""

import random

import msgspec

from benchmarks import events

RATE = {
    "rates.rate": {
        "where": "event=Checkout Ended",
        "success": "properties.converted",
        "by": ["properties.experiment", "properties.variant"],
    }
}
_BROWSERS = [
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 Chrome/131.0.0.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0",
]
_KINDS = ["checkout", "page", "checkout", "product", "checkout", "page", "checkout", "identify"]


def stream(count, *, products=0):
    """Lines of about 900 bytes, or 2 KB with 9 products each, and the counts of their checkouts."""
    trials, choices = events.trials(count), random.Random(3)
    kinds = choices.choices(_KINDS, k=count)
    rows = events.stamped(trials).iter_rows(named=True)
    lines = (
        msgspec.json.encode(_event(kind, row, products, choices))
        for kind, row in zip(kinds, rows, strict=True)
    )
    return lines, events.rate_counts(trials.filter([kind == "checkout" for kind in kinds]))


def _event(kind, trial, products, choices):
    path = f"/products/{choices.randrange(5_000)}"
    page = {"path": path, "referrer": "https://www.search.example/", "search": ""}
    page |= {"title": "Lamps and lighting | The shop", "url": f"https://shop.example{path}"}
    context = {
        "ip": f"203.0.113.{choices.randrange(256)}",
        "library": {"name": "analytics.js", "version": "next-1.76.0"},
        "locale": "en-GB",
        "page": page,
        "timezone": "Europe/London",
        "userAgent": choices.choice(_BROWSERS),
    }
    if choices.random() < 0.3:
        context["campaign"] = {"name": "Winter sale", "source": "newsletter", "medium": "email"}
    if products:
        context["cart"] = [_product(choices) for _ in range(products)]
    return {
        "anonymousId": _uuid(choices),
        "channel": "client",
        "context": context,
        "integrations": {},
        "messageId": f"ajs-next-{_uuid(choices)}",
        **_particular(kind, trial, page, choices),
        **dict.fromkeys(["originalTimestamp", "receivedAt", "sentAt"], trial["timestamp"]),
        "timestamp": trial["timestamp"],
        **({"userId": trial["user"]} if choices.random() < 0.6 else {}),
        "version": 2,
    }


def _particular(kind, trial, page, choices):
    test = {"experiment": trial["experiment"], "variant": trial["variant"]}
    if kind == "page":
        return {"type": "page", "name": "Product", "properties": page}
    if kind == "identify":
        # The names that the model reads in `properties`, in another place.
        return {"type": "identify", "traits": {"email": f"{trial['user']}@mail.example", **test}}
    if kind == "product":
        return {"type": "track", "event": "Product Viewed", "properties": _product(choices)}
    order = {**test, "converted": trial["converted"], "currency": "GBP"}
    order |= {"total": choices.randrange(50_000) / 100}
    order |= {"coupon": "WINTER10"} if choices.random() < 0.2 else {}
    return {"type": "track", "event": "Checkout Ended", "properties": order}


def _product(choices):
    number = choices.randrange(5_000)
    return {
        "sku": f"sku-{number}",
        "name": f"A lamp with a name of an ordinary length, no. {number}",
        "price": number / 100,
        "tags": ["new", "sale"],
    }


def _uuid(choices):
    digits = choices.randbytes(16).hex()
    return "-".join([digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])
