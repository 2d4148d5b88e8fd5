import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes.errors import ConfigError
from stream_bayes.events.conditions import parse_condition
from stream_bayes.models.settings import meaning_of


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


AGENTS = ["Googlebot/2.1", " Mozilla (BOT) ", "a.b@example.com", "2.0", "cafe\u0301", " ", None]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("contains(x, bot)", [0]),
        ("contains( x ,bot | @example.com )", [0, 2]),
        ("contains(x, .b)", [2]),
        ('contains("x", " (BOT)")', [1]),
        ("contains(x, 2.0)", [3]),
        ("contains(x, café)", [4]),
        ("matches(x, (?i)bot)", [0, 1]),
        (r"matches(x, ^(Moz|\d{1,2}\.0$))", [1, 3]),
        ("matches(x, '.*')", [0, 1, 2, 3, 4]),
        ("not(matches(x, (?i)bot))", [2, 3, 4, 5, 6]),
    ],
)
def test_a_search_finds_text_anywhere_in_a_value(column, form, text, rows):
    holds = parse_condition(text).holds(column(AGENTS, form=form))
    assert holds.nonzero()[0].tolist() == rows


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("value", [2.0, 2, 2.5, 1e22, True])
def test_a_search_reads_a_number_the_same_whatever_its_neighbours(column, value, decimal):
    alone, mixed = (column(one, decimal=decimal) for one in ([value], [value, "text"]))
    assert alone.written("x")[0] == mixed.written("x")[0]


TIMES = ["2026-02-28T22:59:59Z", "2026-02-28T23:00:00Z", "2026-03-01 00:00", 1772323200, None]


@pytest.mark.parametrize(
    ("text", "zone", "rows"),
    [
        ("x>=2026-03-01", "UTC", [2, 3]),
        ("x>=2026-03-01", "Europe/Paris", [1, 2, 3]),
        ("x > '1 March 2026'", "Europe/Paris", [3]),
        ("x<2026-03-01T00:00:00Z", "Europe/Paris", [0, 1, 2]),
        ("not(x<=2026-03-01 00:00+01:00)", "UTC", [2, 3, 4]),
    ],
)
def test_times_are_compared_in_the_sources_zone(column, form, text, zone, rows):
    holds = parse_condition(text).holds(column(TIMES, form=form, timezone=zone))
    assert holds.nonzero()[0].tolist() == rows


def test_a_day_whose_midnight_is_skipped_starts_when_the_clocks_jump(column):
    events = column(["2025-04-24T21:59:59Z", "2025-04-24T22:00:00Z"], timezone="Africa/Cairo")
    assert parse_condition("x>=2025-04-25").holds(events).tolist() == [False, True]


def test_a_value_that_cannot_be_searched_or_compared_is_named(column, reasons):
    events = column(["2026-03-01", "soon", ["bot"], None])
    unread = [parse_condition(one).unread(events) for one in ("x<2026-03-02", "contains(x, bot)")]
    assert reasons(events, unread[0]) == [None, "x is not a time", "x is not a time", None]
    assert reasons(events, unread[1]) == [None, None, "x is an object or a list", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matches(ua, (bot)", r"matches\(ua, \(bot\).*no regular expression: unclosed group"),
        ("matches(ua, (?<!ro)bot)", "look-around"),
        (r"matches(ua, \w{999}{999})", "no regular expression"),
        ("contains(email)", "name a field and what to find"),
        ("contains(email, )", "empty"),
        ("contains(email, a", "ends with its bracket"),
        ("contains(a, x) or contains(b, y)", "on its own"),
        ("a=x and missing(b)", "on its own"),
        ("time>=01/02/2026", "written as 2026-03-01"),
        ("time>=2026-02-30", "written as 2026-03-01"),
    ],
)
def test_a_bad_search_or_time_is_refused_by_name(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_condition(text)


def test_the_stored_meaning_tells_conditions_apart_but_not_spellings():
    def meaning(text):
        return meaning_of([parse_condition(text)])[0]

    others = ["x=a", "contains(x, a)", "matches(x, a)", "not(contains(x, a))", "x>=2026-03-01"]
    others += ["x>=2026-03-02", "x>=2026-03-01T00:00Z", "x>=1772323200000000"]
    assert len(set(map(meaning, others))) == len(others)
    assert meaning("x >= 1 March 2026") == meaning("x>=2026-03-01T00:00")
    assert meaning("contains(x, a|b)") == meaning("contains(x,'b'|a)")
    assert meaning("x<300") == '["x", "<", [], 300.0, false]'
