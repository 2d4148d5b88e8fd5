import csv
import io
import json

import polars as pl
import pytest

from stream_bayes.events.events import read_events
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.json_records import DictRecords, JsonRecords
from stream_bayes.sources.settings import SourceSettings


def _json(events, options):
    lines = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in events]
    return JsonRecords(lines, range(len(events)), options)


def _dicts(events, options):
    return DictRecords(events, range(len(events)), options)


def _csv(events, options):
    out = io.StringIO()
    writer = csv.DictWriter(out, list({name: 0 for event in events for name in event}))
    writer.writeheader()
    for event in events:
        writer.writerow(
            {k: v if v is None or isinstance(v, str) else json.dumps(v) for k, v in event.items()}
        )
    return _frame(
        pl.read_csv(out.getvalue().encode(), infer_schema=False, new_columns=writer.fieldnames),
        options,
    )


def _frame(frame, options):
    return FrameRecords(frame, range(len(frame)), options)


@pytest.fixture(scope="session")
def read():
    """Events from dicts, lines or a frame. By default they come from a stream, as JSON."""

    def read(events, *fields, form="json", url="http", **settings):
        options = SourceSettings(url=url, **settings)
        forms = {"json": _json, "dicts": _dicts, "csv": _csv}
        make = _frame if isinstance(events, pl.DataFrame) else forms[form]
        return read_events(make(events, options), fields, options)

    return read


@pytest.fixture(scope="session")
def column(read):
    """Events with these values in the field `x`."""
    return lambda values, **settings: read([{"x": value} for value in values], "x", **settings)


@pytest.fixture(params=["json", "dicts", "csv"])
def form(request):
    return request.param


@pytest.fixture(scope="session")
def reasons():
    """The first reason that fits each event, or None."""

    def reasons(events, rejections):
        return [
            next((reason for reason, mask in rejections if mask[row]), None)
            for row in range(len(events))
        ]

    return reasons
