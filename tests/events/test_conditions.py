import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes.errors import ConfigError
from stream_bayes.events.conditions import parse_condition


def test_a_yes_or_no_field_counts_five_of_seven(column, reasons, form):
    events = column([True, "TRUE", 1, 1.0, "yes", 0, "no", "maybe", None], form=form)
    condition = parse_condition("x")
    assert condition.holds(events).tolist() == [True] * 5 + [False] * 4
    expected = [None] * 7 + ["x is not yes or no", "x is missing"]
    assert reasons(events, condition.rejections(events)) == expected


@pytest.mark.parametrize(
    ("text", "meets", "fails"),
    [
        ("x=ok", ["ok", " ok "], ["OK", "okay"]),
        (" x == ok ", ["ok"], ["=ok"]),
        ("x!=ok", ["failed", 0], ["ok"]),
        ("x=pro | team", ["pro", "team"], ["pro|team"]),
        ("x!=pro|team", ["free"], ["pro", "team"]),
        ("x=\"pro|team\"|'a b'", ["pro|team", "a b"], ["pro"]),
        ("x=Order Completed", ["Order Completed"], ["Order"]),
        ("x=Terms and Conditions", ["Terms and Conditions"], ["Terms"]),
        ("x=/a?b=1&c<2", ["/a?b=1&c<2"], ["/a"]),
        ("x=200.0", [200, 200.0, "200"], ["0200", 2000]),
        ("x=007", ["007"], [7]),
        ("x=1.5", [1.5, "1,5"], [15]),
        ("x=true", [True, "TRUE", "True"], [False, "truest"]),
        ("x!=false", ["control", True, 0], [False, "FALSE"]),
        ("x<300", [299.9, "-1", "299,5"], [300, "1000"]),
        ("x <= 300", [300], [301]),
        ("x>1e3", [1001], [1000]),
        ("x>=-0.5", [-0.5], [-1]),
        (f"x={2**53 + 1}", [2**53 + 1], [2**53]),
    ],
)
def test_a_condition_holds_for_the_right_values_and_never_for_null(
    column, form, text, meets, fails
):
    holds = parse_condition(text).holds(column([*meets, *fails, None, ""], form=form))
    assert holds.tolist() == [True] * len(meets) + [False] * (len(fails) + 2)


def test_what_a_condition_cannot_judge_has_a_reason(column, reasons):
    events = column([5, "slow", None, [1]])
    assert reasons(events, parse_condition("x<300").rejections(events)) == [
        *(None, "x is not a number", "x is missing", "x is not a number")
    ]
    assert reasons(events, parse_condition("x=5").rejections(events)) == [
        *(None, None, "x is missing", "x is an object or a list")
    ]


def test_quotes_let_a_field_hold_an_operator(read):
    condition = parse_condition('"age>=18"=yes')
    assert condition.holds(read([{"age>=18": "Yes"}], condition.field)).tolist() == [True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no field"),
        ("=ok", "names no field"),
        ("x=", "a value is empty"),
        ("x=a||b", "a value is empty"),
        ("x<fast", "one number"),
        ("x<nan", "one number"),
        ("x<1,000", "one number"),
        ("1<x<5", "one number"),
        ("x=>5", "write >="),
        ("x<>5", "write !="),
        ("x=a and y=b", "each condition on its own"),
        ("x=a && y<3", "each condition on its own"),
        ("x=a,y=b", "each condition on its own"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_condition_says_how_to_write_it(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_condition(text)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.text("x.1=!<>|\"', \n\\\0é", max_size=10))
def test_any_text_is_a_condition_that_can_be_judged_or_a_config_error(read, text):
    try:
        condition = parse_condition(text)
    except ConfigError:
        return
    events = read([{"other": 1}], condition.field)
    assert condition.holds(events).tolist() == [False]
    assert [rejection.reason for rejection in condition.rejections(events)] == [
        f"{condition.field} is missing"
    ]


ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NUMBERS = st.integers(-3, 3) | st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None)
@given(st.lists(NUMBERS | NUMBERS.map(repr)), st.sampled_from(list(ORDERS)), NUMBERS)
def test_a_comparison_agrees_with_python(column, values, sign, bound):
    holds = parse_condition(f"x {sign} {bound!r}").holds(column(values))
    assert holds.tolist() == [ORDERS[sign](float(value), bound) for value in values]


WORDS = st.text("ab|=< é", min_size=1, max_size=3).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None)
@given(st.lists(WORDS), st.lists(WORDS, min_size=1))
def test_equal_and_unequal_split_the_events_that_have_the_field(column, values, wanted):
    events, choices = column(values), "|".join(f'"{word}"' for word in wanted)
    equal = parse_condition(f"x={choices}").holds(events)
    assert equal.tolist() == [value in wanted for value in values]
    assert (equal != parse_condition(f"x!={choices}").holds(events)).all()
