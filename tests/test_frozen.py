import json
import pickle
from pathlib import Path

import msgspec
import pytest

from stream_bayes import Classifier, ConfigError, InputError, Updater, load
from tests.models.classifier.streams import FEATURES, events, features_of

QUESTIONS = [features_of(one) for one in events(20, seed=1)]


def frozen_to(file, stream, **settings):
    updater = Updater({"m": Classifier(label="y", **FEATURES | settings)})
    updater.update(stream)
    updater.freeze("m", file)
    return updater


@pytest.mark.parametrize(
    "settings",
    [
        {"costs": {"A": {"B": 9}}},
        {"pairs": True},
        {"weighted": False},
        {"weighted": True, "abstain": 0.1},
        {"forgetting": True},
    ],
)
def test_it_predicts_as_the_model_did_and_cannot_learn(tmp_path, settings):
    updater = frozen_to(tmp_path / "m", events(700, classes="AB"), **settings)
    model = load(tmp_path / "m")
    assert model.predict(QUESTIONS) == updater.predict("m", QUESTIONS)
    assert model.predict(QUESTIONS[0], top=1) == updater.predict("m", QUESTIONS[0], top=1)
    assert [name for name in dir(model) if not name.startswith("_")] == ["classes", "predict"]


def test_it_holds_no_event_and_replaces_no_file(tmp_path):
    stream = [{"id": "ticket-77", "t": "close my account", "y": "A"}, {"id": 2, "t": "waiting"}]
    updater = frozen_to(tmp_path / "m", stream, key="id", weighted=True)
    contents = (tmp_path / "m").read_bytes()
    assert not any(text in contents for text in (b"ticket-77", b"account", b"waiting"))
    with pytest.raises(FileExistsError):
        updater.freeze("m", tmp_path / "m")


@pytest.mark.parametrize(
    "settings", [{}, {"pairs": True}, {"weighted": True}, {"forgetting": True}], ids=str
)
@pytest.mark.parametrize("times", [1, 150])
def test_no_word_or_category_is_in_it_as_text_and_each_still_counts(tmp_path, settings, times):
    private = {
        "t": f"card 4012888888881881 пароль {'swordfish' * 30}",
        "c": "ann@example.org",
        "d": "12 Elm\tStreet\nLeeds\\",
    }
    stream = [{"t": "lunch", "c": "pro", "d": "x", "y": "A"}] * 50 + [private | {"y": "B"}] * times
    updater = Updater({"m": Classifier(label="y", text="t", category=["c", "d"], **settings)})
    updater.update(stream)
    updater.freeze("m", tmp_path / "m")
    contents = (tmp_path / "m").read_bytes()
    for text in ("4012888888881881", "пароль", "swordfish", "example", "Street", "Leeds"):
        assert text.encode() not in contents
    questions = [private, {"t": "4012888888881881"}, {"c": private["c"]}, {"d": private["d"]}]
    predictions = load(tmp_path / "m").predict(questions)
    assert predictions == updater.predict("m", questions)
    assert "4012888888881881" in [reason.value for reason in predictions[1].reasons]


def test_two_files_share_no_hash(tmp_path):
    def keys(file):
        frozen_to(file, [{"t": "swordfish", "y": "A"}])
        body = msgspec.msgpack.decode(file.read_bytes().partition(b"\n")[2])
        return set(body["tables"]["entries"]["key"])

    first, second = keys(tmp_path / "1"), keys(tmp_path / "2")
    assert len(first) == len(second) == 1
    assert first != second


@pytest.mark.parametrize("name", ["format-1-pairs", "format-1-forgetting"])
def test_a_file_of_an_earlier_release_predicts_as_it_did(name):
    folder = Path(__file__).parent / "release" / "frozen"
    then = json.loads((folder / f"{name}.json").read_text())
    now = msgspec.to_builtins(load(folder / f"{name}.model").predict(then["features"]))
    for found, expected in zip(now, then["predictions"], strict=True):
        for part in ("probabilities", "map", "mle"):
            assert found.pop(part) == pytest.approx(expected.pop(part))
        for reason in found["reasons"]:
            del reason["class"]
        assert expected.items() <= found.items()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda good: good[:-9], "damaged or cut short"),
        (lambda good: good.replace(b"entries", b"entrees"), "damaged or cut short"),
        (lambda good: good.replace(b"classifier 3", b"classifier 4"), "newer release"),
        (lambda _: pickle.dumps({}), "no frozen classifier"),
        (lambda _: b"", "no frozen classifier"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(tmp_path, change, message):
    frozen_to(file := tmp_path / "m", events(30))
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(InputError, match=message):
        load(file)


def test_a_model_that_knows_nothing_is_not_frozen(tmp_path):
    with pytest.raises(ConfigError, match="has learned nothing yet"):
        frozen_to(tmp_path / "m", [])
    assert not (tmp_path / "m").exists()
