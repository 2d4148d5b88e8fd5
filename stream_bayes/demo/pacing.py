"""The shop's events as JSON: the first two minutes at once, or each when it is due."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path

import msgspec

from stream_bayes.demo import shop


def write_at_once(path: Path) -> None:
    first = takewhile(lambda due: due.second < shop.FULL_SPEED_SECONDS, shop.events())
    # On a whole minute, so that every run has the same windows.
    began = (time.time() - shop.FULL_SPEED_SECONDS) // 60 * 60
    path.write_bytes(msgspec.json.Encoder().encode_lines(due.stamped(began) for due in first))


def paced(stopping: threading.Event, skip: int = 0) -> Iterator[bytes]:
    began = None
    for due in islice(shop.events(), skip, None):
        if began is None:
            began = time.time() - max(due.second, 0)
        if stopping.wait(began + due.second - time.time()):
            return
        yield msgspec.json.encode(due.stamped(began))


@contextmanager
def growing(path: Path) -> Iterator[None]:
    """Append events to a file in the background."""
    stopping = threading.Event()
    with path.open("wb", buffering=0) as file:
        lines = (event + b"\n" for event in paced(stopping))
        writer = threading.Thread(target=file.writelines, args=(lines,), daemon=True)
        writer.start()
        try:
            yield
        finally:
            stopping.set()
            writer.join()
