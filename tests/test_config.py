import pytest

from stream_bayes import ConfigError
from stream_bayes.config import load_config

SOURCE = '[sources.events]\nurl = "events.jsonl"\n'
RATE = '[rates.paid]\nsource = "events"\nsuccess = "ok"\n'


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "shop.toml").write_text(text)
        return load_config(tmp_path / "shop.toml")

    return load_text


def test_relative_paths_start_at_the_config(load, tmp_path):
    config = load(SOURCE + 'kafka.ssl_cafile = "ca.pem"\n' + RATE)
    assert config.store == str(tmp_path / "shop.db")
    assert config.sources["events"].url == str(tmp_path / "events.jsonl")
    assert config.sources["events"].kafka == {"ssl_cafile": str(tmp_path / "ca.pem")}


def test_the_environment_is_read_as_text_and_stays_out_of_the_fingerprint(load, monkeypatch):
    monkeypatch.setenv("SECRET", 'a"b\\c ${HOME}')
    config = load(SOURCE + 'kafka.sasl_plain_password = "${SECRET}"\n' + RATE)
    assert config.sources["events"].kafka["sasl_plain_password"] == 'a"b\\c ${HOME}'
    assert "HOME" not in repr([config, config["paid"].fingerprint()])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (SOURCE + RATE + "prio = 'flat'", 'rates.paid.prio: unknown key. Did you mean "prior"'),
        (SOURCE + RATE.replace("rates", "rate"), 'rate: unknown key. Did you mean "rates"'),
        (SOURCE + "client = 'confluent'\n" + RATE, "sources.events.client: .* Delete this key"),
        (SOURCE + "tiem = 't'\n" + RATE, 'sources.events.tiem: unknown key. Did you mean "time"'),
        (SOURCE + RATE.replace('"events"', '"event"'), 'rates.paid.source: .* mean "events"'),
        (SOURCE + RATE + "window = '1h'", "rates.paid.window: needs to know when"),
        (SOURCE + RATE + "by = 3", "rates.paid.by: Expected"),
        (SOURCE + RATE + "prior = '${UNSET_PRIOR}'", "UNSET_PRIOR.* is not set"),
        (SOURCE + "[experiments.e]\nunit = 'u'", "experiments.e.variant: missing"),
        (SOURCE + "[rates]\nsuccess = 'ok'", r"as in \[rates.NAME\]"),
        (SOURCE + RATE + "[classifiers.paid]", "another model has this name"),
        (SOURCE, "it has no model"),
        ("store = ", "not TOML"),
    ],
)
def test_a_wrong_config_says_where_and_what(load, text, complaint):
    with pytest.raises(ConfigError, match=f"shop.toml: .*{complaint}"):
        load(text)


def test_the_decimal_mark_of_posted_labels_is_no_part_of_the_fingerprint(tmp_path):
    (tmp_path / "a.toml").write_text(
        'sources.s = { url = "http", decimal = "," }\nclassifiers.m = { label = "y", text = "t" }'
    )
    config = load_config(tmp_path / "a.toml")
    assert config.sources["m/learn"].decimal == ","
    # As format 1 stores hold it.
    assert [*map(config["m"].source_fingerprint, ("s", "m/learn"))] == [{"decimal": [","]}, {}]
