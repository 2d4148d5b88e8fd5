"""Waiting for what other processes do."""

import time


def eventually(check, timeout=90.0, every=0.05):
    """Call `check` until it returns something true, and return that.

    A failed assertion or connection means "not yet". The last one is raised at the timeout.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := check():
                return result
            raise AssertionError(f"still {result!r} after {timeout:g} s")
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(every)
