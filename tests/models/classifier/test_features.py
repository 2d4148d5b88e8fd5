import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import Classifier, Updater
from stream_bayes.errors import InputError
from stream_bayes.events.events import read_events
from stream_bayes.events.json_records import DictRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.models.classifier.features import feature_rejections, features_in, features_of
from stream_bayes.models.classifier.schema import FeatureSchema

EDGES = [math.nextafter(2 ** (n / 8), to) for n in range(-80, 240) for to in (0, math.inf)]
values = st.one_of(
    st.text("0125.,-+eE \t\0\x1f\xa0\u2003", max_size=7),
    st.text(st.characters(exclude_categories=["Cs", "Cn"]), max_size=4),
    st.sampled_from([None, True, "1.250", "1,5", "1.000", "1,00", "e\u0301", "1.2E+17", 2**63]),
    st.sampled_from(EDGES),
    st.integers(),
    st.floats(),
)


@pytest.mark.parametrize("kind", range(3), ids=["text", "category", "number"])
@settings(max_examples=150)
@given(value=values, decimal=st.sampled_from([None, ".", ","]))
def test_one_event_is_read_as_it_is_in_a_batch(kind, value, decimal):
    schema = FeatureSchema(*(["f"] if at == kind else [] for at in range(3)), False, [0])
    reading = ParseOptions(decimal=decimal)
    events = read_events(DictRecords([{"f": value}], np.zeros(1), reading), ["f"], reading)
    try:
        is_sound = not any(rejection.mask.any() for rejection in feature_rejections(schema, events))
    except InputError:
        is_sound = False
    if is_sound:
        entries = schema.entries_in(features_in(schema, events)).names
        one = features_of(schema, [value], [decimal])
        if schema.numbers:
            row = pl.DataFrame({"0": one}, {"0": pl.String})
            assert set(schema.entries_in(row).names) == set(entries)
        else:
            assert set(schema.entries_of([one], [[]])[0]) == set(entries)
    else:
        with pytest.raises(InputError):
            features_of(schema, [value], [decimal])


@pytest.mark.parametrize(
    ("decimal", "kind", "learned", "other"),
    [
        (",", "number", "1.250", "1,25"),
        (",", "number", "1,250", "1250"),
        (".", "number", "1,250", "1.25"),
        (",", "category", "1,5", "15"),
        (",", "category", "1.000", "1"),
        (",", "text", "1,5", "x"),
    ],
)
def test_a_prediction_reads_a_value_as_it_was_learned(decimal, kind, learned, other):
    with Updater({"m": Classifier(label="y", **{kind: "f"})}, decimal=decimal) as updater:
        updater.update([{"f": learned, "y": "A"}, {"f": other, "y": "B"}])
        assert updater.predict("m", {"f": learned}).mle == {"A": 1, "B": 0}


def test_where_sources_differ_in_their_mark_only_what_both_read_alike_is_taken():
    schema = FeatureSchema([], [], ["x"], False, [0])
    assert list(features_of(schema, ["12"], [",", "."])) == ["=12.0"]
    with pytest.raises(InputError, match="x: the model's sources differ"):
        features_of(schema, ["1.250"], [",", "."])


@pytest.fixture(scope="module")
def model(trained):
    return trained(
        text="subject", category=["customer.plan", "line1", "age", "c"], label="subjects", key="id"
    )


@pytest.mark.parametrize(
    ("features", "typed", "meant"),
    [
        *(({name: "a"}, name, "subject") for name in ["subjet", "Subjcet", "ubject", "subjectt"]),
        ({"sibject": "a", "age": 3, "other": 1}, "sibject", "subject"),
        ({"customer": {"pln": "a"}}, "customer.pln", "customer.plan"),
        ({"custmer": {"plan": "a"}}, "custmer.plan", "customer.plan"),
        ({"customer": '{"lpan": "a"}'}, "customer.lpan", "customer.plan"),
        ({"customer_plan": "a"}, "customer_plan", "customer.plan"),
        ({"line_1": "a"}, "line_1", "line1"),
    ],
)
def test_a_misspelt_feature_is_refused_by_name(model, features, typed, meant):
    with pytest.raises(InputError, match=f'"{typed}" is not a feature. Did you mean "{meant}"'):
        model.predict(**features)


@pytest.mark.parametrize(
    "features",
    [
        {"subject": "a", "subjet": "b"},
        {"Subject": None, "subjet": "b"},
        {"SUBJECT": "a"},
        {"subjects": "the label"},
        {"subject_id": 1, "object": 1, "project": 1, "line2": 1, "page": 1, "d": 1},
        {"customer": {"name": "a"}, "supplier": {"plan": "a"}},
    ],
)
def test_other_fields_are_ignored(model, features):
    assert model.predict(**{"subject": None} | features) == model.predict()
