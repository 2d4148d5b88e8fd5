"""Whole numbers too large for 64 bits, as digits in base 10⁹, least significant first.

Sums of squares must be exact, so that taking a person back leaves nothing behind. SQLite turns an
overflow into a float and polars wraps it, both in silence. Digits only add, so they need no carry.
"""

import numpy as np

from stream_bayes.stats.arrays import Integers

BASE = 10**9

Digits = list[Integers]


def digits_of(high: Integers, low: Integers) -> Digits:
    """Of high · BASE + low. Only the last digit can be negative."""
    carry, first = np.divmod(low, BASE)
    third, second = np.divmod(high + carry, BASE)
    return [first, second, third]


def capped(number: Digits, cap: int) -> Digits:
    high, (cap_high, cap_low) = number[2] * BASE + number[1], divmod(cap, BASE)
    over = (high > cap_high) | ((high == cap_high) & (number[0] > cap_low))
    return digits_of(np.where(over, cap_high, high), np.where(over, cap_low, number[0]))


def product(a: Digits, b: Digits) -> Digits:
    """Each digit stays under 6 · BASE, so over a billion of them can be added."""
    result = [np.zeros_like(a[0]) for _ in range(len(a) + len(b))]
    for i, one in enumerate(a):
        for j, other in enumerate(b if one.any() else ()):
            if other.any():
                carry, digit = np.divmod(one * other, BASE)
                result[i + j] += digit
                result[i + j + 1] += carry
    return result
