"""Keeping the reports that nobody asked for from slowing the counting."""

_SHARE_OF_TIME = 0.05
_LONGEST_SECONDS = 15.0


def pause_after(seconds: float) -> float:
    """The time from the start of a report that took this long to the start of the next."""
    return min(seconds / _SHARE_OF_TIME, seconds + _LONGEST_SECONDS)
