import random
import re

import pytest
from playwright.sync_api import expect

from stream_bayes import Classifier, Updater
from tests.page.locators import card, row, tab, tile, traces
from tests.page.shop import tickets
from tests.services import eventually

pytestmark = pytest.mark.slow


def test_a_classifier_shows_its_learning_and_answers_what_is_typed(shop, visit):
    shop.send("tickets", tickets() * 5)
    page = visit(f"{shop.url}/#model=routing", refused=["status of 422"])
    expect(card(page, "What was counted")).to_contain_text("200 events counted")
    expect(card(page, "Accuracy")).to_contain_text("Served 9")
    report = shop.get("/v1/report").json()["models"]["routing"]
    for title, score in [("Accuracy", "accuracy"), ("Log loss", "log_loss")]:
        ends = {name.lower(): line["y"][-1] for name, line in traces(page, f"{title} of").items()}
        assert ends == pytest.approx({name: report["scores"][name][score] for name in ends})
    dots = traces(page, "Reliability")["served"]
    assert dots["y"] == [one["accuracy"] for one in report["reliability"]]
    expect(row(card(page, "The most telling"), "stolen")).to_contain_text("safety")
    expect(card(page, "Dependence")).to_contain_text("customer.plan and amount")

    box, decision = card(page, "Try a prediction"), page.locator(".decision")
    for field, typed, team in [
        ("subject", "my password was stolen", "safety"),
        ("customer.plan", "pro", "billing"),
        ("amount", "90", "safety"),
    ]:
        box.get_by_label(field).fill(typed)
        expect(box.locator(".reasons")).to_contain_text(field)
        expect(decision).to_have_text(team)
        box.get_by_label(field).clear()
    box.get_by_label("amount").fill("plenty")
    expect(box.get_by_role("alert")).to_contain_text("amount")
    box.get_by_role("button", name="Typical of billing").click()
    expect(decision).to_have_text("billing")
    expect(box.locator(".reasons")).to_contain_text("amount")
    assert shop.get("/v1/report").json()["models"]["routing"]["events"] == 200


def labelled(label, count, **features):
    return [{"time": 1, "label": label, **features}] * count


def test_a_typed_prediction_follows_what_is_learned_next(serve, visit):
    server = serve('classifiers.size = { label = "label", category = "staff" }')
    server.send("events", labelled("small", 100, staff="1 to 5") + labelled("big", 100, staff="x"))
    page = visit(server.url)
    page.get_by_role("button", name="Typical of small").click()
    expect(card(page, "Try a prediction").get_by_label("staff")).to_have_value("1 to 5")
    expect(page.locator(".decision")).to_have_text("small")
    server.send("events", labelled("big", 3_000, staff="1 to 5"))
    expect(page.locator(".decision")).to_have_text("big")


def test_an_unlikely_class_that_costs_choose_is_among_the_bars(serve, visit):
    costs = ", ".join(f"{name} = 1000" for name in "abcdef")
    model = 'label = "label"\ncategory = "plan"\ncosts.fraud = { ' + costs + " }"
    server = serve(f"[classifiers.risk]\n{model}")
    common = [one for name in "abcdef" for one in labelled(name, 30, plan="pro")]
    server.send("events", common + labelled("fraud", 5, plan="pro"))
    page = visit(server.url)
    card(page, "Try a prediction").get_by_label("plan").fill("pro")
    expect(page.locator(".decision")).to_have_text("fraud")
    expect(page.locator(".answer .meters")).to_contain_text("fraud")
    expect(page.locator(".answer")).to_contain_text("cheapest to be wrong about")


def test_a_fall_in_accuracy_is_the_headline_with_the_classes_that_fell(serve, visit):
    def events(count, words):
        labels = chance.choices("abc", k=count)
        return [{"time": 1, "label": one, "word": words[one]} for one in labels]

    chance = random.Random(1)
    server = serve('classifiers.kind = { label = "label", category = "word", weighted = false }')
    server.send("events", events(4_000, {"a": "x", "b": "y", "c": "z"}))
    page = visit(server.url)
    expect(tile(page, "Served")).to_have_text("100.0%")
    expect(page.locator(".banner")).to_have_count(0)
    server.send("events", events(1_200, {"a": "y", "b": "x", "c": "z"}))
    expect(card(page, "What was counted")).to_contain_text("5,200 events")
    recent = server.get("/v1/report").json()["models"]["kind"]["scores"]["served"]
    assert recent["recent_accuracy"] < 0.4 < 0.8 < recent["accuracy"]
    expect(page.locator(".banner h2")).to_contain_text(f"to {recent['recent_accuracy']:.0%}")
    expect(tile(page, "Served")).to_have_text(f"{recent['recent_accuracy']:.1%}")
    for name in "ab":
        expect(page.locator(".banner")).to_contain_text(f"{name} from")
    expect(page.locator(".banner")).not_to_contain_text("c from")


