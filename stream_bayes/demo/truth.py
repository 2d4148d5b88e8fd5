"""The true rates and the guesses at them, to hold the estimates against."""

from collections.abc import Mapping

SIGNUP_RATES = {"ads": 0.25, "search": 0.35}
LATE_RATE = 0.15
PAYMENT_RATES = {"card": 0.97, "invoice": 0.78}
PURCHASE_RATES = {"control": 0.20, "one-page": 0.28}
REFUND_RATE = 0.03
MEAN_ORDER = 40

OUTAGE_PROVIDER, OUTAGE_RATE = "card", 0.3
OUTAGE_START, OUTAGE_END = 10, 30
"""In seconds from the demo's start."""

SIGNUP_GUESS = 0.3
LATE_GUESS = 0.6


def in_words() -> str:
    return (
        "This shop is simulated, so the true rates are known:\n"
        f"  signups       {_each(SIGNUP_RATES)}. The prior, {SIGNUP_GUESS:.0%}, is close.\n"
        f"  late_parcels  {LATE_RATE:.0%}. The prior, {LATE_GUESS:.0%}, is wrong.\n"
        f"  payments      {_each(PAYMENT_RATES)}; {OUTAGE_PROVIDER} is {OUTAGE_RATE:.0%} "
        f"from second {OUTAGE_START} to {OUTAGE_END}.\n"
        f"  checkout      purchase: {_each(PURCHASE_RATES)}.\n"
        f"                In both, an order is {MEAN_ORDER} on average, and refund is "
        f"{REFUND_RATE:.0%}.\n"
        "  phishing      learns real web pages, from UCI's Website Phishing data."
    )


def _each(rates: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {rate:.0%}" for name, rate in rates.items())
