import pytest
from rich.console import Console

from stream_bayes import Classifier, Rate, Updater
from stream_bayes.cli.progress import summary


def lines(models, events, height=22, width=80):
    updater = Updater(models)
    updater.update(events)
    console = Console(width=width)
    rendered = console.render_lines(summary(updater.report(), height, width), pad=False)
    return ["".join(piece.text for piece in line).rstrip() for line in rendered]


@pytest.mark.parametrize("height", [8, 22, 50])
def test_it_fits_the_screen_with_each_models_largest_rows(height):
    events = [{"shop": f"shop {n % 300}", "paid": True} for n in range(300)]
    events += [{"shop": "the largest", "paid": n < 3} for n in range(5)]
    models = {"each": Rate(success="paid", by="shop", prior="flat"), "all": Rate(success="paid")}
    shown = lines(models, events, height)
    assert height - 1 <= len(shown) <= height
    assert any(
        line.split()[:6] == ["each", "the", "largest", "5", "60.0%", "60.0%"] for line in shown
    )
    assert any(line.split()[:2] == ["all", "305"] for line in shown)
    rows = sum(line.startswith("each ") for line in shown)
    assert f"… and {301 - rows} smaller rows" in shown


def test_a_name_stays_text_and_is_cut_before_any_figure_is():
    names = ["[red]a\nb\x1b", "long " * 50]
    events = [{"shop": name, "paid": True} for name in names]
    _, first, second, *_ = lines({"paid": Rate(success="paid", by="shop")}, events)
    assert first.startswith(r"paid [red]a\nb\x1b")
    assert "…" in second
    # The prior is worth ⅔ of 4 trials about (2 + 1) / (2 + 2), so the MAP is (1 + 2) / (11/3).
    assert second.split()[-5:] == ["1", "100.0%", "81.8%", "███████░░░", "73%"]


def test_rejects_and_models_with_no_events_are_shown():
    models = {
        "paid": Rate(success="paid", by="shop"),
        "kind": Classifier(label="kind", category="shop"),
    }
    shown = lines(models, [{"shop": "a", "paid": "maybe", "kind": None}])
    assert "kind accuracy on 0 events: MLE –, MAP –, weighted –" in shown
    assert any(line.startswith("paid: 1 event rejected") for line in shown)
