"""GIL and garbage collector settings that keep request latency low beside the worker."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# A request gives up the GIL at each socket call, and by default waits 5 ms to get it back.
_SWITCH_SECONDS = 0.000_2


@contextmanager
def short_pauses() -> Iterator[None]:
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # A full collection stops every thread, and would walk all that is imported.
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(before)
