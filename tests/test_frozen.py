import pickle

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
    assert b"account" in contents
    assert not any(text in contents for text in (b"ticket-77", b"my account", b"waiting"))
    with pytest.raises(FileExistsError):
        updater.freeze("m", tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda good: good[:-9], "damaged or cut short"),
        (lambda good: good.replace(b"w1", b"w2"), "damaged or cut short"),
        (lambda good: good.replace(b"classifier 1", b"classifier 2"), "newer release"),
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
