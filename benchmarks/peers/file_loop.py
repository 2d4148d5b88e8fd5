"""A loop over a file's lines."""

import sys
from pathlib import Path

from benchmarks.meter import Meter
from benchmarks.peers.betas import Betas

meter, betas = Meter(sys.argv[2]), Betas(*sys.argv[3:])
with Path(sys.argv[1]).open(encoding="utf-8") as file:
    while lines := file.readlines(2**16):
        betas.update(lines)
        meter.count(len(lines))
meter.publish(betas.counts())
