"""The true rates and the guesses at them, to hold the estimates against."""

from collections.abc import Mapping

SIGNUP_RATES = {"ads": 0.25, "search": 0.35}
LATE_RATE = 0.15
PURCHASE_RATES = {"control": 0.20, "one-page": 0.28}
REFUND_RATE = 0.03

SIGNUP_GUESS = 0.3
LATE_GUESS = 0.6


def in_words() -> str:
    return (
        "This shop is simulated, so the true rates are known:\n"
        f"  signups       {_each(SIGNUP_RATES)}. The prior, {SIGNUP_GUESS:.0%}, is close.\n"
        f"  late_parcels  {LATE_RATE:.0%}. The prior, {LATE_GUESS:.0%}, is wrong.\n"
        f"  checkout      purchase: {_each(PURCHASE_RATES)}. refund: {REFUND_RATE:.0%} in both.\n"
        "  phishing      learns real web pages, from UCI's Website Phishing data."
    )


def _each(rates: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {rate:.0%}" for name, rate in rates.items())
