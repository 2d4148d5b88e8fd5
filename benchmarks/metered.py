"""python -m benchmarks.metered EVENTS ARGUMENTS…: the stream-bayes command, with the meter on."""

import os
import sys

from benchmarks.meter import Meter
from stream_bayes.cli import main


def meter_sources(meter):
    from stream_bayes import worker

    open_source = worker.open_source

    def open_metered(*arguments):
        source = open_source(*arguments)
        committed = source.committed

        def count(batches):
            committed(batches)
            meter.count(sum(len(batch.records.offsets) for batch in batches))

        source.committed = count
        return source

    worker.open_source = open_metered


if __name__ == "__main__":
    # As the command itself does. Here polars is imported before it has had the chance.
    os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")
    meter = Meter(sys.argv[1])
    meter_sources(meter)
    if code := main(sys.argv[2:]):
        sys.exit(code)
    meter.publish(None)
