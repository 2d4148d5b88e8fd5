import json

import polars as pl
import pytest

from stream_bayes import limits
from stream_bayes.events.envelopes import unwrap
from stream_bayes.events.events import read_events
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.json_records import DictRecords, JsonRecords
from stream_bayes.events.messages import MessageRecords, RecordMetadata
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import TOO_DEEP, TOO_LONG


def nested(levels):
    return b'{"x": 0, "y": ' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"


BAD = {
    "cut short": (b'{"x": ', "not valid JSON"),
    "two in one": (b'{"x": 1} {"x": 1}', "not valid JSON"),
    "raw NUL": (b'{"x": "a\0"}', "not valid JSON"),
    "lone surrogate": (b'{"x": "\\ud800"}', "not valid JSON"),
    "huge number": (b'{"x": ' + b"9" * 100_000 + b"}", "not valid JSON"),
    "latin-1": (b'{"x": "\xe9"}', "not UTF-8; for a file, name its --encoding"),
    "empty": (b"", "empty record"),
    "list": (b"[1]", "not a JSON object"),
    "null": (b"null", "not a JSON object"),
    "avro": (b"\0\0\0\0\1\2", "not JSON; for Avro, name the source's registry"),
    "huge": (b'{"x": "' + b"a" * limits.RECORD_BYTES + b'"}', TOO_LONG),
    "just too deep": (nested(limits.NESTING + 1), TOO_DEEP),
    "far too deep": (nested(100_000), TOO_DEEP),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_record_fails_alone(read, reasons, kind):
    line, reason = BAD[kind]
    events = read([line, {"x": 1}, line, line, {"x": 2}, line], "x")
    assert reasons(events, events.rejections) == [reason, None, reason, reason, None, reason]
    assert events.text("x").to_list() == [None, "1", None, None, "2", None]


@pytest.mark.parametrize(
    "halves", [(b'{"x":', b"1}"), (b'{"y": {}', b', "x": 1}'), (b'{"y": "}', b'{"}'), (b"{}", b" ")]
)
def test_bad_records_never_make_up_for_each_other(read, halves):
    events = read([b'{"x": 1} {"x": 1}', *halves, {"x": 2}], "x")
    assert events.text("x").to_list() == [None, None, None, "2"]


@pytest.mark.parametrize("before", [*range(8), 60, 2**18 - 20, 2**18 - 14, 2**18 - 12])
def test_depth_and_envelopes_are_seen_wherever_a_record_lies(read, reasons, before):
    first = b'{"y": "' + b"a" * before + b'"}'
    events = read([first, {"batch": [{"x": 1}]}, nested(limits.NESTING + 1)], "x")
    assert events.text("x").to_list() == [None, "1", None]
    assert reasons(events, events.rejections) == [None, None, TOO_DEEP]


def test_an_envelope_and_bad_records_are_found_late_in_a_long_batch(reasons):
    deep = b'{"batch": [{"x": 2}, ' + nested(limits.NESTING + 1) + b"]}"
    values = [*[b'{"x": 1}'] * 9_000, None, deep, None]
    for fields in (["x"], ["x", "batch"], ["x", "batch.x"]):
        records = MessageRecords(values, range(9_003), ParseOptions(), RecordMetadata(*[list] * 3))
        events = read_events(records, fields, ParseOptions())
        assert events.offsets[-4:].tolist() == [9_000, 9_001, 9_001, 9_002]
        assert events.text("x")[-5:].to_list() == ["1", None, "2", None, None]
        assert reasons(events, events.rejections)[-4:] == ["tombstone", None, TOO_DEEP, "tombstone"]


def test_a_field_called_batch_may_hold_anything(read):
    events = read([{"batch": one} for one in (7, 2**70, 0.5, "a", True, None)], "batch")
    assert events.text("batch").to_list() == ["7", str(2**70), "0.5", "a", "true", None]


def test_records_within_the_limits_are_read(read):
    wide, quoted = {"x": 0, "y": [{}] * 1000}, {"x": 0, "y": '\\"' + "[" * 1000}
    events = read([nested(limits.NESTING), wide, quoted], "x")
    assert events.rejections == []
    assert events.text("x").to_list() == ["0"] * 3


def test_json_held_as_text_is_not_opened_past_the_depth_limit(read):
    events = read([{"p": nested(levels).decode()} for levels in (5, 900, 100_000)], "p.x", "p.y")
    assert events.text("p.x").to_list() == ["0", None, None]


def test_a_dict_that_is_no_json_fails_alone(read, reasons):
    circle = {}
    circle["x"] = circle
    events = read([{"x": "\ud800"}, {"x": 1}, circle, 5], "x", form="dicts")
    expected = ["not UTF-8", None, "not JSON values", "not a JSON object"]
    assert reasons(events, events.rejections) == expected


def test_an_envelope_stands_for_its_events():
    inside = [{"x": 2}, "junk", {"x": 3, "context": {"ip": "own"}}]
    envelope = {"batch": inside, "context": {"ip": "shared"}, "writeKey": "secret"}
    lines = [json.dumps(one).encode() for one in ({"x": 1}, envelope, {"batch": []}, {"x": 4})]
    records = JsonRecords(lines, [10, 20, 30, 40], ParseOptions())
    events = read_events(records, ["x", "context.ip"], ParseOptions())
    assert events.offsets.tolist() == [10, 20, 20, 20, 40]
    assert events.text("x").to_list() == ["1", "2", None, "3", "4"]
    assert events.text("context.ip").to_list() == [None, "shared", None, "own", None]
    assert [records.raw(row) for row in events.rejections[0].mask.nonzero()[0]] == [b'"junk"']


SNOWPLOW = "iglu:com.snowplowanalytics.snowplow/payload_data/jsonschema/1-0-4"


@pytest.mark.parametrize("also", ["x", "schema", "schema.name", "data", "created_at"])
@pytest.mark.parametrize(
    "envelope",
    [
        {"created_at": "2025-01-31T14:30:00Z", "batch": [{"x": 2}, {"x": "payload_data"}]},
        {"schema": SNOWPLOW, "data": [{"x": 2}, {"x": "payload_data"}]},
    ],
)
def test_posthogs_and_snowplows_envelopes_stand_for_their_events(read, envelope, also):
    events = read([{"x": 1}, envelope], "x", also)
    assert events.text("x").to_list() == ["1", "2", "payload_data"]


def test_any_other_schema_is_a_field(read):
    others = [{"schema": one, "data": [{"x": 0}], "x": 1} for one in ("iglu:a/b", {"name": "n"}, 7)]
    assert read(others, "x").text("x").to_list() == ["1"] * 3
    assert read(others, "schema").has("schema").all()
    assert read(others, "schema.name").text("schema.name").to_list() == [None, "n", None]


def test_events_from_an_indented_envelope_take_one_line_each():
    events = [{"x": "a\nb"}, {"x": 2}]
    lines = b"\n".join(unwrap(json.dumps({"batch": events}, indent=2).encode())).splitlines()
    assert [json.loads(line) for line in lines] == events


@pytest.mark.parametrize("event", [{"batch": 7}, {"batch": [7]}, {"batch": [{"x": 1}], "x": 2}])
def test_an_event_with_a_field_called_batch_is_no_envelope(event):
    assert unwrap(json.dumps(event).encode()) is None


def test_a_row_is_written_out_as_json_that_reads_the_same(read):
    frame = pl.DataFrame({"id": ["007"], "p": ['{"a": 1}'], "t": ["2025-01-31"]})
    frame = frame.with_columns(pl.col("t").str.to_datetime())
    again = read([FrameRecords(frame, [0], ParseOptions()).raw(0)], "id", "p.a", time="t")
    assert (again.text("id")[0], again.text("p.a")[0]) == ("007", "1")
    assert again.times[0] == read(frame, time="t").times[0]


def test_a_sample_has_the_first_readable_events_with_dotted_paths():
    events = [5, {"a": {"b": 1}}, {"a": '{"b": 2}'}, {"a": 3}]
    assert DictRecords(events, range(4), ParseOptions()).sample(2) == [{"a.b": 1}, {"a.b": 2}]


def test_a_records_key_headers_and_timestamp_are_fields(reasons):
    metadata = RecordMetadata(
        message_keys=lambda: [b"u1", None, b'{"id": 7}', b"\xff"],
        headers=lambda: [
            [("app", b"old"), ("app", b"web")],
            None,
            [("App", b"ios")],
            [("app", None)],
        ],
        timestamps=lambda: [1_738_333_800_000, -1, 5, None],
    )
    values = [b'{"batch": [{"x": 1}, {"x": 2}]}', None, b"{}", b"{}"]
    options = ParseOptions(time="$timestamp")
    records = MessageRecords(values, range(4), options, metadata)
    events = read_events(records, ["x", "$key", "$key.id", "$headers.app"], options)
    assert reasons(events, events.rejections) == [None, None, "tombstone", None, None]
    assert events.text("$key").to_list() == ["u1", "u1", None, '{"id": 7}', "ff"]
    assert events.text("$key.id").to_list() == [None, None, None, "7", None]
    assert events.text("$headers.app").to_list() == ["web", "web", None, "ios", None]
    assert events.times.to_list() == [1_738_333_800_000_000] * 2 + [None, 5_000, None]
    assert records.sample(1) == [
        {"x": 1, "$key": "u1", "$headers.app": "web", "$timestamp": 1_738_333_800_000}
    ]


def test_a_records_metadata_is_not_touched_unless_asked_for():
    records = MessageRecords([b'{"x": 1}'], [0], ParseOptions(), RecordMetadata(*[pytest.fail] * 3))
    assert read_events(records, ["x"], ParseOptions()).text("x").to_list() == ["1"]
