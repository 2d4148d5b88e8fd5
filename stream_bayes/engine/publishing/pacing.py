"""Keeping the reports that nobody asked for from slowing the counting."""

SHARE_OF_TIME = 0.05
SHARE_FOR_ALARMS = 0.01
"""A rate has no other reports to make, so this is all extra to a plain window."""
_LONGEST_SECONDS = 15.0


def pause_after(seconds: float, share: float = SHARE_OF_TIME) -> float:
    """The time from the start of a report that took this long to the start of the next."""
    return min(seconds / share, seconds + _LONGEST_SECONDS)
