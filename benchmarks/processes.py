"""The CPU time of other processes, as Linux accounts for it."""

import os
from contextlib import suppress
from pathlib import Path

_PARENT, _TIMES = 1, slice(11, 15)


def cpu_seconds(process):
    """Of a process and its children, whether they are running or have ended."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if str(process.pid) in (path.parent.name, fields[_PARENT]):
                ticks += sum(map(int, fields[_TIMES]))
    return ticks / os.sysconf("SC_CLK_TCK")


def machine_seconds():
    """Summed over all cores since the machine started: the time they were busy, and all of it."""
    up, idle = map(float, Path("/proc/uptime").read_text().split())
    whole = up * os.cpu_count()
    return whole - idle, whole
