"""python -m benchmarks.metered EVENTS ARGUMENTS…: the stream-bayes command, with the meter on."""

import sys

from benchmarks.meter import Meter
from stream_bayes.cli import main, tune_process


def meter_sources(meter):
    from stream_bayes.engine import worker

    open_source = worker.open_source

    def open_metered(*arguments):
        source = open_source(*arguments)
        poll, committed = source.poll, source.committed

        def start(*arguments):
            meter.count(0)
            return poll(*arguments)

        def count(batches):
            committed(batches)
            meter.count(sum(len(batch.records.offsets) for batch in batches))

        source.poll, source.committed = start, count
        return source

    worker.open_source = open_metered


if __name__ == "__main__":
    tune_process()  # Here polars is imported before the command has had the chance.
    # It fetches ahead, so any shorter stretch would leave out some of its work.
    meter = Meter(sys.argv[1], stretch=(0, 1))
    meter_sources(meter)
    if code := main(sys.argv[2:]):
        sys.exit(code)
    meter.publish(None)
