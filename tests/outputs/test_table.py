import pytest

from stream_bayes import Rate, Updater


def table(events, **settings):
    updater = Updater({"signup": Rate(successes="k", trials="n", by="variant", **settings)})
    updater.update(events)
    return str(updater.report())


def test_a_table_shows_the_point_at_a_glance():
    events = [{"variant": "A", "k": 2, "n": 50}, {"variant": "B", "k": 7, "n": 50}]
    assert table(events, prior="5%:100").splitlines() == [
        "signup  2 events",
        "",
        "variant  trials  successes    MLE   MAP  95% interval    prior's weight",
        "A            50          2   4.0%  4.7%  2.3% –  9.3%  ███████░░░   67%",
        "B            50          7  14.0%  8.0%  4.7% – 13.5%  ███████░░░   67%",
    ]


def test_a_tiny_rate_keeps_its_digits():
    shown = table([{"variant": "A", "k": 120, "n": 1e8}])
    assert "0.000120%" in shown


def test_a_figure_that_does_not_exist_is_a_dash():
    updater = Updater({"signup": Rate(success="c", prior="5%:100")})
    assert str(updater.report()).splitlines()[-1].split()[:4] == ["0", "0", "–", "5.0%"]


@pytest.mark.parametrize("name", ['a"b\\c', "<script>", "[red]", "[/]", "=1+1", ":smile:"])
def test_a_group_is_shown_as_typed(name):
    assert f"\n{name} " in table([{"variant": name, "k": 1, "n": 2}])


def test_a_group_cannot_command_the_terminal():
    assert "a\\x1b[2Jb" in table([{"variant": "a\x1b[2Jb", "k": 1, "n": 2}])
    assert "a\\nb" in table([{"variant": "a\nb", "k": 1, "n": 2}])


def test_a_long_table_keeps_its_largest_rows_and_says_what_it_left_out():
    shown = table([{"variant": f"g{n}_", "k": 0, "n": n} for n in range(1, 251)])
    assert ("g250_" in shown, "g50_" in shown) == (True, False)
    assert "and 50 smaller rows" in shown
