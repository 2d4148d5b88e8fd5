import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes.events.paths import flattened, value_at

SAME = [
    {"a": {"b": {"c": 1}}},
    {"a.b.c": 1},
    {"a.b": {"c": 1}},
    {"a": {"b.c": 1}},
    {"a": '{"b": {"c": 1}}'},
    {"a": {"b": ' {"c": 1}'}},
    {" A ": {"B": {"\u00a0C": 1}}},
    {"A.B.C": 1},
]
WITHOUT = [{"a": 5}, {"a": None}, {"a": [{"b": {"c": 1}}]}, {"a": {"b": "text"}}, {"c": 1}]


@pytest.mark.parametrize("event", SAME, ids=str)
def test_a_path_finds_its_field_however_it_is_held(read, form, event):
    assert read([event], "a.b.c", form=form).text("a.b.c").to_list() == ["1"]
    assert read(pl.DataFrame([event]), "a.b.c").text("a.b.c").to_list() == ["1"]


@pytest.mark.parametrize("form", ["json", "dicts"])
def test_events_of_every_shape_may_share_a_batch(read, form):
    events = read(SAME + WITHOUT, "a.b.c", form=form)
    assert events.text("a.b.c").to_list() == ["1"] * len(SAME) + [None] * len(WITHOUT)
    assert events.rejections == []


def test_the_name_as_typed_comes_first(read, form):
    events = [{"Plan": "other", "plan": "own", "a": {"b": "nested"}, "a.b": "whole"}]
    found = read([*events, {"Plan": "other", "plan": None}], "plan", "Plan", "a.b", form=form)
    assert found.text("plan").to_list() == ["own", None]
    assert found.text("Plan").to_list() == ["other", "other"]
    assert found.text("a.b").to_list() == ["whole", None]


def test_an_object_and_a_field_inside_it_may_both_be_read(read, form):
    events = read([{"a": {"b": 1}}, {"a": "flat"}], "a", "a.b", form=form)
    assert events.text("a.b").to_list() == ["1", None]
    assert events.has("a").tolist() == [True, True]


@pytest.mark.parametrize("name", ['a"b', "a\\b", "é/ü", "$feature/x", "^.*$", "*", "a\tb", "class"])
def test_any_text_can_name_a_field(read, form, name):
    events = read([{name: 1, "z": 0}, {"z": 0}], name, form=form)
    assert events.text(name).to_list() == ["1", None]


def test_broken_json_in_a_cell_is_rejected_with_its_column(read, reasons):
    events = read(pl.DataFrame({"p": ['{"a": 1}', '{"a": ', None, "plain"]}), "p.a")
    assert events.text("p.a").to_list() == ["1", None, None, None]
    assert reasons(events, events.rejections) == [None, "p: not valid JSON", None, None]


def test_a_parquet_map_is_an_object(read):
    frame = pl.DataFrame({"p": [[{"key": "a", "value": "1"}], [], None]})
    assert read(frame, "p.a").text("p.a").to_list() == ["1", None, None]


def test_a_null_struct_has_no_fields(read):
    assert read(pl.DataFrame({"p": [{"a": 1}, None]}), "p.a").has("p.a").tolist() == [True, False]


NAMES = st.sampled_from(["a", "b", "A", " b", "a.b", "b.a", "é", "É", "$a"])
LEAVES = st.none() | st.integers(2, 99)
OBJECTS = st.recursive(
    st.dictionaries(NAMES, LEAVES, max_size=3),
    lambda inner: st.dictionaries(NAMES, LEAVES | inner | inner.map(json.dumps), max_size=3),
    max_leaves=4,
)
FIELDS = st.lists(NAMES, min_size=1, max_size=3).map(".".join)


@pytest.mark.parametrize("event", SAME)
def test_a_rare_spelling_is_found_however_many_events_lack_the_field(read, event):
    usual = [{"a": {"b": {"d": 0}}, "c": 0, f"key {n}": 0} for n in range(400)]
    for events in (usual[:5], [*usual[:5], event], [event], usual, [*usual, event], [event]):
        found = read(events, "a.b.c", "z").text("a.b.c").to_list()
        assert found == ["1" if one is event else None for one in events]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(OBJECTS, max_size=5), st.lists(FIELDS, min_size=1, max_size=4))
def test_decoding_a_few_fields_agrees_with_decoding_the_whole(read, objects, fields):
    events = read(objects, *fields)
    for field in fields:
        values = [value_at(one, field) for one in objects]
        assert events.has(field).tolist() == [value is not None for value in values]
        numbers = [value if isinstance(value, int) else None for value in values]
        assert events.number(field).to_list() == numbers


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=4), st.booleans())
def test_a_sampled_path_reads_its_value_back(read, names, as_text):
    event = {names[-1]: 7}
    for name in reversed(names[:-1]):
        event = {name: json.dumps(event) if as_text else event}
    [(path, value)] = flattened(event).items()
    assert read([event], path).number(path).to_list() == [value] == [7]


def test_a_cell_is_never_an_envelope(read):
    events = read(pl.DataFrame({"p": ['{"batch": [{"a": 1}, {"a": 2}]}']}), "p.a")
    assert events.text("p.a").to_list() == [None]


def typed(**value):
    return {"string_value": None, "int_value": None, "double_value": None} | value


@pytest.mark.parametrize(
    "entries",
    [
        [{"key": "z", "value": "9"}, {"key": "b.c", "value": "0"}],
        [{"id": None, "name": "z", "value": "9"}, {"id": "7", "name": "b.c", "value": "0"}],
        [{"key": "b", "value": {"c": 0}}],
        [
            {"key": "z", "value": typed(string_value="9")},
            {"key": "b.c", "value": typed(int_value=0)},
        ],
        [{"key": "b.c", "value": {"double_value": 0.0, "set_timestamp_micros": 5}}],
    ],
)
def test_a_path_goes_into_a_list_of_keys_and_values(read, form, entries):
    events = [{"a": entries, "n": 1}, {"a": [], "n": 2}, {"a": None, "n": 3}]
    held = [event | {"a": json.dumps(event["a"])} for event in events]
    for records in (events, held, pl.DataFrame(events)):
        found = read(records, "a.b.c", "a.absent", "n", form=form)
        assert found.text("a.b.c").to_list() == ["0", None, None]
        assert found.text("n").to_list() == ["1", "2", "3"]
        assert (found.has("a.absent").any(), found.rejections) == (False, [])
    assert "a.b.c" in flattened(events[0])


def test_other_lists_hold_no_fields_and_a_broken_one_is_rejected(read, reasons):
    cells = ['[{"name": "b"}, 1]', '[{"key": "b", "value": {"int_value": null}}]', '[{"key": "b"']
    events = read(pl.DataFrame({"a": cells}), "a.b")
    assert not events.has("a.b").any()
    assert reasons(events, events.rejections) == [None, None, "a: not valid JSON"]
