import json

from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes.events import json_fields
from stream_bayes.events.records import lines_of

VALUES = st.sampled_from([None, True, False, 1, 2**70, 1.0, 2.5, 1e30, "", "a", [1], {"b": 1}])
LINES = VALUES.map(lambda value: json.dumps({"a": value}).encode()) | st.just(b"{cut")


@settings(max_examples=30)
@given(runs=st.lists(st.tuples(LINES, st.sampled_from([1, 4_000])), max_size=4))
def test_a_batch_decoded_in_parts_is_the_batch_decoded_whole(runs):
    lines = [line for line, times in runs for _ in range(times)]

    parts = json_fields.pick_fields(lines, {}, ["a"], ",")
    columns, unread = json_fields._pick_some(lines_of(lines), ["a"], ",", until_envelope=False)

    assert parts.columns["a"].equals(columns["a"], check_dtypes=True)
    assert {row: why for why, mask in parts.rejections for row in mask.nonzero()[0]} == unread
