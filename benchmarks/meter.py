"""The timer inside every system's process. Streams.java has the same one."""

import json
import re
import time
from pathlib import Path

# Before this stretch a process is warming up. After it, a client has nothing left to prefetch.
FROM, TO = 0.3, 0.9


class Meter:
    """Reads the CPU clock of the whole process as the count passes each end of a stretch."""

    def __init__(self, events, stretch=(FROM, TO)):
        self.events, self.seen = int(events), 0
        self._marks, (self._next, self._last) = [], (self.events * share for share in stretch)

    def count(self, events=1):
        self.seen += events
        if self.seen >= self._next:
            self._marks.append((self.seen, time.process_time(), time.perf_counter()))
            self._next = self._last if len(self._marks) == 1 else float("inf")

    def publish(self, counts):
        if len(self._marks) < 2 or self._marks[0][0] == self._marks[1][0]:
            raise SystemExit("Too few events to time.")
        first, last = self._marks
        publish(counts, *(end - start for start, end in zip(first, last, strict=True)))


def publish(counts, events, cpu, wall):
    """Print a run's result as the last line of its output."""
    # getrusage would give the parent's peak, where that is higher.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    speeds = {"speed": events / cpu, "wall_speed": events / wall}
    print(json.dumps({**speeds, "megabytes": int(peak) / 1024, "counts": counts}))
