import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_bayes.errors import ConfigError
from stream_bayes.settings import parse_duration

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@given(st.dictionaries(st.sampled_from(list(SECONDS)), st.integers(1, 999), min_size=1))
def test_a_duration_is_the_sum_of_its_parts(parts):
    expected = sum(count * SECONDS[unit] for unit, count in parts.items()) * 10**6
    assert parse_duration("".join(f"{n}{unit}" for unit, n in parts.items())) == expected
    spaced = " ".join(f"{n} {unit.upper()}" for unit, n in parts.items())
    assert parse_duration(spaced.replace("M", "m")) == expected


@given(st.text() | st.text("0123456789. smhdwM-e"))
def test_any_text_is_a_positive_duration_or_a_config_error(text):
    try:
        assert parse_duration(text) > 0
    except ConfigError as error:
        assert f'"{text}"' in str(error)


@pytest.mark.parametrize(
    "text", ["", "7", "d", "-1h", "0s", "500ms", "1y", "1M", "1e3s", "9999999w"]
)
def test_a_wrong_duration_is_quoted_back(text):
    with pytest.raises(ConfigError, match=f'"{text}"'):
        parse_duration(text)
