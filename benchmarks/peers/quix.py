"""A Quix Streams application over one topic, exactly once."""

import sys
import tempfile
from urllib.parse import urlsplit
from uuid import uuid4

from quixstreams import Application

from benchmarks.meter import Meter


def run(count, counts, regroup=None):
    """Call `count(event, state)` for every event, and publish `counts`."""
    url, meter = urlsplit(sys.argv[1]), Meter(sys.argv[2], stretch=(0, 1))

    def group_of(event):
        # Most events may be regrouped before the first is counted, so the meter starts here.
        meter.count(0)
        return regroup(event)

    def step(event, state):
        count(event, state)
        meter.count()
        if meter.seen == meter.events:
            app.stop()

    with tempfile.TemporaryDirectory() as folder:
        app = Application(
            broker_address=url.netloc,
            consumer_group=f"peer-{uuid4().hex}",
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            # Its default of 5 seconds is cheapest, but a short run must hold several commits.
            commit_interval=2,
            state_dir=folder,
            loglevel="ERROR",
        )
        events = app.dataframe(app.topic(url.path[1:]))
        if regroup:
            events = events.group_by(group_of, name="group")
        events.update(step, stateful=True)
        app.run()
    meter.publish(counts)