def test_the_weighted_model_live_scores_abstention_and_waiting_labels(serve, visit):
    model = 'label = "label", category = "word", key = "id", abstain = 0.2'
    server = serve(f"classifiers.kind = {{ {model} }}")
    pairs = [("a", "x"), ("b", "y"), ("a", "either"), ("b", "either")] * 50
    known = [{"time": 1, "id": f"k{at}", "label": a, "word": b} for at, (a, b) in enumerate(pairs)]
    server.send("events", known)
    eventually(lambda: server.get("/v1/report").json()["models"]["kind"]["tested"] == 200)
    asked = [{"id": at, "features": {"word": "x"}} for at in range(504)]
    server.post("/v1/models/kind/predict", json=asked).raise_for_status()
    labels = [{"id": at, "label": label} for at, label in enumerate("aaab")]
    labels += [{"id": f"unknown {at}", "label": "a"} for at in range(7)]
    server.post("/v1/models/kind/learn", json=labels).raise_for_status()

    page = visit(server.url)
    late = card(page, "Late labels")
    expect(late).to_contain_text("500 events wait for a label.7 labels wait for their events.")
    expect(tile(page, "Live")).to_have_text("75.0%")
    report = server.get("/v1/report").json()["models"]["kind"]
    expect(tile(page, "Naive Bayes prior")).to_have_text(f"{report['naive_bayes_share']:.0%}")
    expect(tile(page, "Abstained")).to_have_text(f"{report['abstained']:.1%}")
    assert list(traces(page, "Accuracy of")) == ["MLE", "MAP", "Weighted"]
    assert traces(page, "The share of naive Bayes")["share"]["y"][-1] < 1
    card(page, "Try a prediction").get_by_label("word").fill("either")
    expect(page.locator(".decision")).to_have_text("Ask a person")
    expect(page.locator(".answer")).to_contain_text(re.compile("Asking costs 0.2.*: [ab] 0.[45]"))
    card(page, "Try a prediction").get_by_label("word").fill("x")
    expect(page.locator(".reasons")).to_contain_text("for a")
    card(page, "Try a prediction").get_by_label("word").fill("unheard of")
    expect(page.locator(".answer")).to_contain_text("its answer to an event with no values")


def test_a_rare_class_that_falls_a_challenger_and_an_unlearn_are_shown(serve, visit):
    def events(count, word):
        return (
            labelled("fraud", 1, word=word, size=9) + labelled("ok", 199, word="a", size=1)
        ) * count

    server = serve(
        'classifiers.kind = { label = "label", category = "word" }\n'
        'classifiers.next = { label = "label", number = "size", labels_of = "kind" }'
    )
    server.send("events", labelled("typo", 3, word="z") + events(50, "bad") + events(24, "a"))
    eventually(lambda: server.get("/v1/report").json()["models"]["next"]["tested"] == 14_803)
    server.post("/v1/models/kind/unlearn", json={"label": "typo"}).raise_for_status()
    page = visit(f"{server.url}/#model=kind")
    expect(page.locator(".banner h2")).to_have_text("Recall of fraud has fallen")
    expect(row(card(page, "The commonest mistakes"), "fraud").first).to_contain_text("ok")
    expect(tile(page, "Baseline")).to_have_text("99.5%")
    tab(page, "Changes")
    expect(row(page, "unlearn", "took back 3")).to_have_count(1)
    expect(row(page, "recall of fraud has fallen")).to_have_count(1)
    expect(card(visit(f"{server.url}/#model=next"), "Against kind")).to_contain_text(
        "next does better"
    )


def test_four_of_77_classes_that_fall_are_named_and_each_typical_input_holds(serve, visit):
    def events(count, fallen=()):
        names = [f"c{at:02}" for at in range(77)] * count
        words = ("c00" if name in fallen else name for name in names)
        return [
            {"time": 1, "label": name, "text": f"about {word}"}
            for name, word in zip(names, words, strict=True)
        ]

    fallen = ["c20", "c40", "c60", "c70"]
    server = serve('classifiers.kind = { label = "label", text = "text" }')
    server.send("events", events(110) + events(14, fallen))
    page = visit(server.url)
    expect(card(page, "What was counted")).to_contain_text("9,548 events")
    expect(page.locator(".banner h2")).to_have_text("Accuracy has fallen from 100% to 95%")
    for name in fallen:
        expect(page.locator(".banner")).to_contain_text(re.compile(rf"{name} from \d+% to 0%"))
    names = card(page, "Classes").locator("tbody td:first-child").all_inner_texts()
    assert names[:4] == fallen
    expect(page.get_by_role("heading", name="Dependence")).to_have_count(0)
    examples = page.get_by_role("button", name="Typical of").all()
    assert examples
    for example in examples:
        example.click()
        expect(page.locator(".decision")).to_have_text(example.inner_text().split()[-1])


def test_drift_that_is_over_ends_its_shading_and_lately_is_recent(tmp_path, visit):
    chance = random.Random(1)
    updater = Updater({"kind": Classifier(label="label", category="word")})
    for count, noise in ((4_000, 0.02), (1_000, 0.9), (5_000, 0.02)):
        words = chance.choices("ab", k=count)
        labels = (chance.choice("ab") if chance.random() < noise else word for word in words)
        updater.update([{"word": a, "label": b} for a, b in zip(words, labels, strict=True)])
    (tmp_path / "page.html").write_text(updater.report().to_html())
    page = visit((tmp_path / "page.html").as_uri())
    served = updater.report()["kind"].scores["served"]
    assert served.accuracy < 0.96 < 0.98 < served.recent_accuracy
    expect(tile(page, "Weighted")).to_have_text(f"{served.recent_accuracy:.1%}")
    expect(page.locator(".banner, .tile.bad")).to_have_count(0)
    marks = page.get_by_role("img", name="Accuracy of").evaluate("one => one.figure.marks")
    (shaded,) = (one for one in marks if one and one["shape"] == "stretch")
    assert 3_500 < shaded["from"] < 5_000 < shaded["to"] < 7_500
