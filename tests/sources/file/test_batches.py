"""The events of `{"batch": [...]}` get its context, however the file is laid out and read."""

import gzip
import json

import pytest

from stream_bayes import limits
from stream_bayes.errors import InputError, LimitError
from stream_bayes.sources.file import readers

FIELD = "context.app"
EVENTS = [{"n": 0}, {"context": {"app": "own"}}, {"context": {"os": "}"}}, {"context": None}] * 3
BATCHES = [
    {"batch": EVENTS, "sentAt": "now", "context": {"app": "after", "list": [{"context": {}}]}},
    {"batch": EVENTS, "integrations": {"context": {"app": "another's"}}},
    {"batch": [], "context": {"app": "of none"}},
    {"context": {"app": "before"}, "batch": EVENTS},
    {"batch": EVENTS, "context": None},
    {"batch": EVENTS, "context": {"app": "last"}},
]
APPS = [
    app
    for shared in ("after", None, "before", None, "last")
    for app in [shared, "own", shared, shared] * 3
]


def indented(*batches):
    return "\n".join(json.dumps(batch, indent=2) for batch in batches).encode()


@pytest.fixture(params=["at once", "few bytes", "few records"])
def chunks(request, monkeypatch):
    if request.param == "few bytes":
        request.getfixturevalue("small_chunks")
        monkeypatch.setattr(readers, "_LONGEST_CHUNK", 64)
    elif request.param == "few records":
        monkeypatch.setattr(readers, "MOST_RECORDS", 5)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_indented_batches_read_as_they_do_on_a_line_each(run, saved, chunks, pack):
    lines = "".join(json.dumps(batch) + "\n" for batch in BATCHES)
    assert run(saved("lines.json", lines), FIELD).read().values == APPS
    assert run(saved("e.json", pack(indented(*BATCHES))), FIELD).read().values == APPS


def test_so_does_one_line_without_a_newline(run, saved, chunks):
    assert run(saved("e.json", json.dumps(BATCHES[0])), FIELD).read().values == APPS[:12]


def test_a_restart_within_a_batch_and_a_model_added_there_keep_the_context(run, saved, chunks):
    reader = run(saved("e.json", indented(*BATCHES)), FIELD)
    reader.poll()
    later = reader.add_model()
    while reader.poll():
        reader.stop()
    assert reader.values == later.values == APPS


def test_a_batch_that_is_being_written_waits_for_its_context(run, saved):
    text = indented(BATCHES[0])
    cut = text.index(b'"sentAt"')
    reader = run(path := saved("e.json", text[:cut]), FIELD, follow=True).keep_up()
    assert reader.values == []
    with path.open("ab") as file:
        file.write(text[cut:])
    assert reader.keep_up().values == APPS[:12]


def test_in_a_batch_too_large_to_hold_the_context_must_come_first(
    run, saved, small_chunks, monkeypatch
):
    monkeypatch.setattr(limits, "BODY_BYTES", 100)
    monkeypatch.setattr(readers, "_LONGEST_CHUNK", 64)
    assert run(saved("first.json", indented(BATCHES[3])), FIELD).read().values == APPS[24:36]
    with pytest.raises(LimitError, match='put "context" before "batch"'):
        run(saved("last.json", indented(BATCHES[0])), FIELD).read()


def test_a_broken_context_is_named(run, saved):
    with pytest.raises(InputError, match="context is not JSON"):
        run(saved("e.json", indented(BATCHES[0]).replace(b'"after"', b"after")), FIELD).read()
